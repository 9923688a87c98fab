"""`policy`: the task-to-model policy."""
