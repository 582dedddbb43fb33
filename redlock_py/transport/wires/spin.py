"""Decides when to busy-poll for a reply instead of sleeping on the socket."""

from collections.abc import Callable

from redlock_py.runtime import system_clock

SPIN_FOR = 0.000_15
MOST_SKIPS = 1000


class Spin:
    """A server on the same machine answers sooner than a sleeping thread wakes.

    Each time that it does not, twice as many requests go without a spin, so a remote or busy server
    costs next to nothing.
    """

    __slots__ = ("_penalty", "_skips")

    def __init__(self) -> None:
        self._penalty = self._skips = 0

    def until_ready(self, poll: Callable[[int], object]) -> bool:
        """Says whether the reply has come."""
        if self._skips:
            self._skips -= 1
            return False
        until = system_clock() + SPIN_FOR
        while not poll(0):
            if system_clock() > until:
                self._skips, self._penalty = self._penalty, min(self._penalty * 2 + 1, MOST_SKIPS)
                return False
        self._penalty = 0
        return True
