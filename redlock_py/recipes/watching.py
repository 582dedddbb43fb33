"""The verb `watch` as users see it: with their errors, their events and the check for deadlocks."""

from functools import partial

from redlock_py.core.calls import Wait
from redlock_py.core.events import Report, reported
from redlock_py.core.session import Session
from redlock_py.core.state import Owner
from redlock_py.core.target import Target
from redlock_py.errors import LockError, public
from redlock_py.stores.base import NOBODY
from redlock_py.stores.questions import Question, Sight


async def watch(
    session: Session,
    question: Question,
    wait: Wait,
    primitive: str,
    waiter: tuple[Target, Owner] | None = None,
) -> Sight:
    """With a `waiter`, it refuses to wait for a hold that cannot end meanwhile."""
    check = waiter and partial(session.before_waiting, *waiter, NOBODY)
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
