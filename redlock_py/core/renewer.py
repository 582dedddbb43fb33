"""The watchdog, which renews each lease every third of its ttl, and the holder's own renewals."""

import logging
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial

from redlock_py.core.alerts import Alerts
from redlock_py.core.losses import Losses, forgotten
from redlock_py.core.state import HELD, IN_FORCE, Claim
from redlock_py.core.timers import Timers
from redlock_py.errors import (
    LockError,
    NotOwner,
    Unavailable,
    UnexpectedReply,
    UnsafeServer,
    public,
)
from redlock_py.runtime import REQUEST_TIMEOUT, Runtime
from redlock_py.stores.base import Store
from redlock_py.stores.results import Renewal, RenewalResult
from redlock_py.transport.policies import IN_BACKGROUND, UPKEEP, Policy

LONGEST_TIMEOUT = 3  # In units of the store's own.
DEPTH_DELAY = 0.05  # Most nested blocks have ended by then, and their hold too.
LONG_HOLD = 0.75  # By this age a hold has alerts. Timers may be a quarter early.
RENEWAL_RETRY, CHECK_RETRY = 1.0, 0.25  # The longest pause after one that got no answer.
PROVISIONAL_FOR = 0.25  # If the full lease has not been given by then, it is asked for again.

FindOrphans = Callable[[Iterable[Claim], Collection[Claim]], set[Claim]]
"""Given the claims that are due, and all claims, says which of the first nobody can release."""


def by_store(claims: Iterable[Claim]) -> Iterable[tuple[Store, list[Claim]]]:
    groups: dict[Store, list[Claim]] = {}
    for claim in claims:
        groups.setdefault(claim.store, []).append(claim)
    return groups.items()


def unanswered(result: object) -> bool:
    """Whether a result says nothing about the hold, so that its lease still counts."""
    return isinstance(result, Unavailable | UnsafeServer | UnexpectedReply)


def due_at(claim: Claim, asked_at: float) -> float:
    """When the watchdog next has to look at a claim that it last asked about at that time."""
    lease = claim.lease
    if claim.state is not HELD:
        when = lease.deadline
    elif lease.extension is not None:
        when = asked_at + PROVISIONAL_FOR
    else:
        when = max(lease.since, lease.renewed_at) + claim.entry.ttl / 3
    return min(when, lease.check_by, math.inf if lease.alerted else lease.since + LONG_HOLD)


def next_step(claim: Claim, now: float) -> float | None:
    """The ttl to ask for, or `None` to send nothing. A ttl of 0 records the depth and finds any
    loss, and makes the lease no longer."""
    lease, ttl = claim.lease, claim.entry.ttl
    if claim.state is HELD:
        age = now - max(lease.since, lease.renewed_at)
        return ttl if age > ttl / 5 or lease.extension is not None else 0
    return 0 if claim.state in IN_FORCE and lease.check_by < math.inf else None


class _Shard:
    """The watchdog's timers for one primary, so that a silent one delays no other."""

    def __init__(self, timers: Timers[Claim]) -> None:
        self.timers = timers
        self.timeouts = 0  # Since the last renewal that was answered.
        self._shortest_ttl, self._shortest_until = math.inf, 0.0

    def note_ttl(self, claim: Claim, now: float) -> None:
        lease = claim.lease
        ttl = claim.entry.ttl if lease.extension is None else lease.deadline - lease.since
        if ttl <= self._shortest_ttl or now > self._shortest_until:
            self._shortest_ttl, self._shortest_until = ttl, lease.deadline

    def timeout(self, now: float, usual: float) -> float:
        """A request that hangs must leave the shortest lease time for another. But if they keep
        timing out, the server may be slow rather than gone."""
        shortest = self._shortest_ttl if now < self._shortest_until else math.inf
        return min(min(shortest / 4, usual) * (1 + self.timeouts), LONGEST_TIMEOUT * usual)


