"""What operators do: look at names, and force them free."""

from typing import cast

from redlock_py.api import arguments
from redlock_py.core.session import Session
from redlock_py.info import LockInfo
from redlock_py.stores.native.store import NativeStore


def _native(session: Session) -> NativeStore:
    return cast(NativeStore, session.stores["native"])


async def inspect(session: Session, name: str) -> LockInfo | None:
    arguments.text(name)
    return next(iter(await session.query(_native(session).inspect([name]), name)), None)


async def list_locks(session: Session, pattern: str) -> list[LockInfo]:
    arguments.text(pattern, "pattern")
    names = await session.query(_native(session).names(pattern))
    return await session.query(_native(session).inspect(names))


async def force_release(session: Session, name: str) -> bool:
    arguments.text(name)
    return await session.query(_native(session).force_release(name), name)
