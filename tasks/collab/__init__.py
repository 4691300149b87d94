"""Conversations with simulated users, over many sessions."""

from tasks.collab.task import Collab

__all__ = ["Collab"]
