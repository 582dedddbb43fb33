"""The one wait loop: sleep until there is a reason to ask again, and ride out outages."""

from __future__ import annotations

import math

from redlock_py.core.lease import Lease
from redlock_py.core.waiting import Waiter
from redlock_py.errors import LockError, Outage
from redlock_py.protocols.store import PERMIT, Answer, Busy
from redlock_py.runtime import PATIENCE, clock, log

LONGEST_PATIENCE = 5.0
LONGEST_PAUSE = 0.25


async def wait(lease: Lease, answer: Answer, sent: float, timeout: float) -> Busy | None:
    """Carry on from a first `answer` that began no lease. Returns `None` once one has begun."""
    waiter = lease.waiter = Waiter(lease, sent, timeout)
    if lease.called:
        waiter.ask_at = 0
    lease.owner.waiters.append(waiter)
    try:
        return await _contend(waiter, answer, sent, timeout > 0)
    finally:
        lease.waiter = None
        lease.owner.waiters.remove(waiter)
        lease.engine.waiting.leave(waiter)


async def _contend(waiter: Waiter, answer: Answer, sent: float, waits: bool) -> Busy | None:
    lease = waiter.lease
    store, waiting = lease.store, lease.engine.waiting
    failures = 0
    while True:
        if isinstance(answer, int):
            answer = Outage(f"the grant took longer to arrive than the ttl of {lease.ttl:g} s")
        if isinstance(answer, LockError):
            failures += 1
            if not (isinstance(answer, Outage) and _ride_out(waiter, sent, failures)):
                raise answer
            if not await _sleep(waiter):
                if _overtaken(lease):
                    return Busy(0)
                raise answer
        else:
            failures = 0
            if not waits:
                return answer
            waiting.seat(waiter, min(sent + store.check_in, clock() + answer.retry_in))
            if await store.listen(lease) != lease.heard:
                waiting.stir(lease.slot)  # The subscription began or ended under the request.
            if not await _sleep(waiter):
                return answer

        checking_in = waiter.room is not None and not waiter.offered
        waiter.ask_at, waiter.offered = math.inf, False
        if waiter.bequest is not None and lease.begin(*waiter.bequest):
            return None
        sent = clock()
        if waiter.room is not None and waiter.leads:
            waiter.room.due = sent + store.check_in
        # After a failure, allow for a server that is slow rather than gone.
        patience = min(PATIENCE * (1 + failures), LONGEST_PATIENCE, waiter.deadline - sent)
        answer = await store.acquire(lease, waits, not checking_in, max(patience, PATIENCE))
        if isinstance(answer, LockError):
            continue
        if waiter.outage_since != math.inf:
            waiter.outage_since = math.inf
            waiting.report_outage(waiter)
        if answer.requeued if isinstance(answer, Busy) else checking_in:
            waiting.pass_on(waiter)
        if isinstance(answer, int) and lease.begin(answer, sent):
            return None


def _ride_out(waiter: Waiter, sent: float, failures: int) -> bool:
    """Plan another try after an outage, if one is in order."""
    lease = waiter.lease
    waiter.outage_since = min(waiter.outage_since, sent)
    lease.engine.waiting.report_outage(waiter)
    waiter.ask_at = clock() + min(0.01 * failures**2, LONGEST_PAUSE)
    limit = waiter.deadline if waiter.deadline < math.inf else waiter.outage_since + lease.ttl
    return lease.store.reached and clock() < limit


async def _sleep(waiter: Waiter) -> bool:
    """Sleep until it is time to ask again. False if the wait is over instead."""
    lease = waiter.lease
    while True:
        lease.engine.check_open(lease.name)
        now = clock()
        if now >= waiter.deadline or _overtaken(lease):
            return False
        ask_at = waiter.ask_at
        if waiter.room is not None and waiter.leads:
            ask_at = min(ask_at, waiter.room.due)
            if now - max(waiter.since, waiter.room.examined) > lease.ttl:
                waiter.room.examined = now
                _warn_if_stuck(lease, now)
        if now >= ask_at:
            return True
        await waiter.sleep(min(ask_at, waiter.deadline) - now)


def _overtaken(lease: Lease) -> bool:
    """Whether the same owner got the name in a concurrent call. This one then re-enters."""
    return lease.slot in lease.owner.leases and lease.kind != PERMIT and lease.parent == b"-"


def _warn_if_stuck(lease: Lease, now: float) -> None:
    for held in lease.engine.leases():
        if held.slot == lease.slot and now - held.since > lease.ttl:
            if not held.warned:
                held.warned = True
                log.warning(
                    "%s has waited over %g s for lock %r, which %s holds in this very client. If "
                    "the holder is waiting for it, let it re-enter with hold.as_owner()",
                    lease.owner.label,
                    lease.ttl,
                    lease.name,
                    held.owner.label,
                )
            return
