"""An acquire that needs the server: ask, wait if need be, and leave nothing behind on failure."""

import logging
from typing import NamedTuple

from redlock_py.core.session import Session
from redlock_py.core.state import Claim, Owner, Resource
from redlock_py.core.target import Target
from redlock_py.core.wait import ask, wait
from redlock_py.errors import LockError, Outage, public
from redlock_py.runtime import REQUEST_TIMEOUT
from redlock_py.stores.base import NOBODY
from redlock_py.stores.results import Busy, Granted
from redlock_py.transport.policies import ACQUIRE, TRY


class Overtaken(NamedTuple):
    """Another call of the same owner has changed what it holds, so this one has to begin again."""

    time_left: float


async def acquire_new(
    session: Session,
    target: Target,
    owner: Owner,
    resource: Resource,
    timeout: float,
    parent: bytes = NOBODY,
    ticket: int = 0,
) -> Claim | Busy | Overtaken:
    """`owners/reentry.py` has seen that the owner has no hold to re-enter."""
    claim = session.new_claim(target, owner, resource, parent, ticket)
    entry, began, policy = claim.entry, session.runtime.clock(), TRY
    if timeout:
        entry.deadline, policy = began + timeout, ACQUIRE
    try:
        session.wait_queue.claims[entry.id] = claim  # First, as an offer can beat the reply.
        if claim.store.reached:
            result = await claim.store.acquire(claim, policy, REQUEST_TIMEOUT)
        else:
            result = await ask(claim, policy, REQUEST_TIMEOUT)
        if type(result) is Granted and session.begin(claim, result.token, entry.sent_at):
            return claim
        if (busy := await wait(session, claim, result, began, timeout)) is None:
            return claim
        outcome = await _give_up(session, claim, busy, timeout)
    except BaseException as error:
        if entry.doubt and not isinstance(error, Outage):  # A cancel has no message for it.
            session.runtime.log(logging.WARNING, "lock %r: %s", target.name, entry.doubt)
        await session.releases.clean_up([claim], error)
        if entry.doubt and isinstance(error, Outage):
            error = Outage(f"{str(error).rstrip('.')}. {entry.doubt}")
        if isinstance(error, LockError) and error.name is None:
            raise public(error, target.name) from None
        raise
    if isinstance(outcome, LockError):
        raise public(outcome, target.name)
    return outcome


async def _give_up(
    session: Session, claim: Claim, busy: Busy, timeout: float
) -> Busy | Overtaken | LockError:
    """Leave the server's queue. Its reply says who is in the way by now."""
    session.releases.end(claim)
    if not timeout and not claim.entry.in_doubt:  # A refused try leaves nothing on the server.
        claim.finish()
        return busy
    time_left = claim.entry.deadline - session.runtime.clock()
    (reply,) = await session.releases.send([claim])
    if not timeout or claim.target.patience:  # An outage of the release alone must not fail these.
        return busy
    if time_left > 0:
        return Overtaken(time_left)
    return reply if isinstance(reply, Busy | LockError) else busy
