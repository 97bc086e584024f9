"""How lower layers tell the user what they are doing, without printing."""

from typing import Protocol


class Progress(Protocol):
    def working(self, activity: str) -> None:
        """Something that may take a while has begun."""

    def downloading(self, filename: str, done: int, total: int) -> None:
        """Part of a file has arrived."""

    def finished(self, step: str) -> None:
        """A step of the plan is complete."""
