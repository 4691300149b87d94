"""The single-turn Python categories of the Berkeley Function Calling Leaderboard (Patil et al. 2025)."""

from tasks.bfcl.task import BFCL

__all__ = ["BFCL"]
