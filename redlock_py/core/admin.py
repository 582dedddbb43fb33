"""What operators do: look at names, and force them free."""

from __future__ import annotations

from typing import cast

from redlock_py.core import arguments
from redlock_py.core.engine import Engine
from redlock_py.info import LockInfo
from redlock_py.protocols.queue import QueueStore


def _native(engine: Engine) -> QueueStore:
    return cast(QueueStore, engine.stores["native"])


async def inspect(engine: Engine, name: str) -> LockInfo | None:
    arguments.text(name)
    return next(iter(await engine.ask(_native(engine).inspect([name]), name)), None)


async def list_locks(engine: Engine, pattern: str) -> list[LockInfo]:
    arguments.text(pattern, "pattern")
    names = await engine.ask(_native(engine).names(pattern))
    return await engine.ask(_native(engine).inspect(names))


async def force_release(engine: Engine, name: str) -> bool:
    arguments.text(name)
    return await engine.ask(_native(engine).force_release(name), name)
