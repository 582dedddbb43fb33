"""A request to stop, which a signal handler may make."""

from typing import Protocol


class Sleeper(Protocol):
    """What a flag wakes, such as a `Signal`."""

    def set(self) -> None: ...


class Flag:
    """Set once, from anywhere. It takes no lock, as the code that is interrupted might have it."""

    def __init__(self) -> None:
        self.is_set = False
        self.sleepers: list[Sleeper] = []  # Each looks at `is_set` after it has joined.

    def set(self) -> None:
        self.is_set = True
        for sleeper in self.sleepers[:]:
            sleeper.set()
