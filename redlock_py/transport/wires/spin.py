"""Decides when to busy-poll for a reply instead of sleeping on the socket."""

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

    def begin(self) -> float:
        """Until when to poll for the reply to this request: 0 for not at all."""
        if self._skips:
            self._skips -= 1
            return 0.0
        return system_clock() + SPIN_FOR

    def end(self, answered: bool) -> None:
        self._skips = 0 if answered else self._penalty
        self._penalty = 0 if answered else min(self._penalty * 2 + 1, MOST_SKIPS)
