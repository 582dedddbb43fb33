"""The holds that a sync handle's `acquire()` took, which stay with it if their owner ends first.

That is how one job of a pool can acquire, and a later one release.
"""

from __future__ import annotations

import weakref

from redlock_py.core.engine import Engine
from redlock_py.core.hold import Held
from redlock_py.core.lease import REMEMBERED
from redlock_py.runtime import clock

CONTEXT_END = 0.25  # How long a worker may take to drop a context whose result it has delivered.


class Custody:
    """Only its handle refers to it strongly, so it lives exactly as long as that does."""

    __slots__ = ("__weakref__", "_acquires", "_sweep_at")

    def __init__(self) -> None:
        self._acquires: dict[Held, int] = {}  # Oldest first.
        self._sweep_at = 2

    def add(self, held: Held) -> None:
        """Note one acquire. Needs the engine's mutex."""
        if len(self._acquires) >= self._sweep_at:
            self._sweep()
        self._acquires[held] = self._acquires.get(held, 0) + 1
        me = weakref.ref(self)
        for lease in held.leases:
            if me not in lease.handles:
                lease.handles = (*(each for each in lease.handles if each()), me)

    def remove(self, held: Held) -> None:
        """Strike off one acquire, if it was made here. Needs the engine's mutex."""
        if self._acquires.get(held, 0) > 1:
            self._acquires[held] -= 1
        else:
            self._acquires.pop(held, None)

    async def take_oldest(self, engine: Engine) -> Held | None:
        """Strike off the oldest acquire whose owner has ended and left it to the handle."""
        deadline = clock() + CONTEXT_END
        while True:
            with engine.mutex:
                ending = False
                for held in list(self._acquires):
                    owner = held.owner
                    if held.engine is not engine or not _stands(held):
                        continue
                    if owner.transient and owner.finished and owner.outside_blocks(held) > 0:
                        self.remove(held)
                        return held
                    # A pool such as anyio's delivers a result, and only then drops the context.
                    elsewhere = owner.thread_alive and not owner.on_calling_thread
                    ending |= elsewhere and not owner.transient
            if not ending or clock() >= deadline:
                return None
            await engine.runtime.signal().wait(0.002)

    def _sweep(self) -> None:
        """Forget what was released in other ways, and the oldest of too many lost holds."""
        acquires = list(self._acquires)
        lost = [held for held in acquires if all(lease.reason for lease in held.leases)]
        for held in [held for held in acquires if not _stands(held)] + lost[:-REMEMBERED]:
            self._acquires.pop(held, None)
        self._sweep_at = 2 * len(self._acquires) + 2


def _stands(held: Held) -> bool:
    """Whether it is still its owner's: neither released, nor taken afresh after it ran out."""
    leases = held.owner.leases
    return held.depth > 0 and all(each in leases.get(each.slot, ()) for each in held.leases)
