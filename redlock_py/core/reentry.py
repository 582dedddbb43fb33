"""What an acquire means when its owner already holds the name."""

from collections.abc import Sequence

from redlock_py.core.losses import Losses
from redlock_py.core.owner import current_owner
from redlock_py.core.state import Claim
from redlock_py.core.target import Target
from redlock_py.errors import DeadlockError
from redlock_py.stores.base import LEADER, ONCE, PERMIT, READ


def outer_claim(held: Sequence[Claim], target: Target, losses: Losses) -> Claim | None:
    """The claim to re-enter, the write hold that admits a reader, or a permit's enclosing one.

    Raises `DeadlockError` if the owner would wait for itself, and `LockLost` after a loss.
    """
    if target.kind in (ONCE, LEADER):
        raise _deadlock(target, "this owner holds it already")
    if target.extras.adopts:
        return _adopted(held, target, losses)
    if (held[0].target.kind == PERMIT) != (target.kind == PERMIT):
        raise _deadlock(target, "this owner is using the name both as a semaphore and as a lock")
    if target.kind == PERMIT:
        return _enclosing_permit(held, target, losses)
    for claim in held:
        losses.check(claim)
    if target.store == "simple":
        raise _deadlock(target, "this owner holds it already, and a simple_lock is not reentrant")
    if alike := held[0].owner.newest(held[0].resource, target.kind):
        return alike
    if target.kind != READ and held[-1].target.kind == READ:
        why = "this owner holds it for reading: release that first, or start with .write"
        raise _deadlock(target, why)
    return held[-1]


def reenters(target: Target) -> bool:
    """Whether any hold that its owner gets of the name would serve this acquire too."""
    return target.kind not in (PERMIT, ONCE, LEADER) and not target.extras.adopts


def _adopted(held: Sequence[Claim], target: Target, losses: Losses) -> Claim | None:
    """The hold that the owner has from this very transfer. A permit is never re-entered."""
    for claim in held:
        if claim.target.extras.adopts == target.extras.adopts and target.kind != PERMIT:
            losses.check(claim)
            return claim
    return None


def _enclosing_permit(held: Sequence[Claim], target: Target, losses: Losses) -> Claim | None:
    """The permit of the outermost `with` that waits for this call."""
    owner = held[0].owner
    callers = (owner, current_owner(acting=False))
    in_blocks = [claim for claim in held if any(each in callers for each in owner.openers(claim))]
    # Any other permit whose `Hold` somebody has may be a worker's, to return or to lose.
    own = [claim for claim in held if claim in in_blocks or not claim.has_hold]
    for claim in own:
        losses.check(claim)
    lasting = (claim for claim in own if claim in in_blocks or claim.target.options.renew)
    wanted = sum(claim.target.permits for claim in lasting) + target.permits
    if wanted > target.limit:
        raise _deadlock(target, f"this owner would have {wanted} of {target.limit} permits")
    return in_blocks[0] if in_blocks else None


def _deadlock(target: Target, why: str) -> DeadlockError:
    return DeadlockError(f"lock {target.name!r} would wait for itself: {why}", name=target.name)
