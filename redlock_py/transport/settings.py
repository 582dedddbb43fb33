"""Turns a URL or a user's redis-py client into settings for connections of our own."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import redis
import redis.asyncio

from redlock_py.transport import compat

HostPort = tuple[str, int]

_URL_HELP = (
    "server must be a URL such as redis://localhost:6379/0, rediss://host, unix:///path or "
    "redis+sentinel://host:26379/service, with any special characters in a password "
    "percent-encoded"
)


@dataclass(frozen=True, repr=False)
class Address:
    """How to connect to one server. Its text never shows credentials."""

    connection_class: Callable[..., Any]
    options: Mapping[str, Any]
    # The timeouts that its URL gave. Those of a user's client are often just redis-py's defaults.
    reply_timeout: float = 0.0
    connect_timeout: float = 0.0
    # What a certificate may be for, with the last that worked first. `None` is the host dialled.
    certificate_names: list[str | None] = field(default_factory=lambda: [None])

    @classmethod
    def copied(cls, connection_class: Callable[..., Any], options: Mapping[str, Any]) -> Address:
        return cls(connection_class, compat.private_options(options))

    @property
    def place(self) -> HostPort:
        return self.options.get("host", "localhost"), int(self.options.get("port", 6379))

    def at(self, place: HostPort) -> Address:
        return replace(self, options={**self.options, "host": place[0], "port": place[1]})

    def allowing(self, timeout: float) -> float:
        """The URL's timeout, or if it has none, one of ours."""
        return self.reply_timeout or timeout

    def known_as(self, name: str) -> Address:
        """With nodes that announce addresses which their certificates lack, as hosted ones do."""
        return replace(self, certificate_names=[None, name])

    def connection(self, timeout: float, certificate_name: str | None = None) -> Any:
        timeouts = {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        connection = self.connection_class(**{**self.options, **timeouts})
        compat.speak_resp2(connection)
        if certificate_name is not None:
            compat.expect_certificate_for(connection, certificate_name)
        return connection

    def __str__(self) -> str:
        return str(self.options.get("path") or "{}:{}".format(*self.place))


@dataclass(frozen=True)
class Settings:
    """Where the locks live. With Sentinel, `address` has all but the host and port."""

    address: Address
    cluster_seeds: tuple[HostPort, ...] = ()
    sentinels: tuple[Address, ...] = ()
    service: str = ""
    min_other_sentinels: int = 0
    remap: Callable[[HostPort], HostPort] | None = None


def settings_for(server: object, library: ModuleType) -> Settings:
    """Read `server`, without I/O. `library` is `redis` or `redis.asyncio`."""
    if isinstance(server, str):
        return _from_url(server.strip(), library)
    if isinstance(server, library.RedisCluster):
        return _from_cluster(server)
    if isinstance(server, library.Redis):
        pool = server.connection_pool
        if isinstance(pool, library.SentinelConnectionPool):
            return _from_sentinel(pool, library)
        return _standalone(_from_pool(pool))
    given = f"{type(server).__module__}.{type(server).__qualname__}"
    wanted = f"server must be a URL or a {library.__name__} client"
    raise TypeError(
        f"{wanted}, not {given.removeprefix('builtins.')}{_hint(server, given, library)}"
    )


def _hint(server: object, given: str, library: ModuleType) -> str:
    other = redis.asyncio if library is redis else redis
    if isinstance(server, other.Redis | other.RedisCluster | other.Sentinel | other.ConnectionPool):
        ours = (
            "redlock_py.asyncio takes the asyncio"
            if library is redis
            else "redlock_py takes the sync"
        )
        return f": {ours} ones"
    if isinstance(server, library.Sentinel):
        return ": pass sentinel.master_for(service)"
    if isinstance(server, library.ConnectionPool):
        return f": pass {library.__name__}.Redis(connection_pool=pool)"
    if isinstance(server, tuple) and len(server) == 2 and isinstance(server[1], int):
        return ": write it as redis://HOST:PORT"
    if isinstance(server, list | tuple | set):
        return (
            ": Redlock takes a list of independent servers, and Client the URL of any Cluster node"
        )
    if server is None:
        return ": is the setting or environment variable that should have the URL missing?"
    if isinstance(server, bytes):
        return ": decode it"
    if given.startswith("valkey."):
        return ": pass its URL, which may start with valkey://"
    return ": pass str(server)" if re.match(r"\w+://", str(server)) else ""


def _standalone(address: Address) -> Settings:
    """It may yet turn out to be a node of a Cluster."""
    return Settings(address.known_as(address.place[0]))


def _from_pool(pool: Any) -> Address:
    return Address.copied(*compat.connection_settings(pool))


def _from_cluster(cluster: Any) -> Settings:
    nodes = compat.cluster_nodes(cluster)
    blocking = isinstance(cluster, redis.RedisCluster)
    pool = cluster.get_redis_connection(nodes[0]).connection_pool if blocking else nodes[0]
    address = _from_pool(pool)
    hook = compat.cluster_connect_hook(cluster)
    address = replace(address, options={**address.options, "redis_connect_func": hook})
    seeds = tuple(dict.fromkeys((node.host, int(node.port)) for node in nodes))
    return Settings(address, cluster_seeds=seeds, remap=compat.address_remap(cluster))


def _from_sentinel(pool: Any, library: ModuleType) -> Settings:
    if not pool.is_master:
        raise ValueError("server is a read-only replica: use Sentinel.master_for, not slave_for")
    theirs, options = compat.connection_settings(pool)
    # We ask the Sentinels ourselves, with our own timeouts, so we need a plain connection class.
    if getattr(theirs, "__module__", "") != f"{library.__name__}.sentinel":
        raise ValueError(
            f"server has the connection_class {getattr(theirs, '__name__', theirs)}, which cannot "
            "be used with Sentinel: leave it out of the master_for that you pass here"
        )
    secure = isinstance(theirs, type) and issubclass(theirs, library.SSLConnection)
    sentinels, min_other_sentinels, host = compat.sentinel_manager(pool)
    return Settings(
        Address.copied(library.SSLConnection if secure else library.Connection, options),
        sentinels=tuple(_from_pool(each.connection_pool) for each in sentinels),
        service=pool.service_name,
        min_other_sentinels=min_other_sentinels,
        remap=(lambda place: (host, place[1])) if host else None,
    )


def _from_url(url: str, library: ModuleType) -> Settings:
    # The parsers' own messages may quote a password, so none of them is passed on.
    url = re.sub(r"^valkey", "redis", url)
    try:
        if re.match(r"rediss?\+sentinel://", url):
            return _from_sentinel_url(url, library)
        return _standalone(_address(url, library))
    except ValueError:
        problem = _URL_HELP
    except (TypeError, redis.RedisError):
        problem = "server has a URL option (after the '?') that redis-py does not accept"
    raise ValueError(problem)


def _address(url: str, library: ModuleType) -> Address:
    parts = urlsplit(url)
    # redis-py would read a missing host as localhost, and a mistyped database as 0.
    if parts.scheme == "unix":
        complete = bool(parts.path)
    else:
        complete = bool(parts.hostname and re.fullmatch(r"(/\d*/?)?", parts.path))
    if not complete or parts.fragment or "@" in parts.query.partition("=")[0]:
        raise ValueError
    options = library.connection.parse_url(url)
    if parts.scheme == "rediss" and options.get("ssl_cert_reqs") != "none":
        options.setdefault("ssl_check_hostname", True)  # Before version 6, redis-py does not.
    address = Address.copied(options.get("connection_class", library.Connection), options)
    address.connection(1)  # Rejects unknown options now.
    timeouts = [options.get(name) or 0.0 for name in ("socket_timeout", "socket_connect_timeout")]
    if not all(0 <= each < math.inf for each in timeouts):
        raise TypeError
    return replace(address, reply_timeout=timeouts[0], connect_timeout=timeouts[1])


def _from_sentinel_url(url: str, library: ModuleType) -> Settings:
    found = re.fullmatch(r"(\w+)\+sentinel://([^/]*@)?([^/@]+)/([^/?@]+)(/\d*)?(?:\?(.*))?", url)
    if not found:
        raise ValueError
    scheme, login, hosts, service, db, query = found.groups("")
    options = dict(parse_qsl(query))
    theirs = {key: options.pop(f"sentinel_{key}", "") for key in ("username", "password")}
    sentinels = []
    for host in hosts.split(","):
        host = host.strip() if re.search(r":\d+\s*$", host) else f"{host.strip()}:26379"
        sentinels.append(_address(f"{scheme}://{host}?{urlencode(options | theirs)}", library))
    address = _address(f"{scheme}://{login}primary{db}?{urlencode(options)}", library)
    return Settings(address, sentinels=tuple(sentinels), service=unquote(service))
