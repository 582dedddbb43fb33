"""The clients."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable
from typing import Any, Self, Unpack

import redis

from redlock_py.core import admin, process
from redlock_py.core.arguments import LockOptions
from redlock_py.core.client import BaseClient, BaseRedlock, BaseServerClient, embedded_server
from redlock_py.core.engine import Engine
from redlock_py.core.naming import Name
from redlock_py.core.owner import current_owner
from redlock_py.info import LockInfo
from redlock_py.runtime import forks
from redlock_py.runtime.threads import ThreadRuntime, drive
from redlock_py.sync.decorator import F, synchronize
from redlock_py.sync.hold import Hold
from redlock_py.sync.lock import Lock


class SyncClient(BaseClient[Lock]):
    _library = redis
    _cancels = None
    _handle = Lock

    def start(self) -> None:
        """Check the server and register the scripts now, instead of at first use."""
        drive(self._engine.start())

    def close(self) -> None:
        """End waits, stop threads and close this client's own connections.

        Releases the holds of the caller and of owners that have ended. A hold whose owner is still
        running is marked lost and left to expire.
        """
        self._closed = True
        drive(self._engine.close(current_owner(acting=False)))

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
        self._made: dict[None, Engine] = {}

    def _engines(self) -> Iterable[Engine]:
        forks.notice()
        return tuple(self._made.values())

    @property
    def _engine(self) -> Engine:
        forks.notice()
        # Made at first use: gunicorn applies gevent's patches only after it has forked.
        if not self._made:
            runtime = ThreadRuntime()
            engine = Engine(runtime, self._deployment, Hold)
            runtime.idle = lambda: engine.closed or not (engine.claims or engine.watchdog.owed)
            engine.closed = self._closed
            process.engines.add(self._made.setdefault(None, engine))
        return self._made[None]


class Client(SyncClient, BaseServerClient[Lock]):
    """Locks on one Redis deployment: a server, a Sentinel service or a Cluster.

    `server` is a URL or a redis-py client, which is never changed or closed. Making a client does
    no I/O. `ttl` is how long a lock outlives a holder that has gone silent. `replicas` is how many
    must confirm a grant: by default all that are in step. A server that may evict keys is refused
    unless `allow_eviction` is true.
    """

    @classmethod
    def embedded(cls, **keywords: Any) -> Self:
        """A client of a private in-process server that runs the same Lua, for demos and tests."""
        return cls(embedded_server("FakeRedis"), **keywords)

    def inspect(self, name: str) -> LockInfo | None:
        """Who holds the name and who waits, or `None` if nobody does."""
        return drive(admin.inspect(self._engine, name))

    def list(self, pattern: str = "*") -> builtins.list[LockInfo]:
        """Every name that is held or waited for and matches a shell-style pattern, sorted."""
        return drive(admin.list_locks(self._engine, pattern))

    def force_release(self, name: str) -> bool:
        """End every hold of the name, and say whether there was one. Holders learn of the loss."""
        return drive(admin.force_release(self._engine, name))


class Redlock(SyncClient, BaseRedlock[Lock]):
    """Locks on a majority of independent servers.

    `max_ttl`, which must be the same for all clients, bounds every lease, and is how long a node
    that has restarted is distrusted.
    """
