"""The holds that a sync handle's `acquire()` took, which stay with it if their owner ends first.

That is how one job of a pool can acquire, and a later one release.
"""

import weakref
from typing import Any

from redlock_py.core.losses import REMEMBERED
from redlock_py.core.session import Session
from redlock_py.core.state import Claim
from redlock_py.owners.blocks import blocks_of

Held = Any  # A claim, or a multi-lock's bundle of them.

CONTEXT_END = 0.25  # How long a worker may take to drop a context whose result it has delivered.


class Custody:
    """Only its handle refers to it strongly, so it lives exactly as long as that does."""

    __slots__ = ("__weakref__", "_acquires", "_kept", "_sweep_at")

    def __init__(self) -> None:
        self._acquires: dict[Held, int] = {}  # Oldest first.
        self._kept: list[tuple[Claim, object]] = []
        self._sweep_at = 2

    def _keep(self, claim: Claim, callbacks: object) -> None:
        """See `owners/orphans.py`. Needs the mutex."""
        self._kept.append((claim, callbacks))

    def _drop(self, claim: Claim) -> None:
        """Undo `_keep`. Needs the mutex."""
        self._kept = [each for each in self._kept if each[0] is not claim]

    def add(self, held: Held) -> None:
        """Note one acquire. Needs the mutex."""
        if len(self._acquires) >= self._sweep_at:
            self._sweep()
        self._acquires[held] = self._acquires.get(held, 0) + 1
        me = weakref.ref(self)
        for claim in held.claims:
            if me not in claim.handles:
                claim.handles = (*(each for each in claim.handles if each()), me)

    def remove(self, held: Held) -> None:
        """Strike off one acquire, if it was made here. Needs the mutex."""
        if self._acquires.get(held, 0) > 1:
            self._acquires[held] -= 1
        else:
            self._acquires.pop(held, None)

    async def take_oldest(self, session: Session) -> Held | None:
        """Strike off the oldest acquire whose owner has ended and left it to the handle."""
        clock, stores = session.runtime.clock, session.stores.values()
        deadline = clock() + CONTEXT_END
        while True:
            with session.runtime.mutex:
                ending = False
                for held in list(self._acquires):
                    owner = held.owner
                    inherited = held.claims[0].store not in stores  # From before a fork.
                    if inherited or not _stands(held):
                        continue
                    left_behind = owner.transient and owner.finished
                    if left_behind and held.depth > blocks_of(held):
                        self.remove(held)
                        return held
                    # A pool such as anyio's delivers a result, and only then drops the context.
                    elsewhere = owner.thread_alive and not owner.on_calling_thread
                    ending |= elsewhere and not owner.transient
            if not ending or clock() >= deadline:
                return None
            await session.runtime.signal().wait(0.002)

    def _sweep(self) -> None:
        """Forget what was released in other ways, and the oldest of too many lost holds."""
        acquires = list(self._acquires)
        lost = [held for held in acquires if all(claim.lease.loss for claim in held.claims)]
        for held in [held for held in acquires if not _stands(held)] + lost[:-REMEMBERED]:
            self._acquires.pop(held, None)
        self._kept = [each for each in self._kept if each[0].lease.depth]
        self._sweep_at = 2 * len(self._acquires) + 2


def _stands(held: Held) -> bool:
    """Whether it is still its owner's: neither released, nor taken afresh after it ran out."""
    listed = (claim in claim.owner.claims.get(claim.resource, ()) for claim in held.claims)
    return held.depth > 0 and all(listed)
