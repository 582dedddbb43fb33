"""A timeout that counts only the time in which the event loop runs."""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context

from redlock_py.runtime import system_clock

TICK = 0.1
LAST_LOOK = 0.001
SPELLS = 3  # So many spells of a blocked loop can use up a timeout, as it reads in between.


class AwakeTimer:
    """A blocked loop reads no replies, which says nothing about the server.

    One of asyncio's timers serves many requests, as a timer for each would cost a tenth of it.
    """

    __slots__ = (
        "_deadline",
        "_due",
        "_expire",
        "_handle",
        "_most",
        "_overdue",
        "expired",
        "started_at",
    )

    def __init__(self) -> None:
        self.started_at = 0.0
        self.expired = self._overdue = False
        self._expire: Callable[[], object] | None = None  # Set while it runs.
        self._deadline = self._due = math.inf
        self._most = 0.0  # That one spell counts for.
        self._handle: asyncio.TimerHandle | None = None

    def start(self, timeout: float, expire: Callable[[], object], many_steps: bool = False) -> None:
        """Work of `many_steps` needs a pass of the loop for each, so no spell counts against it."""
        self._most = 0.0 if many_steps else timeout / SPELLS
        now = self.started_at = system_clock()
        self._deadline, self._expire = now + timeout, expire
        self.expired = self._overdue = False
        if self._due > self._deadline:
            self._tick_in(min(timeout, TICK))

    def stop(self) -> None:
        self.started_at, self._expire = 0.0, None

    def _tick_in(self, delay: float) -> None:
        if self._handle is not None:
            self._handle.cancel()
        self._due = system_clock() + delay
        self._handle = asyncio.get_running_loop().call_later(delay, self._tick, context=Context())

    def _tick(self) -> None:
        due = max(self._due, self.started_at)
        left = self._deadline - min(system_clock(), due + self._most)
        self._due, self._handle = math.inf, None
        if self._expire is None:
            return
        if left > 0:
            self._deadline = system_clock() + left
            self._tick_in(min(left, TICK))
        elif not self._overdue:  # The reply may have arrived in this very pass of the loop.
            self._overdue = True
            self._tick_in(LAST_LOOK)
        else:
            self.expired = True
            self._expire()
