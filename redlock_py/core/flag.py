"""A request to stop, which a signal handler may make."""

from collections.abc import Callable


class Flag:
    """Set once, from anywhere. It takes no lock, as the code that is interrupted might have it."""

    def __init__(self) -> None:
        self.is_set = False
        # What to call then. Each looks at `is_set` after it has joined.
        self.sleepers: list[Callable[[], None]] = []

    def set(self) -> None:
        self.is_set = True
        for wake in self.sleepers[:]:
            wake()
