"""The HTTP API. It is handed the tasks and a way to run jobs, and so needs no Ray itself."""
