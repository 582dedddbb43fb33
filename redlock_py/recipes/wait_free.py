"""`Lock.wait_free`."""

from collections.abc import Sequence

from redlock_py.core.calls import Wait
from redlock_py.core.session import Session
from redlock_py.core.state import Owner
from redlock_py.core.target import Target
from redlock_py.core.where import asked_at
from redlock_py.errors import DeadlockError, LockError
from redlock_py.recipes.watching import about, look, passes
from redlock_py.stores.foreign import ForeignStore, HolderGone
from redlock_py.stores.native.watching import HoldsEnded
from redlock_py.stores.primary import PrimaryStore
from redlock_py.stores.questions import Question


async def wait_free(
    session: Session, locks: Sequence[Target], owner: Owner, timeout: float, where: bytes
) -> bool:
    """Wait until the holds that these names have now have ended."""
    asked_at.set(where)
    now = session.runtime.clock()
    questions = [(lock, _question(session, lock, owner)) for lock in locks]
    for lock in locks:
        if not all(map(session.losses.error, owner.held(session.resource(lock)))):
            if not timeout:
                return False
            message = f"lock {lock.name!r} would wait for itself: this owner holds it"
            raise DeadlockError(message, name=lock.name)

    if len(locks) > 1:  # Look at all first, so that no later hold of a later name is waited for.
        for lock, question in questions[:]:
            if (await look(session, question, lock.name, "wait_free")).passed:
                questions.remove((lock, question))
    for lock, question in questions:
        wait = Wait(lock.name, now + timeout, lock.options.ttl)
        if not await passes(session, question, wait, "wait_free", (lock, owner)):
            return False
    return True


def _question(session: Session, lock: Target, owner: Owner) -> Question:
    store, _ = session.resource(lock)
    if not isinstance(store, PrimaryStore):
        message = f"lock {lock.name!r} has no wait_free(), as it is on a quorum"
        raise LockError(message, name=lock.name)
    return about(
        session, lock, owner, HolderGone if isinstance(store, ForeignStore) else HoldsEnded
    )
