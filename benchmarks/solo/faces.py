"""The operations whose round trips are counted, written once for each face of the library."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

import redis
import redis.asyncio

import redlock_py
import redlock_py.asyncio

TIMEOUT = 10
Pause = Callable[[], object]


def _twenty(name: str) -> list[str]:
    return [f"{name}:{number}" for number in range(20)]


class SyncFace(contextlib.ExitStack):
    """`run(operation, name)` calls the method of that name."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._client = self.enter_context(redlock_py.Client(url))
        self._data = self.enter_context(redis.Redis.from_url(url))

    def run(self, operation: str, *arguments: object) -> Any:
        return getattr(self, operation)(*arguments)

    def _lock(self, name: str) -> redlock_py.Lock:
        return self._client.lock(name, timeout=TIMEOUT)

    def plain(self, name: str) -> None:
        with self._lock(name):
            pass

    def nested(self, name: str) -> None:
        with self._lock(name), self._lock(name), self._lock(name):
            pass

    def fenced(self, name: str) -> None:
        with self._lock(name) as hold:
            value = int(self._data.get("value") or 0)
            pipeline = hold.pipeline()
            pipeline.set("value", value + 1)
            pipeline.execute()

    def multi(self, name: str) -> None:
        with self._client.multi_lock(*_twenty(name), timeout=TIMEOUT):
            pass

    def hold(self, name: str, pause: Pause) -> float:
        """Hold the lock while `pause` runs, and return when the release was called."""
        with self._lock(name):
            pause()
            return time.monotonic()

    def enter(self, name: str) -> float:
        """When it got inside."""
        with self._lock(name):
            return time.monotonic()


class AsyncFace(contextlib.ExitStack):
    """As `SyncFace`. Its event loop runs only during `run`."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._runner = self.enter_context(asyncio.Runner())
        self._client = redlock_py.asyncio.Client(url)
        self._data = redis.asyncio.Redis.from_url(url)
        self.callback(self.run, "_close")

    def run(self, operation: str, *arguments: object) -> Any:
        return self._runner.run(getattr(self, operation)(*arguments))

    async def _close(self) -> None:
        await self._client.close()
        await self._data.aclose()

    def _lock(self, name: str) -> redlock_py.asyncio.Lock:
        return self._client.lock(name, timeout=TIMEOUT)

    async def plain(self, name: str) -> None:
        async with self._lock(name):
            pass

    async def nested(self, name: str) -> None:
        async with self._lock(name), self._lock(name), self._lock(name):
            pass

    async def fenced(self, name: str) -> None:
        async with self._lock(name) as hold:
            value = int(await self._data.get("value") or 0)
            pipeline = hold.pipeline()
            pipeline.set("value", value + 1)
            await pipeline.execute()

    async def multi(self, name: str) -> None:
        async with self._client.multi_lock(*_twenty(name), timeout=TIMEOUT):
            pass

    async def hold(self, name: str, pause: Pause) -> float:
        async with self._lock(name):
            await asyncio.to_thread(pause)
            return time.monotonic()

    async def enter(self, name: str) -> float:
        async with self._lock(name):
            return time.monotonic()


Face = SyncFace | AsyncFace
FACES: dict[str, type[Face]] = {"sync": SyncFace, "asyncio": AsyncFace}
