"""Giving leases back, and the other requests that a holder makes."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from redlock_py.core.lease import FORGOTTEN, Lease
from redlock_py.core.watchdog import record_renewal, unreachable
from redlock_py.errors import LockError, NotOwner, public
from redlock_py.protocols.store import Busy, Ended
from redlock_py.runtime import clock
from redlock_py.transport.request import PATIENCE

if TYPE_CHECKING:
    from redlock_py.core.engine import Engine

UNDO_TIME = 0.25


def not_owner(name: str) -> NotOwner:
    return NotOwner(f"lock {name!r} cannot be released: this owner does not hold it", name=name)


async def release(leases: Sequence[Lease]) -> None:
    """Undo one acquire of each lease. They are all of one store."""
    engine = leases[0].engine
    ending, staying, unheld = [], [], None
    with engine.mutex:
        for lease in leases:
            lease.lost  # noqa: B018  A lease that has run out is marked so before it ends.
            if lease.depth == 1:
                lease.end()
                ending.append(lease)
            elif lease.depth:
                lease.depth -= 1
                staying.append(lease)
            else:
                unheld = lease

    if ending and not engine.closed:
        for lease, outcome in zip(ending, await give_back(engine, ending), strict=True):
            if outcome is not Ended.RELEASED:
                _judge(lease, outcome)
    if staying:
        await record_depths(staying)
    for lease in leases:
        if lease.reason is not None and lease is not unheld:
            raise lease.error()
    if unheld is not None:
        raise not_owner(unheld.name)


def _judge(lease: Lease, outcome: Ended | Busy | LockError) -> None:
    # The work was done within the lease. It is no loss if that ran out with the release en route.
    if not unreachable(outcome) and not (outcome is Ended.ABSENT and clock() >= lease.deadline):
        lease.lose(str(outcome) if isinstance(outcome, LockError) else FORGOTTEN, logging.INFO)


async def give_back(
    engine: Engine, leases: Sequence[Lease], timeout: float = PATIENCE
) -> Sequence[Ended | Busy | LockError]:
    """Tell the server that leases have ended. If it cannot be told now, the watchdog will."""
    store = leases[0].store
    try:
        outcomes = await store.release(leases, timeout)
    except BaseException as error:
        await _insist(engine, leases, error)
        raise
    _record(engine, leases, outcomes)
    return outcomes


async def undo(lease: Lease, cause: BaseException) -> None:
    """Clear up after an acquire that failed or was cancelled, whatever the server made of it."""
    lease.end()
    if lease.sent:
        await _insist(lease.engine, [lease], cause)


async def _insist(engine: Engine, leases: Sequence[Lease], cause: BaseException) -> None:
    async def attempt() -> None:
        _record(engine, leases, await leases[0].store.release(leases, UNDO_TIME))

    for lease in leases:  # First, in case this is interrupted too.
        engine.watchdog.owe(lease)
    if not isinstance(cause, GeneratorExit):  # A coroutine being collected cannot await.
        await engine.runtime.shielded(attempt())


def _record(engine: Engine, leases: Sequence[Lease], outcomes: Sequence[object]) -> None:
    for lease, outcome in zip(leases, outcomes, strict=True):
        if outcome is not Ended.RELEASED and unreachable(outcome):
            engine.watchdog.owe(lease)
        elif lease.owed_until:
            engine.watchdog.settle(lease)
        if not lease.store.queued:
            engine.waiting.stir(lease.store, lease.key)


async def record_depths(leases: Sequence[Lease]) -> None:
    """If this does not get through, the next renewal carries the depth."""
    await _lengthen([(lease, 0.0) for lease in leases])


async def extend(leases: Sequence[Lease], ttl: float | None) -> None:
    for lease in leases:
        if lease.lost:
            raise lease.error()
        if not lease.depth:
            raise NotOwner(f"lock {lease.name!r} was released already", name=lease.name)
    outcomes = await _lengthen([(lease, ttl or lease.ttl) for lease in leases])
    for lease in leases:
        if lease.lost:
            raise lease.error()
    for lease, outcome in zip(leases, outcomes, strict=True):
        if isinstance(outcome, LockError):
            raise public(outcome, lease.name)


async def _lengthen(wishes: Sequence[tuple[Lease, float]]) -> Sequence[bool | LockError]:
    wishes = [wish for wish in wishes if wish[0].reason is None]
    if not wishes:
        return []
    sent = clock()
    outcomes = await wishes[0][0].store.renew(wishes, PATIENCE)
    for (lease, ttl), outcome in zip(wishes, outcomes, strict=True):
        record_renewal(lease, outcome, sent, ttl)
    return outcomes
