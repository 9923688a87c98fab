"""How long work reports on itself. This base says nothing."""


class Progress:
    def say(self, message: str) -> None:
        """A line for whoever is waiting."""

    def start(self, task: str, total: int | None = None) -> None:
        """A new stage begins."""

    def advance(self, steps: int = 1) -> None:
        """Some of the stage is done."""
