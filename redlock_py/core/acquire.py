"""Every acquire: re-enter, or ask and if need be wait. On any failure, leave nothing behind."""

from __future__ import annotations

from typing import TYPE_CHECKING

from redlock_py.core.blocking import check_loop
from redlock_py.core.lease import Lease
from redlock_py.core.owner import Owner
from redlock_py.core.reentry import drop_expired, reenter, relative
from redlock_py.core.release import give_back, undo
from redlock_py.core.wait import wait
from redlock_py.errors import DeadlockError, LockError, public
from redlock_py.protocols.store import PERMIT, READ, Busy
from redlock_py.runtime import PATIENCE, clock

if TYPE_CHECKING:
    from redlock_py.core.engine import Engine
    from redlock_py.core.target import Single


async def acquire(target: Single, engine: Engine, owner: Owner, timeout: float) -> Lease | Busy:
    """Take the name, or say what stood in the way."""
    if engine.closed:
        engine.check_open(target.name)
    store = engine.stores[target.format]
    slot = (store, store.key(target.encoded))
    kin = None
    if held := owner.leases.get(slot):
        await drop_expired(held)
        try:
            kin = relative(held, target) if (held := owner.leases.get(slot)) else None
        except DeadlockError:
            if timeout:
                raise
            return Busy(0, obstacle="held by this very owner")
    if kin is not None and target.kind == PERMIT:
        # Another holder's nested request may be ahead in the queue, and need our outer permit.
        if timeout and not isinstance(tried := await acquire(target, engine, owner, 0), Busy):
            return tried
    elif kin is not None and (kin.kind == READ) == (target.kind == READ):
        return kin if await reenter(kin) else await acquire(target, engine, owner, timeout)

    lease = Lease(engine, slot, target, owner)
    try:
        engine.claims[lease.id] = lease  # Before it asks, as an offer can beat the reply.
        if kin is not None and target.kind == PERMIT:
            # Queue in the outer permit's place, as later arrivals may be waiting for that one.
            lease.ticket = kin.ticket or kin.token
        elif kin is not None:
            lease.parent = kin.id
        sent = clock()
        answer = await store.acquire(lease, timeout > 0, True, PATIENCE)
        if type(answer) is int and lease.begin(answer, sent):
            busy = None
        else:
            if timeout:
                await check_loop(lease, target.limit)
            busy = await wait(lease, answer, sent, timeout)
        if busy is None:
            for sibling in owner.waiters[:]:
                sibling.wake()
            return lease
    except BaseException as error:
        await undo(lease, error)
        if isinstance(error, LockError) and error.name is None:
            raise public(error, target.name) from None
        raise

    del engine.claims[lease.id]
    if not timeout and not lease.doubt:
        return busy
    ended_early = clock() < sent + timeout  # A concurrent call of the same owner got the name.
    parting = await give_back(lease)
    if ended_early:
        return await acquire(target, engine, owner, max(sent + timeout - clock(), 0))
    if isinstance(parting, LockError):
        raise public(parting, target.name)
    return parting if isinstance(parting, Busy) else busy
