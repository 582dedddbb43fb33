"""Waits that take nothing, for `Lock.wait_free` and latches."""

from collections.abc import Sequence
from dataclasses import replace

from redlock_py.api.hold import take
from redlock_py.core.owner import current_owner
from redlock_py.core.session import Session
from redlock_py.core.state import Claim, Owner
from redlock_py.core.target import Target
from redlock_py.errors import DeadlockError, LockError, Unavailable
from redlock_py.stores.base import FAIR
from redlock_py.stores.results import Busy, Sight


async def passes(session: Session, target: Target, owner: Owner, timeout: float) -> bool:
    return not isinstance(await take(session, target, owner, timeout), Busy)


async def ask(session: Session, target: Target, timeout: float) -> Claim | Busy:
    """For a claim that users see as a query, and not as a wait. Only an outage is an event."""
    began = session.runtime.clock()
    try:
        return await session.acquire(target, current_owner(), timeout)
    except Unavailable as error:
        session.events.unavailable(target.name, session.runtime.clock() - began, str(error))
        raise


async def see(session: Session, target: Target, timeout: float) -> Sight:
    """`ask`, for what the claim finds. That is nothing if its wait ends first."""
    claim = await ask(session, target, timeout)
    return (not isinstance(claim, Busy) and claim.entry.sight) or Sight()


async def wait_free(session: Session, locks: Sequence[Target], owner: Owner, wait: float) -> bool:
    """Wait until the holds that these names have now have ended."""
    name, clock = locks[0].name, session.runtime.clock
    deadline = clock() + wait
    if session.deployment.quorum:
        raise LockError(f"lock {name!r} has no wait_free(), as it is on a quorum", name=name)
    for lock in locks:
        if not all(map(session.losses.error, owner.held(session.resource(lock)))):
            if not wait:
                return False
            message = f"lock {lock.name!r} would wait for itself: this owner holds it"
            raise DeadlockError(message, name=lock.name)

    targets = [
        Target(each.name, FAIR, each.options, f"{each.store} ended", before_name=each.before_name)
        for each in locks
    ]
    if len(targets) > 1:  # Look at all first, so that no later hold of a later name is waited for.
        tries = [await ask(session, each, 0) for each in targets]
        pairs = zip(targets, tries, strict=True)
        targets = [replace(t, ticket=busy.arrived) for t, busy in pairs if isinstance(busy, Busy)]
    for target in targets:
        left = max(deadline - clock(), 0)
        if not await passes(session, target, owner, left):
            return False
    return True