class Renewer:
    """Keeps the leases of one session."""

    def __init__(
        self, runtime: Runtime, losses: Losses, alerts: Alerts, find_orphans: FindOrphans
    ) -> None:
        self.claims: dict[Claim, _Shard] = {}  # Those in force. A lost one leaves when it is due.
        self._runtime = runtime
        self._losses = losses
        self._find_orphans = find_orphans
        self._alerts = alerts
        alerts.check_now = partial(self._check_within, 0)
        self._shards: dict[Hashable, _Shard] = {}

    def add(self, claim: Claim) -> None:
        """Needs the mutex."""
        key, lease = claim.store.shard(claim.entry.key), claim.lease
        shard = self.claims[claim] = self._shards.get(key) or self._shard_of(claim)
        delay = claim.entry.ttl / 8 if lease.extension is None else PROVISIONAL_FOR
        shard.timers.plan_by(claim, lease.since + min(delay, LONG_HOLD / 2))

    def drop(self, claim: Claim) -> None:
        """Needs the mutex."""
        if shard := self.claims.pop(claim, None):
            shard.timers.remove(claim)
        if claim.lease.alerted:
            self._alerts.remove(claim)

    async def extend(self, claims: Sequence[Claim], ttl: float | None) -> None:
        for claim in claims:
            self._losses.check(claim)
            if not claim.lease.depth:
                name = claim.target.name
                raise NotOwner(f"lock {name!r} was released already", name=name)
        holds = [(claim, ttl or claim.entry.ttl) for claim in claims]
        results = await self._renew(holds, UPKEEP, REQUEST_TIMEOUT)
        for claim in claims:
            self._losses.check(claim)
        for claim, result in zip(claims, results, strict=True):
            if isinstance(result, LockError):
                raise public(result, claim.target.name)

    def record_depth(self, claim: Claim) -> None:
        """Have its depth sent soon, with a renewal. Needs the mutex."""
        if claim.lease.check_by == math.inf:
            self._check_within(DEPTH_DELAY, claim)

    def renew_all(self) -> None:
        """Send a request for each hold soon. A fixed lease gets no longer by it."""
        with self._runtime.mutex:
            for claim in list(self.claims):
                self.record_depth(claim)

    def _check_within(self, seconds: float, claim: Claim) -> None:
        """Needs the mutex."""
        if shard := self.claims.get(claim):
            claim.plan_check(min(self._runtime.clock() + seconds, claim.lease.check_by))
            shard.timers.plan_by(claim, claim.lease.check_by)

    async def _renew(
        self, holds: Sequence[tuple[Claim, float]], policy: Policy, timeout: float
    ) -> Sequence[RenewalResult]:
        clock = self._runtime.clock
        sent = clock()
        results = await holds[0][0].store.renew(holds, policy, timeout)
        for (claim, ttl), result in zip(holds, results, strict=True):
            with self._runtime.mutex:
                self._losses.declare_if_expired(claim)
                if result is Renewal.RENEWED:
                    claim.renewed(sent, ttl, clock())
                elif claim.state in IN_FORCE and not unanswered(result):  # Else it was released.
                    reason = forgotten(claim) if result is Renewal.LOST else str(result)
                    self._losses.declare(claim, reason)
                    self.drop(claim)
        return results

    # The watchdog.

    def _shard_of(self, claim: Claim) -> _Shard:
        key = claim.store.shard(claim.entry.key)
        if key not in self._shards:
            timers: Timers[Claim] = Timers(
                self._runtime,
                partial(self._runtime.ticker, "redlock-watchdog"),
                lambda due: self._attend(self._shards[key], due),
                lambda claim: self._plan(claim, claim.lease.since),
            )
            self._shards[key] = _Shard(timers)
        return self._shards[key]

    def _plan(self, claim: Claim, asked_at: float) -> None:
        """Set the time of its next renewal, or else of its end. Needs the mutex."""
        if claim.state not in IN_FORCE:
            self.drop(claim)
            return
        shard = self.claims[claim] = self._shard_of(claim)  # Its slot may have moved.
        if claim.lease.extension is not None and claim.lease.extension():
            claim.settle(extended=True)
        if claim.state is HELD:
            shard.note_ttl(claim, asked_at)
        shard.timers.add(claim, due_at(claim, asked_at))

    async def _attend(self, shard: _Shard, due: list[Claim]) -> None:
        """Renew those that are due, and plan when each is due again."""
        mutex, clock = self._runtime.mutex, self._runtime.clock
        unplanned = {claim: claim.lease.check_by for claim in due}
        try:
            orphans, ttls = self._find_orphans(due, self.claims), {}
            for claim in due:
                with mutex:
                    self._bring_up_to_date(claim, claim in orphans)
                    if (ttl := next_step(claim, clock())) is None:
                        self._plan(claim, clock())
                        del unplanned[claim]
                    else:
                        ttls[claim], unplanned[claim] = ttl, claim.lease.check_by
                        claim.plan_check(math.inf)
            for store, claims in by_store(ttls):
                timeout = shard.timeout(sent := clock(), store.timeout)
                results = await self._renew([(c, ttls[c]) for c in claims], IN_BACKGROUND, timeout)
                shard.timeouts += clock() - sent >= timeout
                for claim, result in zip(claims, results, strict=True):
                    with mutex:
                        if isinstance(result, LockError) and unanswered(result):
                            claim.renewal_failed(result)
                        else:
                            self._plan(claim, sent)
                            del unplanned[claim]
        finally:  # Whatever went wrong, no lease may be left without a timer.
            shard.timeouts = shard.timeouts if unplanned else 0
            for claim, check_by in unplanned.items():
                with mutex:
                    self._plan_retry(shard, claim, check_by)

    def _bring_up_to_date(self, claim: Claim, orphan: bool) -> None:
        """Apply what the time has brought: a loss, the end of its renewal, or its alerts."""
        now, lease = self._runtime.clock(), claim.lease
        self._losses.declare_if_expired(claim)
        if now >= lease.renew_until:
            max_hold = claim.target.options.max_hold
            claim.stop_renewing(f"renewal stopped at max_hold ({max_hold:g} s)")
        elif orphan and claim.state is HELD:
            claim.stop_renewing("its owner ended without releasing it")
            self._runtime.log(
                logging.WARNING,
                "lock %r is no longer renewed: its owner %s ended without releasing it",
                claim.target.name,
                claim.owner.label,
            )
        if claim.state in IN_FORCE and not lease.alerted and now > lease.since + LONG_HOLD / 2:
            self._alerts.add(claim)
            claim.plan_check(now)

    def _plan_retry(self, shard: _Shard, claim: Claim, check_by: float) -> None:
        if claim in self.claims:
            claim.plan_check(min(check_by, claim.lease.check_by))
            longest = RENEWAL_RETRY if claim.lease.check_by == math.inf else CHECK_RETRY
            shard.timers.add(claim, self._runtime.clock() + min(claim.entry.ttl / 30, longest))
