"""Several names as one lock: taken in sorted order, so that no two callers can deadlock."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from redlock_py.core import arguments
from redlock_py.core.arguments import Options
from redlock_py.core.engine import Engine
from redlock_py.core.extend import extend
from redlock_py.core.lease import Lease
from redlock_py.core.owner import Owner
from redlock_py.core.reentry import roll_back
from redlock_py.core.release import not_owner, release_all
from redlock_py.core.target import Single
from redlock_py.errors import LockLost
from redlock_py.protocols.store import LOCK, Busy
from redlock_py.runtime import clock

if TYPE_CHECKING:
    from redlock_py.core.hold import BaseHold

MOST_NAMES = 1000


class Bundle:
    """One owner's hold on a set of names. Each of its acquires is one on every lease."""

    def __init__(self, name: str, leases: Sequence[Lease]) -> None:
        self.name = name
        self.leases = tuple(leases)
        self.engine = leases[0].engine
        self.owner = leases[0].owner
        self.slot = (leases[0].store, frozenset(lease.name for lease in leases))
        self.depth = 0
        self.hold: weakref.ref[BaseHold] | None = None
        self._watched = self.leases

    def loss(self) -> LockLost | None:
        return next((lease.error() for lease in self._watched if lease.lost), None)

    async def release(self) -> None:
        with self.engine.mutex:
            if not self.depth:
                raise not_owner(self.name)
            self.depth -= 1
            if not self.depth and self.owner.bundles.get(self.slot) is self:
                del self.owner.bundles[self.slot]
        try:
            await self.engine.runtime.shielded(release_all(self.leases))
        finally:
            if not self.depth:  # What becomes of names that the owner still holds is not our loss.
                self._watched = tuple(lease for lease in self.leases if lease.reason)


class Multi:
    def __init__(
        self, names: Sequence[str], options: Options, kind: bytes = LOCK, aliases: bool = False
    ) -> None:
        """With `aliases`, the first name is the lock, and the rest are taken only behind it."""
        for name in names:
            arguments.text(name, "each of names")
        self._names = frozenset(names)
        if not 0 < len(self._names) <= MOST_NAMES:
            raise ValueError(f"names must number 1 to 1,000, not {len(self._names):,}")
        ordered = list(names) if aliases else sorted(self._names)
        more = f" and {len(ordered) - 5} more" if len(ordered) > 5 else ""
        self.name = names[0] if aliases else ", ".join(ordered[:5]) + more
        self.options = options
        # The first names must last for as long as the wait for the last one.
        meanwhile = replace(options, renew=True, max_hold=math.inf)
        self._parts = [Single(name, kind, meanwhile) for name in ordered]

    async def acquire(self, engine: Engine, owner: Owner, timeout: float) -> Bundle | Busy:
        deadline = clock() + timeout
        while True:
            leases: list[Lease] = []
            try:
                busy = await self._take_all(engine, owner, deadline, leases)
                if busy is None:
                    return self._bundle(leases)
            except BaseException as error:
                # A name that was lost before the caller ever had it can be taken again.
                slipped = any(lease.depth == 1 and lease.reason for lease in leases)
                await roll_back(leases, error)
                if not (isinstance(error, LockLost) and slipped and clock() < deadline):
                    raise
            else:
                await roll_back(leases)
                return busy

    async def _take_all(
        self, engine: Engine, owner: Owner, deadline: float, leases: list[Lease]
    ) -> Busy | None:
        for part in self._parts:
            outcome = await part.acquire(engine, owner, max(deadline - clock(), 0))
            if isinstance(outcome, Busy):
                return outcome._replace(obstacle=f"{part.name!r} is {outcome.obstacle}")
            leases.append(outcome)
        fresh = [lease for lease in leases if lease.depth == 1]
        # Fixed leases count from now, and after a wait the first names may not stand any more.
        if fresh and (not self.options.renew or any(lease.ticket for lease in leases[1:])):
            await extend(fresh, None)
        for lease in leases:
            if lease.lost:
                raise lease.error()
        for lease in fresh:
            lease.options = self.options
            lease.renew_from(clock())
        return None

    def _bundle(self, leases: list[Lease]) -> Bundle:
        bundle = Bundle(self.name, leases)
        with bundle.engine.mutex:
            outer = bundle.owner.bundles.get(bundle.slot)
            if outer is not None and outer.leases == bundle.leases:
                bundle = outer
            bundle.owner.bundles[bundle.slot] = bundle
            bundle.depth += 1
        return bundle

    def held_by(self, engine: Engine, owner: Owner) -> Bundle | None:
        return owner.bundles.get((engine.stores["native"], self._names))

    async def locked(self, engine: Engine) -> bool:
        for part in self._parts:
            if await part.locked(engine):
                return True
        return False
