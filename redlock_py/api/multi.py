"""Several names as one lock: taken in sorted order, so that no two callers can deadlock."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from redlock_py.api import arguments
from redlock_py.core.session import Session
from redlock_py.core.state import Claim, Owner
from redlock_py.core.target import Options, Target
from redlock_py.errors import LockLost, not_owner
from redlock_py.stores.base import LOCK
from redlock_py.stores.results import Busy

MOST_NAMES = 1000


class Multi:
    """What a multi-lock asks for. With `aliases`, the first name is the lock, and the others are
    taken only behind it."""

    def __init__(
        self, names: Sequence[str], options: Options, kind: bytes = LOCK, aliases: bool = False
    ) -> None:
        for name in names:
            arguments.text(name, "each of names")
        self._names = frozenset(names)
        if not 0 < len(self._names) <= MOST_NAMES:
            raise ValueError(f"names must number 1 to 1,000, not {len(self._names):,}")
        ordered = list(names) if aliases else sorted(self._names)
        more = f" and {len(ordered) - 5} more" if len(ordered) > 5 else ""
        self.name = names[0] if aliases else ", ".join(ordered[:5]) + more
        self.options = options
        self.parts = [Target(name, kind, options) for name in ordered]

    def key_in(self, session: Session) -> object:
        """Under which an owner keeps its `Bundle` of these names."""
        return session.stores["native"], self._names

    async def acquire(self, session: Session, owner: Owner, timeout: float) -> Bundle | Busy:
        clock = session.runtime.clock
        deadline = clock() + timeout
        while True:
            claims: list[Claim] = []
            try:
                busy = await self._take_all(session, owner, deadline, claims)
                if busy is None:
                    return self._bundle(session, owner, tuple(claims))
            except BaseException as error:
                # A name that was lost before the caller ever had it can be taken again.
                slipped = any(c.lease.depth == 1 and session.losses.error(c) for c in claims)
                await session.roll_back(claims, error)
                if not (isinstance(error, LockLost) and slipped and clock() < deadline):
                    raise
            else:
                await session.roll_back(claims)
                return busy

    async def _take_all(
        self, session: Session, owner: Owner, deadline: float, claims: list[Claim]
    ) -> Busy | None:
        clock = session.runtime.clock
        for part in self.parts:
            # Not limited yet: the first names must last as long as the wait for the last one.
            outcome = await session.acquire(part, owner, max(deadline - clock(), 0), limited=False)
            if isinstance(outcome, Busy):
                return outcome._replace(obstacle=f"{part.name!r} is {outcome.obstacle}")
            claims.append(outcome)
        fresh = [claim for claim in claims if claim.lease.depth == 1]
        # Fixed leases count from now, and after a wait the first names may not stand any more.
        if fresh and (not self.options.renew or any(claim.entry.ticket for claim in claims[1:])):
            await session.renewer.extend(fresh, None)
        for claim in claims:
            session.losses.check(claim)
        with session.runtime.mutex:
            for claim in fresh:
                claim.limit_renewal(clock())
        return None

    def _bundle(self, session: Session, owner: Owner, claims: tuple[Claim, ...]) -> Bundle:
        with session.runtime.mutex:
            bundle: Bundle | None = owner.bundles.get(self.key_in(session))
            if bundle is None or bundle.claims != claims:
                bundle = owner.bundles[self.key_in(session)] = Bundle(self, owner, claims)
            bundle.depth += 1
        return bundle


class Bundle:
    """One owner's hold on a set of names. Each of its acquires is one on every claim."""

    def __init__(self, target: Multi, owner: Owner, claims: tuple[Claim, ...]) -> None:
        self.target = target
        self.owner = owner
        self.claims = claims
        self.watched = claims  # Those whose loss is the bundle's.
        self.depth = 0
        self.hold: weakref.ref[Any] | None = None

    async def release(self, session: Session) -> None:
        key = self.target.key_in(session)
        with session.runtime.mutex:
            if not self.depth:
                raise not_owner(self.target.name)
            self.depth -= 1
            if not self.depth and self.owner.bundles.get(key) is self:
                del self.owner.bundles[key]
        try:
            await session.runtime.shielded(session.release(self.claims))
        finally:
            if not self.depth:  # What becomes of names that the owner still holds is not our loss.
                self.watched = tuple(claim for claim in self.claims if claim.lease.loss)
