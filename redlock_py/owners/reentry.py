"""An acquire, as its owner sees it: re-enter a hold that it has, or ask the server for one."""

from redlock_py.core.acquire import Overtaken, acquire_new
from redlock_py.core.session import Session
from redlock_py.core.state import Claim, Owner, Resource
from redlock_py.core.target import Nesting, Target
from redlock_py.errors import DeadlockError
from redlock_py.owners.identity import current_owner
from redlock_py.stores.base import PERMIT, READ
from redlock_py.stores.results import Busy


async def acquire(session: Session, target: Target, owner: Owner, timeout: float) -> Claim | Busy:
    """Take the name, or say what stood in the way. On any failure, leave nothing behind."""
    while True:
        if session.closed:
            session.check_open(target.name)
        resource = session.resource(target)
        if resource in owner.claims:
            result = await _nested(session, target, owner, resource, timeout)
        else:
            result = await acquire_new(session, target, owner, resource, timeout)
        if not isinstance(result, Overtaken):
            return result
        timeout = result.time_left


async def _nested(
    session: Session, target: Target, owner: Owner, resource: Resource, timeout: float
) -> Claim | Busy | Overtaken:
    await _drop_run_out(session, owner, resource)
    try:
        with session.runtime.mutex:
            outer = _outer_claim(session, target, owner, resource)
    except DeadlockError:
        if timeout:
            raise
        return Busy(obstacle="held by this very owner")
    if outer is None:
        return await acquire_new(session, target, owner, resource, timeout)
    if target.kind == PERMIT:
        # Ask in the outer permit's place, as later arrivals may be waiting for that one.
        ticket = outer.entry.ticket or outer.lease.token
        # Try first: another holder's nested request may be ahead even so, and need our permit.
        tried = await acquire_new(session, target, owner, resource, 0, ticket=ticket)
        if isinstance(tried, Claim) or not timeout:
            return tried
        return await acquire_new(session, target, owner, resource, timeout, ticket=ticket)
    if (outer.target.kind == READ) != (target.kind == READ):
        return await acquire_new(session, target, owner, resource, timeout, parent=outer.entry.id)
    with session.runtime.mutex:  # The lease is what grants it, so re-entry needs no request.
        session.renewer.record_depth(outer)
        return outer if outer.reenter() else Overtaken(timeout)


async def _drop_run_out(session: Session, owner: Owner, resource: Resource) -> None:
    """Forget the fixed leases that ran out outside any `with`.

    Whoever has the `Hold` of one of those still gets `LockLost` from releasing it.
    """
    with session.runtime.mutex:
        suspects = owner.may_have_lost(resource)
    for claim in suspects:
        ran_out = session.runtime.clock() >= claim.lease.deadline and session.losses.error(claim)
        if ran_out and not claim.target.options.renew and not claim.blocks:
            with session.runtime.mutex:
                session.losses.declare_if_expired(claim)
                claim.unlist()
            # The server keeps it a little longer than we trust it.
            await session.releases.send([claim])


def _outer_claim(
    session: Session, target: Target, owner: Owner, resource: Resource
) -> Claim | None:
    """The claim to re-enter, the write hold that admits a reader, or a permit's enclosing one.

    Raises `DeadlockError` if the owner would wait for itself, and `LockLost` after a loss. Needs
    the mutex.
    """
    if not any(claim.lease.depth for claim in owner.claims.get(resource, ())):
        return None
    if target.nesting is Nesting.REFUSED:
        raise _deadlock(target, "this owner holds it already")
    if target.nesting is Nesting.OWN_HOLD_ONLY:
        if own := owner.newest(resource, target) if target.kind != PERMIT else None:
            session.losses.check(own)
        return own
    if (resource in owner.permits) != (target.kind == PERMIT):
        raise _deadlock(target, "this owner is using the name both as a semaphore and as a lock")
    if target.kind == PERMIT:
        return _enclosing_permit(session, target, owner, resource)
    held = owner.held(resource)
    for claim in held:
        session.losses.check(claim)
    if not (store := resource[0]).reentrant:
        why = f"this owner holds it already, and a {store.primitive} is not reentrant"
        raise _deadlock(target, why)
    if alike := owner.newest(resource, target):
        return alike
    if target.kind != READ and held[-1].target.kind == READ:
        why = "this owner holds it for reading: release that first, or start with .write"
        raise _deadlock(target, why)
    return held[-1]


def _enclosing_permit(
    session: Session, target: Target, owner: Owner, resource: Resource
) -> Claim | None:
    """The permit of the outermost `with` that waits for this call. An owner may have thousands of
    permits, so each loop here ends as soon as it can."""
    permits, callers = owner.permits[resource], (owner, current_owner(acting=False))

    def in_block(claim: Claim) -> bool:
        return any(opener in callers for opener in claim.openers)

    # Any other permit whose `Hold` somebody has may be a worker's, to return or to lose.
    for claim in owner.may_have_lost(resource):
        if in_block(claim) or not claim.has_hold:
            session.losses.check(claim)
    wanted = permits.total + target.permits
    for claim in owner.claims.get(resource, ()):
        if wanted <= target.limit:
            break
        may_come_back = not in_block(claim) and (claim.has_hold or not claim.target.options.renew)
        if may_come_back or not target.competes_with(claim.entry):
            wanted -= claim.target.permits
    if wanted > target.limit:
        raise _deadlock(target, f"this owner would have {wanted} of {target.limit} permits")
    return next(filter(in_block, permits.in_blocks), None)


def _deadlock(target: Target, why: str) -> DeadlockError:
    return DeadlockError(f"lock {target.name!r} would wait for itself: {why}", name=target.name)
