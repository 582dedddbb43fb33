"""The clients."""

import builtins
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, Unpack

import redis

from redlock_py.api import admin, embedded
from redlock_py.api.arguments import Duration, LockOptions
from redlock_py.api.client import BaseClient, BaseRedlock, BaseServerClient
from redlock_py.api.naming import Name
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
from redlock_py.runtime import forks
from redlock_py.runtime.threads import ThreadRuntime, drive
from redlock_py.sync.decorator import F, synchronize
from redlock_py.sync.election import Election
from redlock_py.sync.latch import Latch
from redlock_py.sync.limiter import Grant, RateLimiter
from redlock_py.sync.lock import Lock, TokenlessLock
from redlock_py.sync.once import Once
from redlock_py.transport.wires.thread import ThreadWire

Server = str | redis.Redis | redis.RedisCluster


def _disconnect(sessions: dict[None, Session]) -> None:
    """The client has been dropped. Only a full collection would free its sessions."""
    forks.notice()
    for session in sessions.values():
        drive(session.disconnect_if_idle())  # Not in a thread, as a fork may follow.


class SyncClient(BaseClient[Lock]):
    """What `Client` and `Redlock` share."""

    _library = redis
    _cancels = None
    _handle = Lock

    def start(self) -> None:
        """Check the server and register the scripts now, instead of at first use."""
        drive(self._session().start(self._defaults.ttl))

    def ping(self) -> float:
        """One round trip to each primary. Returns the seconds taken, or raises `Unavailable`."""
        return drive(admin.ping(self._session()))

    def close(self) -> None:
        """End waits, stop threads and close this client's own connections.

        Releases the holds of the caller and of owners that have ended. A hold whose owner is still
        running is marked lost and left to expire.
        """
        self._closed = True
        drive(self._session().close(current_owner(acting=False)))

    def synchronized(
        self, name: Name, *, fair: bool = False, **options: Unpack[LockOptions]
    ) -> Callable[[F], F]:
        """Run a function under the lock named from its arguments, as in `"order:{order.id}"`."""
        handle = self._decorator_handles(fair, options)
        return lambda function: synchronize(function, name, handle)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _reset(self) -> None:
        self._made: dict[None, Session] = {}
        weakref.finalize(self, _disconnect, self._made).atexit = False

    def _sessions(self) -> Iterable[Session]:
        forks.notice()
        return tuple(self._made.values())

    def _session(self, name: str | None = None) -> Session:
        forks.notice()
        # Made at first use: gunicorn applies gevent's patches only after it has forked.
        if not self._made:
            runtime = ThreadRuntime(ThreadWire)
            session = OwnersSession(runtime, self._deployment, Events(runtime, self._on_event))
            runtime.idle = lambda: session.idle
            session.closed = self._closed
            self._made.setdefault(None, session)
        return self._made[None]


class Client(SyncClient, BaseServerClient[Lock, TokenlessLock, Server]):
    """Locks on one Redis deployment: a server, a Sentinel service or a Cluster.

    `server` is a URL or a redis-py client, which is never changed or closed. Making a client does
    no I/O. `ttl` is how long a lock outlives a holder that has gone silent. `replicas` is how many
    must confirm a grant: by default all that are in step. A server that may evict keys is refused
    unless `allow_eviction` is true.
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
    ) -> Grant:
        """Spend permits of up to 16 limiters at one instant, or of none. `timeout=0` tries once."""
        return drive(spend_several(self, Grant, permits, timeout))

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

    def inspect(self, name: str) -> LockInfo | None:
        """Who holds the name and who waits, or `None` if nobody does."""
        return drive(admin.inspect(self._session(), name))

    def list(self, pattern: str = "*") -> builtins.list[LockInfo]:
        """Every name that is held or waited for and matches a shell-style pattern, sorted."""
        return drive(admin.list_locks(self._session(), pattern))

    def force_release(self, name: str, *, kind: Kind | None = None) -> bool:
        """End every hold of the name, and say whether there was one. Holders learn of the loss.

        With `kind`, it ends only what `list` shows as that kind, such as `"rate_limiter"`.
        """
        return drive(admin.force_release(self._session(), name, kind))


class Redlock(SyncClient, BaseRedlock[Lock, str | redis.Redis]):
    """Locks on a majority of independent servers.

    `max_ttl`, which must be the same for all clients, bounds every lease, and is how long a node
    that has restarted is distrusted.
    """
