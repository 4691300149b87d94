"""What one program may use."""

from dataclasses import dataclass

MIB = 2**20


@dataclass(frozen=True, kw_only=True)
class Limits:
    memory: int = 2048 * MIB
    disk: int = 64 * MIB
    processes: int = 64
    """Threads count too."""
    output: int = 64 * 1024
    """Bytes kept of each stream."""
