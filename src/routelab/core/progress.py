"""The interface through which long work reports progress. This base class shows nothing."""


class Progress:
    def say(self, message: str) -> None:
        """Show a line to the person who is waiting."""

    def start(self, task: str, total: int | None = None) -> None:
        """Begin a new stage of the work."""

    def advance(self, steps: int = 1) -> None:
        """Record that some steps of the stage are done."""
