"""Refuses a wait for a hold of this process that cannot end while the wait goes on."""

import asyncio
import contextlib
from collections.abc import Callable
from contextvars import ContextVar
from typing import cast

from redlock_py.core.session import Session, all_sessions
from redlock_py.core.state import Claim, Owner
from redlock_py.core.target import Target
from redlock_py.errors import DeadlockError, LockError
from redlock_py.owners.identity import current_owner
from redlock_py.runtime import running_loop
from redlock_py.runtime.loop import LoopRuntime
from redlock_py.stores.base import LOCK, PERMIT, READ, Store
from redlock_py.stores.native.admin import inspect
from redlock_py.stores.native.store import NativeStore
from redlock_py.stores.primary import PrimaryStore

Terms = tuple[bytes, int, int]  # A waiter's kind, permits and limit.

working_for: ContextVar[tuple[Claim, ...]] = ContextVar("redlock_py.working_for", default=())
"""In `hold.to_thread`, the claims that cannot be released until the thread has ended."""


async def check_lent(session: Session, target: Target, owner: Owner, parent: bytes) -> None:
    """Raise `DeadlockError` if the caller works for another client's hold that is in its way."""
    lent = [*working_for.get()]
    if owner.lent and current_owner(acting=False).acting_as is owner:
        lent += owner.all_held()
    if not lent:
        return
    stuck = await _in_the_way(
        session, target, owner, parent, lambda other, held: other is not session and held in lent
    )
    if stuck:
        raise DeadlockError(
            f"lock {target.name!r} would wait for itself: the caller works for "
            f"{stuck[0].owner.label}, which holds it on another client, and clients share no "
            "holds. Use the hold that you have, and do not lock again",
            name=target.name,
        )


async def check_loop(session: Session, target: Target, owner: Owner, parent: bytes) -> None:
    """The same if a sync wait would block the very event loop that its holder needs to release."""
    if (loop := running_loop()) is None:
        return
    if stuck := await _in_the_way(
        session, target, owner, parent, lambda other, held: _needs(loop, other, held)
    ):
        raise DeadlockError(
            f"lock {target.name!r} would wait for itself: this wait blocks the event loop "
            f"that its holder {stuck[0].owner.label} needs. Use redlock_py.asyncio, or "
            "asyncio.to_thread",
            name=target.name,
        )


async def _in_the_way(
    session: Session,
    target: Target,
    owner: Owner,
    parent: bytes,
    cannot_end: Callable[[Session, Claim], bool],
) -> list[Claim]:
    """The holds that cannot end during this wait, if they are enough to keep it out."""
    store, key = session.resource(target)
    stuck = [
        held
        for other in all_sessions()
        for held in other.held()
        if held.entry.key == key and held.entry.id != parent
        if not other.losses.error(held) and cannot_end(other, held)
        if other.deployment.quorum == session.deployment.quorum
        # Two URLs may lead to one server, or to two.
        if not isinstance(store, PrimaryStore) or await store.has_hold(held)
    ]
    blocked = stuck and (
        _exclude(stuck, (target.kind, target.permits, target.limit))
        or any(_exclude(stuck, each) for each in await _waiters_ahead(store, key, owner))
    )
    return stuck if blocked else []


def _needs(loop: asyncio.AbstractEventLoop, session: Session, held: Claim) -> bool:
    """Whether a hold can be released only on this loop's thread."""
    owner = held.owner
    if isinstance(session.runtime, LoopRuntime):
        return session.runtime.loop is loop and (held.has_hold or not owner.ended)
    releasers = held.openers
    if not releasers:
        # A thread that was handed the `Hold` may release it, and a fixed lease may be left to end.
        if held.has_hold or owner.lent or not held.target.options.renew:
            return False
        releasers = [owner]
    return any(each.on_calling_thread and not each.finished for each in releasers)


def _exclude(holds: list[Claim], terms: Terms) -> bool:
    kind, permits, limit = terms
    if kind not in (READ, PERMIT) or any(each.target.kind != kind for each in holds):
        return True
    return kind == PERMIT and sum(each.target.permits for each in holds) + permits > limit


async def _waiters_ahead(store: Store, key: bytes, owner: Owner) -> list[Terms]:
    ahead: list[Terms] = []
    with contextlib.suppress(LockError):  # The wait has its own way with an outage.
        for info in await inspect(cast(NativeStore, store), [key]):
            for waiter in info.waiters:
                if f"{waiter.pid} {waiter.host} {waiter.owner}".encode() == owner.who:
                    return ahead
                kind = {"read": READ, "permit": PERMIT}.get(waiter.mode, LOCK)
                ahead.append((kind, waiter.permits, waiter.limit or 1))
    return []
