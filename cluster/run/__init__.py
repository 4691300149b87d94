"""From a task to a stored run: its plan, and the session that executes it."""
