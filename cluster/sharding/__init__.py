"""Spreading samples over Ray tasks, and gathering their rows at the driver."""
