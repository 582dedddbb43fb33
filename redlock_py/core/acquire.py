"""The one acquire loop: ask, sleep until there is a reason to ask again, undo on the way out."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from redlock_py.core.lease import Lease, lease_end
from redlock_py.core.owner import Owner
from redlock_py.core.reentry import reenter, relative
from redlock_py.core.release import give_back, undo
from redlock_py.core.waiting import Waiter
from redlock_py.errors import ClientClosed, LockError, Outage, public
from redlock_py.protocols.store import PERMIT, READ, Busy
from redlock_py.runtime import clock, log
from redlock_py.transport.request import PATIENCE

if TYPE_CHECKING:
    from redlock_py.core.engine import Engine
    from redlock_py.core.target import Single

LONGEST_PATIENCE = 5.0
LONGEST_PAUSE = 0.25


async def acquire(engine: Engine, target: Single, owner: Owner, timeout: float) -> Lease | Busy:
    """Take the name, or say what stood in the way. On any failure nothing is left behind."""
    engine.check_open(target.name)
    store = engine.stores[target.format]
    key = store.key(target.encoded)
    kin = relative(owner.leases[store, key], target) if (store, key) in owner.leases else None
    if kin is not None and (kin.kind == READ) == (target.kind == READ):
        await reenter(kin)
        return kin

    lease = Lease(engine, store, key, target, owner)
    if kin is not None:
        lease.parent = kin.id
    waiter = engine.waiting.waiters[lease.id] = Waiter(lease, timeout)
    try:
        try:
            busy = await _contend(waiter, timeout > 0)
        finally:
            engine.waiting.leave(waiter)
        if busy is None:
            for sibling in owner.waiters:
                sibling.wake()
            return lease
    except BaseException as error:
        await undo(lease, error)
        if isinstance(error, LockError) and not isinstance(error, ClientClosed):
            raise public(error, target.name) from None
        raise
    if not timeout:
        return busy

    (outcome,) = await give_back(engine, [lease])
    if _overtaken(lease):
        return await acquire(engine, target, owner, max(waiter.deadline - clock(), 0))
    if isinstance(outcome, LockError):
        raise public(outcome, target.name)
    return outcome if isinstance(outcome, Busy) else busy


async def _contend(waiter: Waiter, waits: bool) -> Busy | None:
    """Returns `None` once the lease has begun."""
    lease = waiter.lease
    store, waiting = lease.store, lease.engine.waiting
    failures = 0
    while True:
        checking_in = waiter.room is not None and not waiter.offered
        waiter.ask_at, waiter.offered = math.inf, False
        sent = clock()
        if waiter.room is not None and waiter.leads:
            waiter.room.due = sent + store.check_in
        patience = PATIENCE
        if failures:  # The server may be slow rather than gone.
            left = min(waiter.deadline - sent, PATIENCE * (1 + failures), LONGEST_PATIENCE)
            patience = max(left, PATIENCE)
        try:
            reply = await store.acquire(lease, waits, not checking_in, patience)
            if isinstance(reply, int) and clock() >= lease_end(sent, lease.ttl):
                raise Outage(f"the grant took longer to arrive than the ttl of {lease.ttl:g} s")
        except Outage:
            failures += 1
            if not _ride_out(waiter, sent, failures) or not await _sleep(waiter):
                raise
            continue

        if waiter.outage_since != math.inf:
            failures, waiter.outage_since = 0, math.inf
            waiting.report_outage(waiter)
        if checking_in and (isinstance(reply, int) or reply.requeued):
            waiting.pass_on(waiter)
        if isinstance(reply, int):
            lease.begin(reply, sent)
            return None
        if not waits:
            return reply
        waiting.seat(waiter, min(sent + store.check_in, clock() + reply.retry_in))
        if await store.listen(lease) and not lease.heard:
            waiter.ask_at = 0  # The subscription began after the request, and may have missed.
        if not await _sleep(waiter):
            return reply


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
    if waiter.signal is None:
        waiter.signal = lease.engine.runtime.signal()
    lease.owner.waiters.append(waiter)
    try:
        while True:
            lease.engine.check_open(lease.name)
            now = clock()
            if now >= waiter.deadline or _overtaken(lease):
                return False
            ask_at = waiter.ask_at
            if waiter.room is not None and waiter.leads:
                ask_at = min(ask_at, waiter.room.due)
                _warn_if_stuck(waiter, now)
            if now >= ask_at:
                return True
            await waiter.signal.wait(min(ask_at, waiter.deadline) - now)
    finally:
        lease.owner.waiters.remove(waiter)


def _overtaken(lease: Lease) -> bool:
    """Whether the same owner got the name in a concurrent call. This one then re-enters."""
    return (
        lease.kind != PERMIT and not lease.parent and (lease.store, lease.key) in lease.owner.leases
    )


def _warn_if_stuck(waiter: Waiter, now: float) -> None:
    lease = waiter.lease
    if now - waiter.since <= lease.ttl:
        return
    for held in lease.engine.leases.get((lease.store, lease.key), [])[:1]:
        if now - held.since > lease.ttl and not held.warned:
            held.warned = True
            log.warning(
                "%s has waited over %g s for lock %r, which %s holds in this very client. If the "
                "holder is waiting for it, let it re-enter with hold.as_owner()",
                lease.owner.label,
                lease.ttl,
                lease.name,
                held.owner.label,
            )
