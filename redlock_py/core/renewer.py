"""The watchdog, which renews each lease every third of its ttl, and the holder's own renewals."""

import logging
import math
from collections.abc import Hashable, Iterable, Sequence
from functools import partial

from redlock_py.core.alerts import Alerts
from redlock_py.core.losses import Losses, forgotten
from redlock_py.core.orphans import Orphans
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
SUSPECT_RETRY = 0.25  # For a hold that may be lost, if the server could not say.
PROVISIONAL_FOR = 0.25  # If the full lease has not been given by then, it is asked for again.


def by_store(claims: Iterable[Claim]) -> Iterable[tuple[Store, list[Claim]]]:
    groups: dict[Store, list[Claim]] = {}
    for claim in claims:
        groups.setdefault(claim.store, []).append(claim)
    return groups.items()


def unanswered(result: object) -> bool:
    """Whether a result says nothing about the hold, so that its lease still counts."""
    return isinstance(result, Unavailable | UnsafeServer | UnexpectedReply)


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

    def __init__(self, runtime: Runtime, losses: Losses, alerts: Alerts) -> None:
        self.claims: dict[Claim, _Shard] = {}  # Those in force. A lost one leaves when it is due.
        self._runtime = runtime
        self._losses = losses
        self._orphans = Orphans(runtime, losses)
        self._alerts = alerts
        alerts.renew_now = self._renew_now
        self._shards: dict[Hashable, _Shard] = {}

    def add(self, claim: Claim) -> None:
        """Needs the mutex."""
        shard = self.claims[claim] = self._shard_of(claim)
        delay = claim.entry.ttl / 8 if claim.lease.extension is None else PROVISIONAL_FOR
        shard.timers.plan_by(claim, claim.lease.since + min(delay, LONG_HOLD / 2))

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
        if not claim.lease.depth_changed and (shard := self.claims.get(claim)):
            shard.timers.plan_by(claim, self._runtime.clock() + DEPTH_DELAY)
            claim.note_depth(changed=True)

    def renew_all(self) -> None:
        """Send a request for each hold soon. A fixed lease gets no longer by it."""
        with self._runtime.mutex:
            for claim in list(self.claims):
                self.record_depth(claim)

    def _renew_now(self, claim: Claim) -> None:
        """Needs the mutex."""
        if shard := self.claims.get(claim):
            claim.note_suspect(True)
            shard.timers.add(claim, 0)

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
        lease = claim.lease
        if lease.extension is not None and lease.extension():
            claim.settle(extended=True)
        when = lease.deadline
        if claim.state is HELD:
            shard.note_ttl(claim, asked_at)
            when = max(lease.since, lease.renewed_at) + claim.entry.ttl / 3
            if lease.extension is not None:
                when = asked_at + PROVISIONAL_FOR
        if lease.depth_changed:
            when = min(when, asked_at + DEPTH_DELAY)
        if not lease.alerted:
            when = min(when, lease.since + LONG_HOLD)
        shard.timers.add(claim, 0 if lease.suspect else when)

    async def _attend(self, shard: _Shard, due: list[Claim]) -> None:
        mutex, clock = self._runtime.mutex, self._runtime.clock
        unrenewed, suspects = dict.fromkeys(due), {each for each in due if each.lease.suspect}
        try:
            orphans = self._orphans.abandoned(due, self.claims)
            unrenewed = dict.fromkeys(each for each in due if self._wanted(each, each in orphans))
            for store, claims in by_store(unrenewed):
                holds = [(claim, self._ttl_to_ask(claim)) for claim in claims]
                timeout = shard.timeout(sent := clock(), store.timeout)
                results = await self._renew(holds, IN_BACKGROUND, timeout)
                shard.timeouts += clock() - sent >= timeout
                for claim, result in zip(claims, results, strict=True):
                    with mutex:
                        if isinstance(result, LockError) and unanswered(result):
                            if claim.reports and not claim.lease.failing:
                                claim.reports[0].renewal_failed(str(result))
                            claim.renewal_failed(result)
                        else:
                            del unrenewed[claim]
                            self._plan(claim, sent)
        finally:  # Whatever went wrong, no lease may be left without a timer.
            shard.timeouts = shard.timeouts if unrenewed else 0
            for claim in unrenewed:
                with mutex:
                    if claim in self.claims:
                        claim.note_suspect(claim.lease.suspect or claim in suspects)
                        longest = SUSPECT_RETRY if claim.lease.suspect else 1.0
                        shard.timers.add(claim, clock() + min(claim.entry.ttl / 30, longest))

    def _ttl_to_ask(self, claim: Claim) -> float:
        """0 if no renewal is due. The request then only records the depth, and finds any loss."""
        lease, ttl = claim.lease, claim.entry.ttl
        age = self._runtime.clock() - max(lease.since, lease.renewed_at)
        return ttl if claim.state is HELD and (age > ttl / 5 or lease.extension is not None) else 0

    def _wanted(self, claim: Claim, orphan: bool) -> bool:
        """Whether to send a request for a claim that is due. If not, it is left to run out."""
        with self._runtime.mutex:
            now = self._runtime.clock()
            self._losses.declare_if_expired(claim)
            if now >= claim.lease.renew_until:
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
            lease = claim.lease
            if claim.state in IN_FORCE and not lease.alerted and now > lease.since + LONG_HOLD / 2:
                self._alerts.add(claim)
                claim.note_suspect(True)
            news = lease.depth_changed or lease.suspect
            wanted = claim.state is HELD or (claim.state in IN_FORCE and news)
            claim.note_depth(changed=False)
            claim.note_suspect(False)
            if not wanted:
                self._plan(claim, now)
            return wanted
