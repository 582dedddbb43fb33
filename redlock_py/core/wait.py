"""The wait of an acquire whose first request gave no hold: sleep, and ask again."""

import math

from redlock_py.core.calls import allowance, backoff
from redlock_py.core.line import HandedOff, Mail, Waiter, Wake
from redlock_py.core.long_waits import warn_of_long_wait
from redlock_py.core.session import Session
from redlock_py.core.state import Claim
from redlock_py.errors import LockError, NotPrimary, Outage
from redlock_py.stores.base import NOBODY
from redlock_py.stores.results import AcquireResult, Busy, Granted, Provisional
from redlock_py.transport.policies import ACQUIRE, ASK_AGAIN, TRY, Policy

SHORTEST_PROVISIONAL = 1.5  # With less of its lease left, a provisional hold is taken as an offer.


async def wait(
    session: Session, claim: Claim, result: AcquireResult, began: float, timeout: float
) -> Busy | None:
    """Gives `None` once it is granted, or else the last `Busy`. A try only rides out outages."""
    if isinstance(result, Busy) and not timeout:
        return result
    waiter = session.wait_queue.add_waiter(claim, began, timeout)
    may_deadlock = timeout > 0
    while timeout or not isinstance(result, Busy):
        if may_deadlock and claim.store.reached:
            may_deadlock = False
            await session.before_waiting(claim.target, claim.owner, claim.entry.parent)
        if isinstance(result, Busy):
            await _join_line(session, waiter, result)
        else:
            result = _plan_retry(session, waiter, result)

        match mail := await _sleep(session, waiter):
            case Wake.OVER if isinstance(result, LockError) and not _called_off(claim):
                raise result
            case Wake.OVER:
                return result if isinstance(result, Busy) else Busy()
            case HandedOff(token, sent) if session.begin(claim, token, sent):
                return None
            case Provisional() if await _enter_at_once(session, waiter, mail):
                return None

        unoffered = mail is Wake.DUE and waiter.line is not None
        policy = TRY if not timeout else ASK_AGAIN if unoffered else ACQUIRE
        result = await _ask_again(session, waiter, policy)
        if isinstance(result, Granted) and session.begin(claim, result.token, waiter.asked_at):
            return None
    return result


async def ask(claim: Claim, policy: Policy, timeout: float) -> AcquireResult:
    """One acquire request, after first contact if that has yet to be made."""
    try:
        await claim.store.start(timeout, claim.entry.deadline)
    except LockError as error:
        return error
    return await claim.store.acquire(claim, policy, timeout)


async def _join_line(session: Session, waiter: Waiter, busy: Busy) -> None:
    claim = waiter.claim
    claim.wait()
    waiter.failures = 0
    session.wait_queue.enqueue(waiter, busy, claim.entry.sent_at)
    if await claim.store.listen(claim.entry.key) != claim.entry.subscribed:
        # The subscription began or ended under the request, so a message may have been missed.
        session.wait_queue.wake_head(claim.resource)


def _plan_retry(session: Session, waiter: Waiter, result: Granted | LockError) -> LockError:
    """Ride out an outage, or raise. Returns what to raise if the wait ends first."""
    now, ttl = session.runtime.clock(), waiter.claim.entry.ttl
    if isinstance(result, Granted):
        result = Outage(f"the grant took longer to arrive than the ttl of {ttl:g} s")
    if not isinstance(result, Outage | NotPrimary):
        raise result
    waiter.claim.retry()
    waiter.failures += 1
    since = min(waiter.outage_since, waiter.wait.outage_began(waiter.asked_at, now))
    session.wait_queue.set_outage(waiter, since)
    waiter.request_at = now + backoff(waiter.failures)
    if not session.calls.rides_out(result, waiter.wait, waiter.failures, since):
        raise result
    return result


async def _sleep(session: Session, waiter: Waiter) -> Mail:
    """Until it is time for another request, or the wait is over."""
    claim = waiter.claim
    while True:
        session.check_open(claim.target.name)
        now = session.runtime.clock()
        if now >= (deadline := waiter.gives_up_at) or _called_off(claim):
            return Wake.OVER
        request_at, warn_at = waiter.request_at, math.inf
        if (line := waiter.line) is not None and waiter.is_head:
            request_at = min(request_at, line.request_at)
            # A crowd of waiters has one warning for each ttl.
            warn_at = max(waiter.since, line.warned_at) + waiter.warns_after
        if now >= request_at:
            return waiter.take_mail()
        if line is not None and now >= warn_at:
            line.warned_at, waiter.warns_after = now, math.inf
            warn_of_long_wait(session, claim.target, claim.owner)
        else:
            await waiter.signal.wait(min(request_at, warn_at, deadline) - now)


async def _enter_at_once(session: Session, waiter: Waiter, grant: Provisional) -> bool:
    """Trust a provisional hold for its short lease. If not, it is taken up like an offer."""
    claim, sent = waiter.claim, session.runtime.clock()
    if (deadline := waiter.trusts_until(grant)) < sent + SHORTEST_PROVISIONAL:
        return False
    # Written before the caller goes on, as that may keep everything else from running.
    extension = await claim.store.extend_provisional(claim.entry, grant.token)
    with session.runtime.mutex:
        session.check_open(claim.target.name)
        if extension is None or session.runtime.clock() >= deadline:
            return False
        session.wait_queue.entered[claim.entry.id] = claim
        claim.grant_provisionally(grant.token, sent, deadline, extension)
        session.start_renewing(claim)
    return True


async def _ask_again(session: Session, waiter: Waiter, policy: Policy) -> AcquireResult:
    claim = waiter.claim
    claim.request()
    waiter.asked_at = session.runtime.clock()
    if waiter.line is not None and waiter.is_head:
        waiter.line.request_at = math.inf
    allowed = allowance(waiter.failures, waiter.gives_up_at - waiter.asked_at)
    result = await ask(claim, policy, allowed)
    if not isinstance(result, LockError):
        waiter.asked_at = claim.entry.sent_at
        if waiter.outage_since != math.inf:
            session.wait_queue.set_outage(waiter, math.inf)
        # If it had been dropped, or has won with no offer, it has missed a wake-up.
        if result.requeued if isinstance(result, Busy) else policy is ASK_AGAIN:
            session.wait_queue.wake_next(waiter)
    return result


def _called_off(claim: Claim) -> bool:
    """Whether it was stopped, or is to re-enter what its owner got in a concurrent call."""
    may_reenter = claim.entry.parent == NOBODY and claim.target.reenters
    return claim.target.stopped or (may_reenter and bool(claim.owner.held(claim.resource)))
