"""Calling a model: where it lives, the wire format, retries and prices."""
