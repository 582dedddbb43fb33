"""What a holder tells the server between renewals: a longer lease, or a new depth."""

from __future__ import annotations

from collections.abc import Sequence

from redlock_py.core.lease import Lease
from redlock_py.core.watchdog import record_renewal
from redlock_py.errors import LockError, NotOwner, public
from redlock_py.runtime import PATIENCE, clock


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
