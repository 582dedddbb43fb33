"""Refuses a sync wait that would block the very event loop which the holder needs to release."""

from __future__ import annotations

import asyncio
import contextlib
import copy
from typing import cast

from redlock_py.core import process
from redlock_py.core.engine import Engine
from redlock_py.core.lease import Lease
from redlock_py.errors import DeadlockError, LockError
from redlock_py.protocols.queue import QueueStore
from redlock_py.protocols.store import LOCK, PERMIT, READ
from redlock_py.runtime import PATIENCE
from redlock_py.runtime.loop import LoopRuntime


async def check_loop(claim: Lease, limit: int) -> None:
    """Raise `DeadlockError` if holds that cannot end during this wait are enough to keep it out."""
    loop = asyncio._get_running_loop()
    if loop is None or isinstance(claim.engine.runtime, LoopRuntime):
        return
    stuck = [
        lease
        for engine in _engines()
        for lease in engine.leases()
        if lease.key == claim.key and lease.id != claim.parent
        if not lease.lost and _needs(loop, lease)
    ]
    stuck = await _on_same_server(stuck, claim)
    if not stuck:
        return
    requests = [(claim.kind, claim.permits, limit)]
    if not _exclude(stuck, *requests[0]):  # It may be queued behind one that they do keep out.
        requests = await _waiters_ahead(claim)
    if any(_exclude(stuck, *each) for each in requests):
        raise DeadlockError(
            f"lock {claim.name!r} would wait for itself: this wait blocks the event loop that its "
            f"holder {stuck[0].owner.label} needs. Use redlock_py.asyncio, or asyncio.to_thread",
            name=claim.name,
        )


async def _waiters_ahead(claim: Lease) -> list[tuple[bytes, int, int]]:
    """The kind, permits and limit of each."""
    ahead: list[tuple[bytes, int, int]] = []
    with contextlib.suppress(LockError):  # The wait has its own way with an outage.
        for info in await cast(QueueStore, claim.store).inspect([claim.name]):
            for waiter in info.waiters:
                if f"{waiter.pid} {waiter.host} {waiter.owner}".encode() == claim.owner.who:
                    return ahead
                kind = {"read": READ, "permit": PERMIT}.get(waiter.mode, LOCK)
                ahead.append((kind, waiter.permits, waiter.limit or 1))
    return []


def _engines() -> list[Engine]:
    while True:
        with contextlib.suppress(RuntimeError):  # Another thread made one meanwhile.
            return list(process.engines)


def _needs(loop: asyncio.AbstractEventLoop, lease: Lease) -> bool:
    """Whether the lease can be released only on this loop's thread."""
    owner, runtime = lease.owner, lease.engine.runtime
    if isinstance(runtime, LoopRuntime):
        return runtime.loop is loop and (lease.kept or not owner.ended)
    releasers = owner.openers(lease)
    if not releasers:
        if lease.kept or owner.lent:  # A thread that was handed the `Hold` may release it.
            return False
        if not lease.options.renew:  # It may be meant to run out.
            return False
        releasers = [owner]
    return any(each.on_calling_thread and not each.finished for each in releasers)


def _exclude(holds: list[Lease], kind: bytes, permits: int, limit: int) -> bool:
    if kind not in (READ, PERMIT) or any(each.kind != kind for each in holds):
        return bool(holds)
    return kind == PERMIT and sum(each.permits for each in holds) + permits > limit


async def _on_same_server(holds: list[Lease], claim: Lease) -> list[Lease]:
    """Those that stand where the claim waits. Two URLs may lead to one server, or to two."""
    if quorum := claim.engine.quorum:
        return [each for each in holds if each.engine.quorum == quorum]
    holds = [each for each in holds if not each.engine.quorum]
    # A renewal that adds no time and has the lowest sequence number changes nothing.
    probes = [copy.copy(each) for each in holds]
    for probe in probes:
        probe.seq, probe.doubt = -1, False
    answers = (
        await claim.store.renew([(probe, 0.0) for probe in probes], PATIENCE) if probes else ()
    )
    return [each for each, stands in zip(holds, answers, strict=True) if stands is True]
