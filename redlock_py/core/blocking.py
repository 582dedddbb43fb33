"""Refuses a sync wait that would block the very event loop which the holder needs to release."""

from __future__ import annotations

import asyncio
import contextlib
import copy

from redlock_py.core import process
from redlock_py.core.engine import Engine
from redlock_py.core.lease import Lease
from redlock_py.errors import DeadlockError
from redlock_py.protocols.store import PERMIT, READ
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
    if not _exclude(stuck, claim, limit):
        return
    if _exclude(stuck := await _on_same_server(stuck, claim), claim, limit):
        raise DeadlockError(
            f"lock {claim.name!r} would wait for itself: this wait blocks the event loop that its "
            f"holder {stuck[0].owner.label} needs. Use redlock_py.asyncio, or asyncio.to_thread",
            name=claim.name,
        )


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
        if lease.kind == PERMIT and not lease.options.renew:  # It may be meant to run out.
            return False
        releasers = [owner]
    return any(each.on_calling_thread and not each.finished for each in releasers)


def _exclude(holds: list[Lease], claim: Lease, limit: int) -> bool:
    if claim.kind not in (READ, PERMIT) or any(each.kind != claim.kind for each in holds):
        return bool(holds)
    return claim.kind == PERMIT and sum(each.permits for each in holds) + claim.permits > limit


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
