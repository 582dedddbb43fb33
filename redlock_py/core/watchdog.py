"""Renews leases every third of their ttl, and retries releases that did not get through."""

from __future__ import annotations

import logging
import math
from collections.abc import Hashable, Iterable, Sequence

from redlock_py.core.lease import FORGOTTEN, Lease
from redlock_py.core.owner import Owner
from redlock_py.core.references import kept_only_by
from redlock_py.core.schedule import Schedule
from redlock_py.errors import LockError, Unavailable, UnsafeServer
from redlock_py.protocols.store import Store
from redlock_py.runtime import PATIENCE, Runtime, clock

LONGEST_WAIT = 3.0
RETRY_RELEASE = 0.25


def by_store(leases: Iterable[Lease]) -> Iterable[tuple[Store, list[Lease]]]:
    groups: dict[Store, list[Lease]] = {}
    for lease in leases:
        groups.setdefault(lease.store, []).append(lease)
    return groups.items()


def unreachable(outcome: object) -> bool:
    """Whether an outcome says nothing about the hold, so that its lease still counts."""
    return isinstance(outcome, Unavailable | UnsafeServer)


def record_renewal(lease: Lease, outcome: bool | LockError, sent: float, ttl: float) -> None:
    if outcome is True:
        lease.prolong(sent, ttl)
    elif not unreachable(outcome):
        with lease.engine.mutex:
            if lease.depth and not lease.lost:  # Else a release got there first.
                lease.lose(str(outcome or FORGOTTEN))


def _abandoned(leases: Iterable[Lease]) -> set[Lease]:
    """Those whose owner has ended, and that nobody but an `on_lost` callback could release."""
    orphans = [lease for lease in leases if lease.depth and lease.owner.ended]
    if not any(map(_keepers, orphans)):
        return set(orphans)
    # One object may have callbacks on several holds, which need not fall due together.
    watched = [each for each in orphans[0].engine.leases() if each.callbacks and each.owner.ended]
    callbacks = [callback for lease in watched for callback in list(lease.callbacks or ())]
    unused = kept_only_by(callbacks, (Lease, Owner, Schedule)) if callbacks else set()
    return {lease for lease in orphans if _keepers(lease) <= unused}


def _keepers(lease: Lease) -> set[int]:
    """The ids of the objects through which it can still be released."""
    hold = lease.hold and lease.hold()
    handles = lease.custodians if lease.owner.thread_alive else []
    return {id(each) for each in (hold, *handles) if each is not None}


class Rota(Schedule[Lease]):
    """The watchdog's work on one shard."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime, "redlock-watchdog", self._attend, self.plan)
        self._shortest = (math.inf, 0.0)  # The shortest ttl here, and until when that matters.
        self._failures = 0  # In a row.

    def plan(self, lease: Lease, renewed_at: float | None = None) -> None:
        renewed_at = renewed_at or lease.since
        renewing = renewed_at < lease.renew_until
        if renewing and (lease.ttl <= self._shortest[0] or renewed_at > self._shortest[1]):
            self._shortest = (lease.ttl, lease.deadline)
        self.add(lease, renewed_at + lease.ttl / 3 if renewing else lease.deadline)

    async def _attend(self, due: list[Lease]) -> None:
        now = clock()
        owed = [lease for lease in due if lease.owed_until]
        abandoned = _abandoned(due)
        held = (lease for lease in due if lease.depth)
        renewable = [each for each in held if self._still_wanted(each, now, each in abandoned)]
        waiting = set(renewable)
        # A request that hangs must leave the shortest lease time for another. If they keep
        # failing, the server may be slow rather than gone.
        shortest, until = self._shortest
        timeout = min(shortest / 4 if now < until else math.inf, PATIENCE)
        timeout = min(timeout * (1 + self._failures), LONGEST_WAIT)
        try:
            for store, leases in by_store(renewable):
                waiting.difference_update(await self._renew(store, leases, timeout))
            for store, leases in by_store(owed):
                outcomes = await store.release_many(leases, timeout, True)
                for lease, outcome in zip(leases, outcomes, strict=True):
                    if not unreachable(outcome):
                        lease.owed_until = 0.0
        finally:  # Whatever went wrong, no lease may drop out of the schedule.
            now = clock()
            self._failures = self._failures + 1 if waiting else 0
            for lease in waiting:
                if lease.depth and not lease.lost:
                    self.add(lease, now + min(lease.ttl / 30, 1.0))
            for lease in owed:
                if now < lease.owed_until:
                    self.add(lease, now + RETRY_RELEASE)
                else:
                    lease.engine.watchdog.settle(lease)

    def _still_wanted(self, lease: Lease, now: float, abandoned: bool) -> bool:
        if lease.lost:
            return False
        if now < lease.renew_until:
            if not abandoned:
                return True
            lease.renew_until, lease.excuse = 0.0, "its owner ended without releasing it"
            lease.engine.report(
                logging.WARNING,
                "lock %r is no longer renewed: its owner %s ended without releasing it",
                lease.name,
                lease.owner.label,
            )
        elif lease.renew_until:
            lease.excuse = f"renewal stopped at max_hold ({lease.options.max_hold:g} s)"
        self.add(lease, lease.deadline)
        return False

    async def _renew(self, store: Store, leases: Sequence[Lease], timeout: float) -> list[Lease]:
        """Returns those that need no retry."""
        sent = clock()
        outcomes = await store.renew([(each, each.ttl) for each in leases], timeout, True)
        done = []
        for lease, outcome in zip(leases, outcomes, strict=True):
            if unreachable(outcome):
                lease.excuse = f"renewal failed: {outcome}"
                continue
            with lease.engine.mutex:
                record_renewal(lease, outcome, sent, lease.ttl)
                if lease.depth and lease.reason is None:
                    lease.engine.watchdog.plan(lease, sent)
            done.append(lease)
        return done


class Watchdog:
    """One `Rota`, or on Cluster one for each primary, so that a silent one delays no other."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._rotas: dict[Hashable, Rota] = {}
        self.owed: set[Lease] = set()

    def adopt(self, lease: Lease) -> None:
        self._rota(lease).plan_by(lease, lease.since + lease.ttl / 8)

    def plan(self, lease: Lease, renewed_at: float) -> None:
        self._rota(lease).plan(lease, renewed_at)

    def owe(self, lease: Lease) -> None:
        """Keep trying to release an ended lease, for as long as the server might have it."""
        now = clock()
        if not lease.owed_until:
            lease.owed_until = max(lease.deadline if lease.since else 0, now + lease.ttl)
        self.owed.add(lease)
        self._rota(lease).add(lease, now + RETRY_RELEASE)

    def settle(self, lease: Lease) -> None:
        with self._runtime.mutex:
            lease.owed_until = 0.0
            self.owed.discard(lease)
            if lease.rota is not None:
                lease.rota.remove(lease)

    def _rota(self, lease: Lease) -> Rota:
        shard = lease.store.shard(lease.key)
        rota = self._rotas.get(shard) or self._rotas.setdefault(shard, Rota(self._runtime))
        lease.rota = rota
        return rota
