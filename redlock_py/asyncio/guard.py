"""Cancels a block whose lease is lost, and tells that cancel from any other."""

from __future__ import annotations

import asyncio

from redlock_py.core.hold import Held


class Guard:
    def __init__(self, held: Held) -> None:
        self.fired = False
        self._leases = held.leases
        self._task = asyncio.current_task()
        self._cancels_before = self._task.cancelling() if self._task else 0
        self._armed = True
        for lease in self._leases:
            lease.watch(self._fire)

    def _fire(self) -> None:
        if self._armed and not self.fired and self._task is not None:
            self.fired = self._task.cancel()

    def disarm(self, leaving: BaseException | None) -> bool:
        """Whether `leaving` is our cancel alone, to be turned into `LockLost`."""
        self._armed = False
        for lease in self._leases:
            lease.unwatch(self._fire)
        if not self.fired or self._task is None:
            return False
        others = self._task.uncancel() > self._cancels_before
        return isinstance(leaving, asyncio.CancelledError) and not others
