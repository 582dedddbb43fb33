"""The part of the clients that both faces share: their settings, and making handles."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Generic, Literal, TypeVar, Unpack, cast

import redis

from redlock_py.api import arguments, embedded, process
from redlock_py.api.arguments import Duration, LockOptions
from redlock_py.api.multi import Multi
from redlock_py.api.naming import is_async
from redlock_py.api.pickling import Origin
from redlock_py.core.events import Listener
from redlock_py.core.session import Session
from redlock_py.core.target import LONGEST_LEASE, Options, Target
from redlock_py.core.where import caller
from redlock_py.errors import ClientClosed, public
from redlock_py.stores.base import FAIR, LOCK, PERMIT, READ, WRITE
from redlock_py.stores.deployments import Deployment, one_deployment, quorum_of
from redlock_py.stores.foreign import ForeignStore, RedissonStore, SimpleStore
from redlock_py.transport.settings import settings_for

L = TypeVar("L")
F = TypeVar("F")  # A face's lock in another library's format.
S = TypeVar("S")  # What it takes for a server.

DEFAULT_TTL = 30.0


@dataclass(frozen=True)
class ReadWriteLock(Generic[L]):
    """Many may hold `read` at once, or one may hold `write`."""

    read: L
    write: L


class BaseClient(ABC, Generic[L]):
    """What every client has. `L` is its face's `Lock`."""

    _library: ModuleType  # `redis` or `redis.asyncio`.
    _cancels: bool | None  # The default of cancel_on_loss.
    _handle: Callable[[Any, Target | Multi], L]
    _origin: Origin

    def _set_up(self, deployment: Deployment, ttl: float, max_ttl: float, on_event: Any) -> None:
        if not (on_event is None or callable(on_event)):
            raise TypeError(f"on_event must be callable, not {on_event!r}")
        if self._library is redis and on_event is not None and is_async(on_event):
            raise TypeError("on_event is an async def, which needs redlock_py.asyncio.Client")
        self._on_event: Listener | None = on_event
        self._deployment = deployment
        self._defaults = Options(ttl, max_ttl, cancel_on_loss=self._cancels)
        self._closed = False
        self._reset()
        process.clients.add(self)

    def lock(self, name: str, **options: Unpack[LockOptions]) -> L:
        """A reentrant mutex. Order is not promised, but no waiter starves.

        `timeout` is how long `with` waits for it, by default for ever. `ttl` is how long it
        outlives a holder that has died. That does not limit the work, as the lease is renewed.
        Both are in seconds, or a `timedelta`. Every other kind of lock takes them too.
        """
        return self._lock(name, LOCK, self._options(options))

    @abstractmethod
    def _reset(self) -> None:
        """Start with nothing held and nothing open: when made, and again in a forked child."""

    @abstractmethod
    def _session(self, name: str | None = None) -> Session: ...

    @abstractmethod
    def _sessions(self) -> Iterable[Session]: ...

    def _options(self, given: LockOptions) -> Options:
        return arguments.options(self._defaults, given) if given else self._defaults

    def _lock(
        self, name: str, kind: bytes, options: Options, store: type[ForeignStore] | None = None
    ) -> L:
        arguments.text(name)
        return self._handle(self, Target(name, kind, options, store))

    def _check_open(self, name: str | None = None) -> None:
        if self._closed:
            raise public(ClientClosed("the client is closed"), name)

    def _decorator_handles(self, fair: bool, given: LockOptions) -> Callable[[str], L]:
        kind = FAIR if arguments.flag(fair, "fair") else LOCK
        # A decorated function is often called by a framework, whose line would say nothing.
        options = replace(self._options(given), where=caller())
        return lambda name: self._lock(name, kind, options)

    def __reduce__(self) -> Any:
        return self._origin.reduce(type(self), self._on_event)

    def __setstate__(self, listener: Listener) -> None:
        if self._on_event is None:  # Else it is an earlier copy, and may be in use.
            self._on_event = listener
            self._reset()


