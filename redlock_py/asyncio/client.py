"""The clients."""

from __future__ import annotations

import asyncio
import builtins
import weakref
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from typing import Any, Self, Unpack

import redis.asyncio

from redlock_py.api import admin, embedded
from redlock_py.api.arguments import Duration, LockOptions
from redlock_py.api.client import BaseClient, BaseRedlock, BaseServerClient
from redlock_py.api.naming import Name, is_async
from redlock_py.asyncio.decorator import F, synchronize
from redlock_py.asyncio.election import Election
from redlock_py.asyncio.hold import at_home
from redlock_py.asyncio.latch import Latch
from redlock_py.asyncio.limiter import Grant, RateLimiter
from redlock_py.asyncio.lock import Lock, TokenlessLock
from redlock_py.asyncio.once import Once
from redlock_py.core.events import Events
from redlock_py.core.session import Session
from redlock_py.info import Item, Kind, LockInfo
from redlock_py.owners.identity import current_owner
from redlock_py.owners.session import OwnersSession
from redlock_py.recipes.latch import DEFAULT_LATCH_TTL
from redlock_py.recipes.limiter import spend_several
from redlock_py.recipes.once import OnceOptions, Rules
from redlock_py.recipes.pool import pool
from redlock_py.recipes.transfer import adoption
from redlock_py.runtime import Coro, forks
from redlock_py.runtime.loop import LoopRuntime
from redlock_py.runtime.threads import drive, helper_threads
from redlock_py.transport.wires.loop import LoopWire

Server = str | redis.asyncio.Redis | redis.asyncio.RedisCluster
Loop = asyncio.AbstractEventLoop


class LoopSession(OwnersSession):
    """A session that closes when its loop ends."""

    def close_with_loop(self, registry: dict[Loop, LoopSession]) -> None:
        # asyncio.run closes async generators last of all, when every task has unwound.
        self._until_loop_ends = self._wait_for_end(registry)
        drive(self._until_loop_ends.asend(None))

    async def _wait_for_end(self, registry: dict[Loop, LoopSession]) -> AsyncGenerator[None, None]:
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            registry.pop(loop, None)
            forks.notice()
            if not self.runtime.inherited:  # A forked child must not release for its parent.
                await self.close(None)


def _disconnect(sessions: dict[Loop, LoopSession]) -> None:
    """The client has been dropped. Only a full collection would free its sessions."""
    for session in list(sessions.values()):
        session.disconnect_when_idle()


class AsyncClient(BaseClient[Lock]):
    """What `Client` and `Redlock` share."""

    _library = redis.asyncio
    _cancels = True
    _handle = Lock

    async def start(self) -> None:
        """Check the server and register the scripts now, instead of at first use."""
        await self._session().start(self._defaults.ttl)

    async def ping(self) -> float:
        """One round trip to each primary. Returns the seconds taken, or raises `Unavailable`."""
        return await admin.ping(self._session())

    def close(self) -> Coro[None]:
        """End waits, stop tasks and close this client's own connections.

        Releases the holds of the caller and of owners that have ended. A hold whose owner is still
        running is marked lost and left to expire.
        """
        closer = current_owner(acting=False)

        async def close() -> None:
            forks.notice()
            self._closed = True
            for loop, session in list(self._by_loop.items()):
                if loop.is_running():
                    await at_home(session, session.close(closer))
                else:
                    session.stop_claims(closer)

        return close()

    def synchronized(
        self, name: Name, *, fair: bool = False, **options: Unpack[LockOptions]
    ) -> Callable[[F], F]:
        """Run an `async def` under the lock named from its arguments, as in `"order:{id}"`."""
        handle = self._decorator_handles(fair, options)
        return lambda function: synchronize(function, name, handle)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def _reset(self) -> None:
        self._by_loop: dict[Loop, LoopSession] = {}
        self._thread_events = Events(helper_threads(), self._on_event)
        weakref.finalize(self, _disconnect, self._by_loop).atexit = False

    def _sessions(self) -> Iterable[Session]:
        forks.notice()
        return tuple(self._by_loop.values())

    def _runtime(self, loop: Loop) -> LoopRuntime:
        return LoopRuntime(loop, LoopWire)

    def _events_on(self, runtime: LoopRuntime) -> Events:
        """A plain listener gets a thread, as on a loop a slow one would delay renewals."""
        if self._on_event is not None and is_async(self._on_event):
            return Events(runtime, self._on_event)
        return self._thread_events

    def _session(self, name: str | None = None) -> Session:
        forks.notice()
        self._check_open(name)
        loop = asyncio.get_running_loop()
        session = self._by_loop.get(loop)
        if session is None:
            for ended in filter(lambda each: each.is_closed(), list(self._by_loop)):
                self._by_loop.pop(ended, None)
            runtime = self._runtime(loop)
            session = LoopSession(runtime, self._deployment, self._events_on(runtime))
            self._by_loop[loop] = session
            session.close_with_loop(self._by_loop)
        return session


