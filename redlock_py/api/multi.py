"""Several names as one lock: taken in sorted order, so that no two callers can deadlock."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

from redlock_py.api import arguments
from redlock_py.core.events import Report
from redlock_py.core.session import Session
from redlock_py.core.state import Claim, Owner
from redlock_py.core.target import Options, Target
from redlock_py.errors import LockError, LockLost, Unavailable, not_owner, public
from redlock_py.owners.reentry import acquire
from redlock_py.stores.base import LOCK, NOBODY
from redlock_py.stores.results import Busy, Granted

MOST_NAMES = 1000
NAMES_PER_REQUEST = 200  # Keeps the server's pause to a few milliseconds.
RETRY_PAUSE = 0.05


class Part(Target):
    """One of the names. The first must last as long as the wait for the last one."""

    limited_from_grant = False


class Multi:
    """What a multi-lock asks for."""

    def __init__(self, names: Sequence[str], options: Options) -> None:
        for name in names:
            arguments.text(name, "each of names")
        self._names = frozenset(names)
        if not 0 < len(self._names) <= MOST_NAMES:
            raise ValueError(f"names must number 1 to 1,000, not {len(self._names):,}")
        ordered = sorted(self._names)
        more = f" and {len(ordered) - 5} more" if len(ordered) > 5 else ""
        self.name = ", ".join(ordered[:5]) + more
        self.options = options
        self.parts: list[Target] = [Part(name, LOCK, options) for name in ordered]

    def key_in(self, session: Session) -> object:
        """Under which an owner keeps its `Bundle` of these names."""
        return session.store, self._names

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
                await session.releases.roll_back(claims, error)
                if not (isinstance(error, LockLost) and slipped and clock() < deadline):
                    raise
            else:
                await session.releases.roll_back(claims)
                return busy

    async def _take_all(
        self, session: Session, owner: Owner, deadline: float, claims: list[Claim]
    ) -> Busy | None:
        clock = session.runtime.clock
        together = True  # Whether to try for many names in one request.
        while len(claims) < len(self.parts):
            stop = None
            if together and len(run := self._next_run(session, owner, len(claims))) > 1:
                before = len(claims)
                stop = await _take_free(session, run, owner, max(deadline - clock(), 0), claims)
                if len(claims) == before + len(run):
                    continue
                together = stop is not None  # Else the store cannot.
            part, timeout = self.parts[len(claims)], max(deadline - clock(), 0)
            if isinstance(stop, LockError) and not timeout:  # Else the wait deals with it.
                raise public(stop, part.name)
            outcome = stop if isinstance(stop, Busy) and not timeout else None
            result = outcome or await acquire(session, part, owner, timeout)
            if isinstance(result, Busy):
                return result._replace(obstacle=f"{part.name!r} is {result.obstacle}")
            claims.append(result)
        fresh = [claim for claim in claims if claim.lease.depth == 1]
        # Fixed leases count from now, and after a wait the first names may not stand any more.
        in_steps = len({claim.lease.since for claim in fresh}) > 1
        if in_steps and (not self.options.renew or any(each.entry.ticket for each in claims[1:])):
            await _extend(session, fresh, deadline)
        for claim in claims:
            session.losses.check(claim)
        with session.runtime.mutex:
            for claim in fresh:
                claim.limit_renewal(clock())
        return None

    def _next_run(self, session: Session, owner: Owner, start: int) -> list[Target]:
        """The next names, up to the first that the owner would re-enter."""
        parts = self.parts[start : start + NAMES_PER_REQUEST]
        return list(itertools.takewhile(lambda p: session.resource(p) not in owner.claims, parts))

    def _bundle(self, session: Session, owner: Owner, claims: tuple[Claim, ...]) -> Bundle:
        with session.runtime.mutex:
            bundle: Bundle | None = owner.bundles.get(self.key_in(session))
            if bundle is None or bundle.claims != claims:
                bundle = owner.bundles[self.key_in(session)] = Bundle(self, owner, claims)
            bundle.depth += 1
        return bundle


async def _take_free(
    session: Session, targets: Sequence[Target], owner: Owner, timeout: float, taken: list[Claim]
) -> Busy | LockError | None:
    """Take names in order with one request, for as long as they are free, adding to `taken`.

    Says what stopped it, if that is known. The owner must hold none of them.
    """
    session.check_open(targets[0].name)
    claims = [session.new_claim(each, owner, session.resource(each), NOBODY, 0) for each in targets]
    if timeout:
        claims[0].entry.deadline = session.runtime.clock() + timeout
    before, stop = len(taken), None
    try:
        session.wait_queue.claims.update((claim.entry.id, claim) for claim in claims)
        results = await claims[0].store.acquire_many(claims)
        for claim, result in zip(claims, results, strict=False):
            if not isinstance(result, Granted):
                stop = result
            elif session.begin(claim, result.token, claim.entry.sent_at):
                taken.append(claim)
                continue
            break
        rest = claims[len(taken) - before :]
        if not isinstance(stop, Busy) or rest[0].entry.in_doubt:
            await session.releases.clean_up(rest, None)
        else:  # The server knows nothing of them.
            for claim in rest:
                session.releases.end(claim)
                claim.finish()
    except BaseException as error:
        await session.releases.clean_up(claims[len(taken) - before :], error)
        raise
    return stop


async def _extend(session: Session, claims: Sequence[Claim], deadline: float) -> None:
    """Rides out an outage, until the deadline or the end of the leases."""
    while True:
        try:
            return await session.renewer.extend(claims, None)
        except Unavailable:
            if session.runtime.clock() >= deadline:
                raise
        await session.runtime.signal().wait(RETRY_PAUSE)


class Bundle:
    """One owner's hold on a set of names. Each of its acquires is one on every claim."""

    def __init__(self, target: Multi, owner: Owner, claims: tuple[Claim, ...]) -> None:
        self.target = target
        self.owner = owner
        self.claims = claims
        self.watched = claims  # Those whose loss is the bundle's.
        self.depth = 0
        self.report: Report | None = None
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
            await session.runtime.shielded(session.releases.release(self.claims))
        finally:
            if not self.depth:  # What becomes of names that the owner still holds is not our loss.
                self.watched = tuple(claim for claim in self.claims if claim.lease.loss)
