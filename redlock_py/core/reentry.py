"""What an acquire means when its owner already holds the name."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from redlock_py.core.extend import record_depths
from redlock_py.core.lease import Lease
from redlock_py.core.release import release_all
from redlock_py.errors import DeadlockError, LockError
from redlock_py.protocols.store import PERMIT, READ

if TYPE_CHECKING:
    from redlock_py.core.target import Single


def relative(held: Sequence[Lease], target: Single) -> Lease | None:
    """The lease to re-enter, or the write lease that admits a reader. `None` for a new permit."""

    def deadlock(why: str) -> DeadlockError:
        return DeadlockError(f"lock {target.name!r} would wait for itself: {why}", name=target.name)

    with held[0].engine.mutex:
        for lease in held:
            if not lease.depth:  # An interrupt landed in the middle of its release.
                lease.end()
    if not (held := [lease for lease in held if lease.depth]):
        return None
    if (held[0].kind == PERMIT) != (target.kind == PERMIT):
        raise deadlock("this owner is using the name both as a semaphore and as a lock")
    for lease in held:
        if lease.lost:
            raise lease.error()
    if target.kind == PERMIT:
        wanted = sum(lease.permits for lease in held) + target.permits
        if wanted > target.limit:
            raise deadlock(f"this owner would have {wanted} of {target.limit} permits")
        return None
    if target.format == "simple":
        raise deadlock("this owner holds it already, and a simple_lock is not reentrant")
    if alike := newest(held, target.kind):
        return alike
    if target.kind != READ:
        raise deadlock("this owner holds it for reading: release that first, or start with .write")
    return held[-1]


def newest(held: Sequence[Lease], kind: bytes) -> Lease | None:
    """The latest lease that a handle of this kind stands for. The exclusive kinds are as one."""
    for lease in reversed(held):
        if lease.depth and (lease.kind == kind or {lease.kind, kind}.isdisjoint((READ, PERMIT))):
            return lease
    return None


async def reenter(lease: Lease) -> bool:
    """The lease is what grants it, so re-entry works even while the server is unreachable.

    False if another thread has just released it.
    """
    with lease.engine.mutex:
        if not lease.depth:
            return False
        lease.depth += 1
    try:
        await record_depths([lease])
        if lease.lost:
            raise lease.error()
    except BaseException as error:
        await roll_back([lease], error)
        raise
    return True


async def roll_back(leases: Sequence[Lease], cause: BaseException | None = None) -> None:
    """Undo one acquire of each lease, for a call that is not going to succeed."""

    async def quietly() -> None:
        with contextlib.suppress(LockError):
            await release_all(leases)

    if leases and not isinstance(cause, GeneratorExit):
        await leases[0].engine.runtime.shielded(quietly())