class Client(AsyncClient, BaseServerClient[Lock, TokenlessLock, Server]):
    """Locks on one Redis deployment. Takes what `redlock_py.Client` takes, with `redis.asyncio`
    clients.

    It may be used from one event loop after another, or from several at once. Holds end with the
    loop that took them.
    """

    @classmethod
    def embedded(cls, **keywords: Any) -> Self:
        """A client of a private in-process server that runs the same Lua, for demos and tests."""
        return cls(embedded.client(cls._library), **keywords)

    def once(
        self,
        name: Name,
        within: Duration,
        *,
        retry_failed: bool = False,
        wait: Duration | None = None,
        **options: Unpack[OnceOptions],
    ) -> Once:
        """A block or decorator that only the first caller runs, until `within` after it began.

        That stays so if the run fails, unless `retry_failed` is true. With `wait`, a caller waits
        so long for a run that is under way to end, and raises `LockTimeout` if it has not.
        """
        return Once(self, name, Rules.of(self, within, retry_failed, wait, options))

    def rate_limiter(
        self,
        name: str,
        limit: int,
        per: Duration,
        *,
        permits: int = 1,
        timeout: Duration | None = None,
    ) -> RateLimiter:
        """At most `limit` permits in any window of `per`. A call spends `permits` by default."""
        return RateLimiter(self, name, limit, per, permits, timeout)

    def spend(
        self, permits: Mapping[RateLimiter, int], *, timeout: Duration | None = None
    ) -> Coro[Grant]:
        """Spend permits of up to 16 limiters at one instant, or of none. `timeout=0` tries once."""
        return spend_several(self, Grant, permits, timeout)

    def pool(self, name: str, items: Iterable[Item], **options: Unpack[LockOptions]) -> Lock:
        """A semaphore that says which one you got: each acquire takes another of up to 1,024 items,
        and has it as `hold.item`. No two holders have the same, even if their lists differ."""
        return Lock(self, pool(name, items, self._options(options)))

    def adopt(self, transfer: str, **options: Unpack[LockOptions]) -> Lock:
        """A lock whose acquire takes over the hold that `hold.detach()` gave this string for.

        That works once, leaves no gap and gives a greater token. Else it raises `LockLost`.
        """
        return Lock(self, adoption(transfer, self._options(options)))

    def election(self, name: str, value: str = "", *, ttl: Duration | None = None) -> Election:
        """One leader at a time. Others see its `value`, such as the address to reach it at."""
        return Election(self, name, value, ttl)

    def latch(self, name: str, count: int, *, ttl: Duration = DEFAULT_LATCH_TTL) -> Latch:
        """Opens after `count` count-downs. The server keeps it for `ttl` after its last use."""
        return Latch(self, name, count, ttl)

    async def inspect(self, name: str) -> LockInfo | None:
        """Who holds the name and who waits, or `None` if nobody does."""
        return await admin.inspect(self._session(name), name)

    async def list(self, pattern: str = "*") -> builtins.list[LockInfo]:
        """Every name that is held or waited for and matches a shell-style pattern, sorted."""
        return await admin.list_locks(self._session(), pattern)

    async def force_release(self, name: str, *, kind: Kind | None = None) -> bool:
        """End every hold of the name, and say whether there was one. Holders learn of the loss.

        With `kind`, it ends only what `list` shows as that kind, such as `"rate_limiter"`.
        """
        return await admin.force_release(self._session(name), name, kind)


class Redlock(AsyncClient, BaseRedlock[Lock, str | redis.asyncio.Redis]):
    """Locks on a majority of independent servers. Takes what `redlock_py.Redlock` takes."""
