"""Sweeps: every model on every task, each cell an ordinary run."""
