"""`forget`: deleting prompt text."""
