"""Giving leases back: at release, and after an acquire that did not succeed."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Sequence

from redlock_py.core.extend import record_depths
from redlock_py.core.lease import FORGOTTEN, Lease
from redlock_py.core.watchdog import unreachable
from redlock_py.errors import LockError, NotOwner
from redlock_py.protocols.store import RELEASED, Ended, Parting
from redlock_py.runtime import PATIENCE, clock

UNDO_TIME = 0.25


def not_owner(name: str) -> NotOwner:
    return NotOwner(f"lock {name!r} cannot be released: this owner does not hold it", name=name)


async def release(lease: Lease) -> None:
    """Undo one acquire."""
    engine = lease.engine
    with engine.mutex:
        if not lease.depth:
            raise not_owner(lease.name)
        last = lease.step_out()
    if not last:
        await record_depths([lease])
    elif not engine.disowned and (outcome := await give_back(lease)) is not RELEASED:
        _judge(lease, outcome)
    if lease.reason is not None:
        raise lease.error()


async def release_all(leases: Sequence[Lease]) -> None:
    """`release` for several leases of one store. All end here before the server is told of any."""
    engine = leases[0].engine
    with engine.mutex:
        unheld = [lease for lease in leases if not lease.depth]
        held = [(lease, lease.step_out()) for lease in leases if lease.depth]
    ending = [lease for lease, last in held if last and not engine.disowned]
    owed = set(ending)
    try:
        outcomes = await ending[0].store.release_many(ending, PATIENCE, False) if ending else ()
        for lease, outcome in zip(ending, outcomes, strict=True):
            if not unreachable(outcome):
                owed.remove(lease)
            if outcome is not RELEASED:
                _judge(lease, outcome)
    finally:
        for lease in owed:
            engine.watchdog.owe(lease)
    await record_depths([lease for lease, last in held if not last])
    for lease, _ in held:
        if lease.reason is not None:
            raise lease.error()
    if unheld:
        raise not_owner(unheld[0].name)


def _judge(lease: Lease, outcome: Parting) -> None:
    # The work was done within the lease. It is no loss if that ran out with the release en route.
    if not unreachable(outcome) and not (outcome is Ended.ABSENT and clock() >= lease.deadline):
        lease.lose(str(outcome) if isinstance(outcome, LockError) else FORGOTTEN, logging.INFO)


async def give_back(lease: Lease) -> Parting:
    """Tell the server that a claim has ended. If it cannot be told now, the watchdog will."""
    waiting = lease.engine.waiting
    try:
        if waiting.rooms and lease.since:
            lease.heir = waiting.first(lease.slot)
        outcome = await lease.store.release(lease, PATIENCE)
    except BaseException as error:
        await _insist(lease, error)
        raise
    finally:
        lease.heir = None  # Or a kept hold would keep all its successors alive.
    if outcome is not RELEASED and unreachable(outcome):
        lease.engine.watchdog.owe(lease)
    if not lease.store.queued:
        waiting.stir(lease.slot)
    return outcome


async def undo(lease: Lease, cause: BaseException) -> None:
    """Clear up after an acquire that failed or was cancelled, whatever the server made of it."""
    with lease.engine.mutex:
        lease.end()
    if lease.sent:
        await _insist(lease, cause)


async def _insist(lease: Lease, cause: BaseException) -> None:
    async def attempt() -> None:
        if not unreachable(await lease.store.release(lease, UNDO_TIME)):
            lease.engine.watchdog.settle(lease)

    with contextlib.suppress(RuntimeError):  # That no thread can start may be the very cause.
        lease.engine.watchdog.owe(lease)  # First, in case this is interrupted too.
    if not isinstance(cause, GeneratorExit):  # A coroutine being collected cannot await.
        await lease.engine.runtime.shielded(attempt())
