"""The verb `watch` as users see it: with their errors, their events and the check for deadlocks."""

from functools import partial
from typing import cast

from redlock_py.core.calls import Wait
from redlock_py.core.events import Report, reported
from redlock_py.core.session import Session
from redlock_py.core.state import Owner
from redlock_py.core.target import Target
from redlock_py.errors import LockError, public
from redlock_py.stores.base import FAIR, NOBODY
from redlock_py.stores.primary import PrimaryStore
from redlock_py.stores.questions import Question, Sight


def about(
    session: Session, lock: Target, owner: Owner, kind: type[Question], ticket: int = 0
) -> Question:
    """An owner's question about the holds of a lock's name, whatever their kind."""
    store, key = session.resource(lock)
    return kind(cast(PrimaryStore, store), key, b"%b 1 1 %b" % (FAIR, owner.who), ticket)


async def look(session: Session, question: Question, name: str, primitive: str) -> Sight:
    """Ask once, and wait for nothing."""
    return await session.query(session.watch(question, Wait(name, 0, 0), primitive), name)


async def watch(
    session: Session,
    question: Question,
    wait: Wait,
    primitive: str,
    waiter: tuple[Target, Owner] | None = None,
) -> Sight:
    """With a `waiter`, it refuses to wait for a hold that cannot end meanwhile."""
    check = None
    if waiter:
        lock, owner = waiter
        as_writer = Target(lock.name, FAIR, lock.options, lock.store, before_name=lock.before_name)
        check = partial(session.before_waiting, as_writer, owner, NOBODY)
    try:
        return await session.watch(question, wait, primitive, check)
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
