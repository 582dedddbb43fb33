"""What operators do: look at the server and at names, and force names free."""

from dataclasses import replace
from typing import cast, get_args

from redlock_py.api import arguments
from redlock_py.core.session import Session, all_sessions
from redlock_py.info import HolderInfo, Kind, LockInfo
from redlock_py.stores.limiter.admin import clear
from redlock_py.stores.limiter.store import LimiterStore
from redlock_py.stores.native import admin
from redlock_py.stores.native.store import NativeStore


def _native(session: Session) -> NativeStore:
    return cast(NativeStore, session.store)


async def inspect(session: Session, name: str) -> LockInfo | None:
    return next(iter(await inspect_all(session, name)), None)


async def inspect_all(session: Session, name: str) -> list[LockInfo]:
    """A name may be in use as a lock, a rate limiter and a latch at once."""
    arguments.text(name)
    store = _native(session)
    found = await session.query(admin.inspect(store, admin.keys_of(store, name)), name)
    return _with_own_depths(session, found)


async def list_locks(session: Session, pattern: str) -> list[LockInfo]:
    arguments.text(pattern, "pattern")
    found = await session.query(admin.list_locks(_native(session), pattern))
    return _with_own_depths(session, found)


def _with_own_depths(session: Session, found: list[LockInfo]) -> list[LockInfo]:
    """A re-entry reaches the server a moment later, but this client knows of it already."""
    depths = {
        (claim.target.name, claim.lease.token): claim.lease.depth
        for each in all_sessions()
        if each.deployment is session.deployment
        for claim in each.held()
    }

    def exact(name: str, holder: HolderInfo) -> HolderInfo:
        return replace(holder, depth=depths.get((name, holder.token)) or holder.depth)

    return [
        replace(info, holders=tuple(exact(info.name, holder) for holder in info.holders))
        for info in found
    ]


async def force_release(session: Session, name: str, kind: Kind | None) -> bool:
    limiters, ended = session.store_for(LimiterStore), False
    key = limiters.key(arguments.text(name))
    if kind is not None and kind not in get_args(Kind):
        raise ValueError(f"kind must be one of {', '.join(get_args(Kind))}, not {kind!r}")
    if kind != "rate_limiter":
        ended = await session.query(admin.force_release(_native(session), name, kind), name)
    if kind in (None, "rate_limiter"):
        ended |= await session.query(clear(limiters, key), name, "rate limiter")
    return ended


async def ping(session: Session) -> float:
    store, clock = session.store, session.runtime.clock
    await session.query(store.start())
    began = clock()
    await session.query(store.ping())
    return clock() - began
