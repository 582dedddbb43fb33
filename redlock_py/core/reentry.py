"""What an acquire means when its owner already holds the name."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from redlock_py.core.extend import record_depths
from redlock_py.core.lease import Lease
from redlock_py.core.owner import current_owner
from redlock_py.core.release import give_back, release_all
from redlock_py.errors import DeadlockError, LockError
from redlock_py.protocols.store import PERMIT, READ
from redlock_py.runtime import clock

if TYPE_CHECKING:
    from redlock_py.core.target import Single


async def drop_expired(held: Sequence[Lease]) -> None:
    """Let the owner start afresh after fixed leases that ran out, outside any `with`.

    Whoever has the `Hold` of one still gets `LockLost` from releasing it.
    """
    for lease in held:
        ran_out = not lease.options.renew and clock() >= lease.deadline and lease.lost
        if ran_out and lease.depth and not lease.owner.openers(lease):
            with lease.engine.mutex:
                lease.detach()
            await give_back(lease)  # The server keeps it a little longer than we trust it.


def relative(held: Sequence[Lease], target: Single) -> Lease | None:
    """The lease to re-enter, the write lease that admits a reader, or a permit's enclosing one."""
    with held[0].engine.mutex:
        for lease in held:
            if not lease.depth:  # An interrupt landed in the middle of its release.
                lease.end()
    if not (held := [lease for lease in held if lease.depth]):
        return None
    if (held[0].kind == PERMIT) != (target.kind == PERMIT):
        raise _deadlock(target, "this owner is using the name both as a semaphore and as a lock")
    if target.kind == PERMIT:
        return _enclosing_permit(held, target)
    for lease in held:
        if lease.lost:
            raise lease.error()
    if target.format == "simple":
        raise _deadlock(target, "this owner holds it already, and a simple_lock is not reentrant")
    if alike := newest(held, target.kind):
        return alike
    if target.kind != READ:
        why = "this owner holds it for reading: release that first, or start with .write"
        raise _deadlock(target, why)
    return held[-1]


def _enclosing_permit(held: Sequence[Lease], target: Single) -> Lease | None:
    """The permit of the outermost `with` that waits for this call."""
    owner = held[0].owner
    callers = (owner, current_owner(acting=False))
    in_blocks = {lease for lease, opener in owner.blocks.copy().values() if opener in callers}
    # Any other permit whose `Hold` somebody has may be a worker's, to return or to lose.
    own = [lease for lease in held if lease in in_blocks or not lease.kept]
    for lease in own:
        if lease.lost:
            raise lease.error()
    lasting = (lease for lease in own if lease in in_blocks or lease.options.renew)
    wanted = sum(lease.permits for lease in lasting) + target.permits
    if wanted > target.limit:
        raise _deadlock(target, f"this owner would have {wanted} of {target.limit} permits")
    return next((lease for lease in held if lease in in_blocks), None)


def _deadlock(target: Single, why: str) -> DeadlockError:
    return DeadlockError(f"lock {target.name!r} would wait for itself: {why}", name=target.name)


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
