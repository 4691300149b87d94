"""Whether a run would start, and if not, the cure."""
