"""The verb `watch` as users see it: with their errors, their events and the check for deadlocks."""

import math
from typing import cast

from redlock_py.core.calls import Wait
from redlock_py.core.events import Report, reported
from redlock_py.core.long_waits import warn_of_long_wait
from redlock_py.core.session import Session
from redlock_py.core.state import Owner
from redlock_py.core.target import Target
from redlock_py.core.where import who_asks
from redlock_py.errors import LockError, public
from redlock_py.stores.base import FAIR, NOBODY
from redlock_py.stores.primary import PrimaryStore
from redlock_py.stores.questions import Question, Sight


def about(
    session: Session, lock: Target, owner: Owner, kind: type[Question], ticket: int = 0
) -> Question:
    """An owner's question about the holds of a lock's name, whatever their kind."""
    store, key = session.resource(lock)
    terms = b"%b 1 1 %b" % (FAIR, who_asks(owner.who))
    return kind(cast(PrimaryStore, store), key, terms, ticket)


async def look(session: Session, question: Question, name: str, primitive: str) -> Sight:
    """Ask once, and wait for nothing."""
    return await session.query(session.watch(question, Wait(name, 0, 0), primitive), name)


class _Sleeper:
    """Refuses to wait for a hold that cannot end meanwhile, and warns of a long wait."""

    def __init__(self, session: Session, lock: Target, owner: Owner) -> None:
        self._session, self._lock, self._owner = session, lock, owner
        self._warn_at: float | None = None  # Until it first sleeps.

    async def before_sleep(self) -> None:
        session, lock, now = self._session, self._lock, self._session.runtime.clock()
        if self._warn_at is None:
            self._warn_at = now + lock.long_wait
            writer = Target(lock.name, FAIR, lock.options, lock.store, before_name=lock.before_name)
            await session.before_waiting(writer, self._owner, NOBODY)
        elif now >= self._warn_at:
            self._warn_at = math.inf
            warn_of_long_wait(session, lock, self._owner)


async def watch(
    session: Session,
    question: Question,
    wait: Wait,
    primitive: str,
    waiter: tuple[Target, Owner] | None = None,
) -> Sight:
    """`waiter` is for a wait that is for the holds of a lock."""
    before_sleep = _Sleeper(session, *waiter).before_sleep if waiter else None
    try:
        return await session.watch(question, wait, primitive, before_sleep)
    except LockError as error:
        raise error if error.name else public(error, wait.name) from None


async def passes(
    session: Session,
    question: Question,
    wait: Wait,
    primitive: str,
    waiter: tuple[Target, Owner] | None = None,
) -> bool:
    """`watch`, for a call that users see as a wait."""
    job = watch(session, question, wait, primitive, waiter)
    return (await reported(session.events, wait.name, primitive, job, _tell)).passed


def _tell(report: Report, sight: Sight) -> None:
    report.waited(None if sight.passed else "held by others")