class BaseRedlock(BaseClient[L], Generic[L, S]):
    """A client of a quorum."""

    def __init__(
        self,
        servers: Sequence[S],
        *,
        max_ttl: Duration = 60,
        prefix: str = "redlock",
        ttl: Duration | None = None,
        allow_eviction: bool = False,
        on_event: Listener | None = None,
    ) -> None:
        if not isinstance(servers, list | tuple):
            raise TypeError("servers must be a list of URLs or redis-py clients")
        longest = arguments.lease(max_ttl, "max_ttl")
        deployment = quorum_of(
            [
                settings_for(embedded.resolve(each, self._library), self._library)
                for each in servers
            ],
            arguments.key_prefix(prefix),
            longest,
            arguments.flag(allow_eviction, "allow_eviction"),
        )
        lease = min(DEFAULT_TTL, longest) if ttl is None else arguments.lease(ttl, "ttl", longest)
        self._set_up(deployment, lease, longest, on_event)
        shared = {"prefix": prefix, "allow_eviction": allow_eviction}
        self._origin = Origin(list(servers), {**shared, "ttl": ttl, "max_ttl": max_ttl})


class BaseServerClient(BaseClient[L], Generic[L, F, S]):
    """A client of one deployment."""

    def __init__(
        self,
        server: S,
        *,
        prefix: str = "redlock",
        ttl: Duration = DEFAULT_TTL,
        replicas: int | None = None,
        allow_eviction: bool = False,
        on_event: Listener | None = None,
    ) -> None:
        shared = {"prefix": prefix, "allow_eviction": allow_eviction}
        self._origin = Origin(server, {**shared, "ttl": ttl, "replicas": replicas})
        # Kept, as a FakeRedis has its data only for as long as it lives.
        self._server = embedded.resolve(server, self._library)
        deployment = one_deployment(
            settings_for(self._server, self._library),
            arguments.key_prefix(prefix),
            None if replicas is None else arguments.count(replicas, "replicas", least=0),
            arguments.flag(allow_eviction, "allow_eviction"),
        )
        self._set_up(deployment, arguments.lease(ttl, "ttl"), LONGEST_LEASE, on_event)

    def fair_lock(self, name: str, **options: Unpack[LockOptions]) -> L:
        """A reentrant mutex that is granted in strict arrival order. Excludes `lock(name)`."""
        return self._lock(name, FAIR, self._options(options))

    def rw_lock(self, name: str, **options: Unpack[LockOptions]) -> ReadWriteLock[L]:
        """Readers share and a writer excludes, in arrival order. `.write` excludes `lock(name)`."""
        checked = self._options(options)
        read, write = (self._lock(name, kind, checked) for kind in (READ, WRITE))
        return ReadWriteLock(read, write)

    def semaphore(
        self, name: str, limit: int, *, permits: int = 1, **options: Unpack[LockOptions]
    ) -> L:
        """At most `limit` permits out, in arrival order. Each acquire takes `permits` more."""
        arguments.permits(permits, limit)
        arguments.text(name)
        target = Target(name, PERMIT, self._options(options), None, permits, limit)
        return self._handle(self, target)

    def multi_lock(self, *names: str, **options: Unpack[LockOptions]) -> L:
        """All of the names or none, with no deadlock whatever order callers list them in."""
        return self._handle(self, Multi(names, self._options(options)))

    def simple_lock(
        self,
        name: str,
        *,
        like: Literal["python-redis-lock"] | None = None,
        **options: Unpack[LockOptions],
    ) -> F:
        """`SET name id NX PX`, which excludes redis-py's `Lock(name)`. Not reentrant.

        With `like`, it has that library's key for the name, and wakes that library's waiters.
        """
        if like is None:
            return cast(F, self._lock(name, LOCK, self._options(options), SimpleStore))
        if like != "python-redis-lock":
            raise ValueError(
                f"like must be 'python-redis-lock', not {like!r}. For another library, leave it "
                "out and give the whole key as the name: NAME for redis-py, 'redlock:NAME' for "
                "pottery, or cache.make_key(NAME) for django-redis"
            )
        signal, checked = b"lock-signal:" + arguments.text(name), self._options(options)
        target = Target(name, LOCK, checked, SimpleStore, details=signal, before_name=b"lock:")
        return cast(F, self._handle(self, target))

    def redisson_lock(self, name: str, **options: Unpack[LockOptions]) -> F:
        """The same lock as Java's `redisson.getLock(name)`."""
        return cast(F, self._lock(name, LOCK, self._options(options), RedissonStore))
