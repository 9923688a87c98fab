"""The precedence ladder: from a request to the model that should serve it, and why."""
