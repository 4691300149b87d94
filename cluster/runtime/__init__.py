"""Finding or starting Ray, loading a user's code, and ending processes."""
