"""Keeping Python's cycle collector off the hot path."""

import gc


def collect_seldom() -> None:
    """By default it runs every 700 allocations, which is every few samples, and all through the imports."""
    gc.set_threshold(50_000, 20)
