"""The locks under comparison, each set up as its own documentation shows."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis
import redis.asyncio

import redlock_py
import redlock_py.asyncio
from benchmarks import bare

OURS, REDISSON, LIMIT, NO_LOCK = "ours", "redisson", "bare", "no-lock"
PYTHON_PEERS = ("redis-py", "redis-py-1ms", "python-redis-lock", "python-redis-lock-renewing")
PEERS = (*PYTHON_PEERS, REDISSON)
SLOW_PEERS = (
    "pottery",
    "portalocker",
)  # Their long waits stretch a run, so few scenarios have them.
ALL_PYTHON_PEERS = (*PYTHON_PEERS, *SLOW_PEERS)
ALL_PEERS = (*ALL_PYTHON_PEERS, REDISSON)
LABELS = {
    OURS: "redlock_py",
    "redis-py": "redis-py Lock",
    "redis-py-1ms": "redis-py Lock, polling at 1 ms",
    "python-redis-lock": "python-redis-lock",
    "python-redis-lock-renewing": "python-redis-lock, renewing",
    "pottery": "pottery",
    "portalocker": "portalocker",
    REDISSON: "Redisson (Java)",
    LIMIT: "bare client (the limit)",
}
TTL = 30  # Our default, and Redisson's.
POOL_SIZE = 1000  # Beyond its default of 100, redis-py's pool raises an error.

Handles = Callable[[str, bool], Any]
"""Makes a context manager from a name, and whether its user will write."""


class GaveUp(Exception):
    """The subject stopped waiting, at a timeout of its own."""


def handles_for(
    subject: str, primitive: str, url: str, callers: int, runner: asyncio.Runner
) -> Handles:
    """For one process, with so many threads or tasks. A peer gets an open connection for each."""
    if subject == OURS:
        return _ours(primitive, url)
    if subject == LIMIT:
        return _bare(primitive, url, runner)
    if subject == NO_LOCK:
        return lambda name, writing: contextlib.nullcontext()
    if primitive == "asyncio":
        connection = redis.asyncio.Redis.from_url(url, max_connections=POOL_SIZE)
        runner.run(_fill_async_pool(connection.connection_pool, callers))
        return lambda name, writing: connection.lock(name, timeout=TTL)
    # A socket timeout would cut python-redis-lock's BLPOP short.
    connection = redis.Redis.from_url(url, socket_timeout=None, max_connections=POOL_SIZE)
    _fill_pool(connection.connection_pool, callers)
    return _peer(subject, connection)


def _fill_pool(pool: redis.ConnectionPool, size: int) -> None:
    with ThreadPoolExecutor(size) as threads:
        opened = list(threads.map(lambda _: pool.get_connection(), range(size)))
    for each in opened:
        pool.release(each)


async def _fill_async_pool(pool: redis.asyncio.ConnectionPool, size: int) -> None:
    for each in await asyncio.gather(*(pool.get_connection() for _ in range(size))):
        await pool.release(each)


def _ours(primitive: str, url: str) -> Handles:
    client = (redlock_py.asyncio if primitive == "asyncio" else redlock_py).Client(url)
    if primitive == "fair":
        return lambda name, writing: client.fair_lock(name)
    if primitive == "rw":
        return lambda name, writing: (
            client.rw_lock(name).write if writing else client.rw_lock(name).read
        )
    return lambda name, writing: client.lock(name)


def _bare(primitive: str, url: str, runner: asyncio.Runner) -> Handles:
    client = bare.Tasks(url) if primitive == "asyncio" else bare.Threads(url)
    if isinstance(client, bare.Tasks):
        runner.run(client.connect())
    return lambda name, writing: client.lock(name)


def _peer(subject: str, connection: redis.Redis) -> Handles:
    """Peers are imported on demand, so that a run needs only those that it measures."""
    match subject:
        case "redis-py":
            return lambda name, writing: connection.lock(name, timeout=TTL)
        case "redis-py-1ms":
            return lambda name, writing: connection.lock(name, timeout=TTL, sleep=0.001)
        case "python-redis-lock" | "python-redis-lock-renewing":
            from redis_lock import Lock

            renew = subject.endswith("renewing")
            return lambda name, writing: Lock(connection, name, expire=TTL, auto_renewal=renew)
        case "pottery":
            from pottery import Redlock

            masters = {connection}
            return lambda name, writing: Redlock(key=name, masters=masters, auto_release_time=TTL)
        case "portalocker":
            from portalocker import AlreadyLocked, RedisLock

            class Portalock(RedisLock):
                def __enter__(self) -> RedisLock:
                    try:
                        return super().__enter__()
                    except AlreadyLocked as error:
                        raise GaveUp from error

            return lambda name, writing: Portalock(name, connection=connection)
    raise ValueError(f"unknown subject {subject!r}")
