"""Graders that need no model."""
