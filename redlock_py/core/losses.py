"""Tells holders of a loss. Its timer does no I/O, so it is on time even while a renewal hangs."""

import logging
import time
from collections.abc import Callable

from redlock_py.core.state import IN_FORCE, Claim
from redlock_py.core.timers import Timers
from redlock_py.errors import LockLost, lock_lost
from redlock_py.runtime import Runtime, forks

REMEMBERED = 1000  # How many fixed leases that were left to run out an owner keeps.
FULL_LEASE_DUE, LOOK_EVERY = 0.5, 0.000_2


def forgotten(claim: Claim) -> str:
    """The reason to give if the server does not have a hold."""
    eviction = "eviction, " if claim.store.may_have_evicted(claim.entry) else ""
    causes = f"{eviction}forced release, deleted key, restart or failover"
    return f"the server no longer has it ({causes})"


class Losses:
    """The losses of one session."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._alarms = Timers(runtime, runtime.alarm, self._ring, self._set_alarm)

    def error(self, claim: Claim) -> LockLost | None:
        """What to raise if the claim is lost. Once it gives an error, it always does."""
        forks.notice()
        reason = claim.lease.loss
        if reason is None and self._runtime.clock() >= claim.lease.deadline:
            with self._runtime.mutex:  # A renewal may be landing right now.
                reason = self._loss(claim)
        return None if reason is None else lock_lost(claim.target.name, reason)

    def deadline(self, claim: Claim) -> float:
        """When its lease ends, unless it is renewed. Does not wait."""
        with self._runtime.mutex:
            if claim.lease.extension is not None and claim.lease.extension():
                claim.settle(extended=True)
        return claim.lease.deadline

    def await_full_lease(self, claim: Claim) -> None:
        """Block while the reply that ends a provisional hold is due, as nothing else can tell
        how long its lease is. That reply arrives even while an event loop is blocked."""
        lease, clock = claim.lease, self._runtime.clock
        while lease.extension is not None and clock() < lease.since + FULL_LEASE_DUE:
            self.deadline(claim)
            if lease.extension is None or claim.state not in IN_FORCE:
                return
            time.sleep(LOOK_EVERY)

    def check(self, claim: Claim) -> None:
        if error := self.error(claim):
            raise error

    def declare(self, claim: Claim, reason: str, level: int = logging.WARNING) -> None:
        """Mark it lost, and tell the holder. It stays its owner's until that releases it."""
        with self._runtime.mutex:
            if not claim.lose(reason):
                return
            for report in claim.reports:
                report.lost(reason)
            callbacks = claim.callbacks
            self.forget(claim)
            # Fixed leases may be meant to run out, and must not pile up if they are.
            fixed = not claim.target.options.renew
            if fixed and not claim.has_hold and len(claim.owner.claims) > REMEMBERED:
                claim.end()
        self._runtime.log(level, "lock %r was lost: %s", claim.target.name, reason)
        for callback in callbacks:
            self._runtime.notify(callback)

    def declare_if_expired(self, claim: Claim) -> None:
        """Needs the mutex."""
        if claim.state in IN_FORCE and (reason := self._loss(claim)):
            level = logging.WARNING if claim.target.options.renew else logging.INFO
            self.declare(claim, reason, level)

    def _loss(self, claim: Claim) -> str | None:
        """Needs the mutex."""
        lease, now = claim.lease, self._runtime.clock()
        if lease.extension is not None and now >= lease.deadline:
            claim.settle(lease.extension())  # A blocked loop may not have read the reply yet.
        return claim.loss_at(now)

    def watch(self, claim: Claim, callback: Callable[[], object]) -> None:
        """Have `callback` run if the claim is lost, or already was."""
        with self._runtime.mutex:
            if (now := self._runtime.clock()) >= claim.lease.deadline:
                self.declare_if_expired(claim)
            if claim.state in IN_FORCE:
                claim.callbacks += (callback,)
                self._alarms.plan_by(claim, (now + claim.lease.deadline) / 2)
            elif claim.lease.loss is not None:
                self._runtime.notify(callback)

    def unwatch(self, claim: Claim, callback: Callable[[], object]) -> None:
        with self._runtime.mutex:
            if claim.callbacks == (callback,):
                claim.callbacks = ()
                self._alarms.remove(claim)
            else:
                claim.callbacks = tuple(each for each in claim.callbacks if each != callback)

    def forget(self, claim: Claim) -> None:
        """Cancel its alarm. Needs the mutex."""
        self._alarms.remove(claim)

    def _set_alarm(self, claim: Claim) -> None:
        with self._runtime.mutex:
            self.declare_if_expired(claim)
            if claim.state in IN_FORCE:
                self._alarms.add(claim, claim.lease.deadline)

    async def _ring(self, claims: list[Claim]) -> None:
        for claim in claims:
            self._set_alarm(claim)
