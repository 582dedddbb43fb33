"""Opens the shop on a Redis URL, or on the embedded server."""

import contextlib
from collections.abc import AsyncIterator

from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis

from redlock_py import LockError
from redlock_py.asyncio import Client

from .shop import Shop

CONNECTIONS = 20  # For the shop's own commands. The lock client has connections of its own.
# Seconds for which a dead shop's locks outlive it, and its rush seems to run. The embedded server
# dies with its shop, so it needs no short lease.
LEASE = 5


class CannotStart(Exception):
    """Its message is one line, with no password."""


@contextlib.asynccontextmanager
async def open_shop(url: str | None) -> AsyncIterator[Shop]:
    shop = embedded_shop() if url is None else shop_at(url)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(shop.redis.aclose)
        stack.push_async_callback(shop.locks.close)
        try:
            await shop.locks.start()
            if url is not None and (await shop.redis.info("cluster")).get("cluster_enabled"):
                raise CannotStart(
                    "--url is a Redis Cluster, and the shop's keys are in several slots"
                )
            await shop.sale()
        except (LockError, RedisError) as error:
            raise CannotStart(str(error)) from None
        yield shop


def embedded_shop() -> Shop:
    try:
        from fakeredis import FakeAsyncRedis, FakeServer
    except ImportError:
        raise CannotStart("give --url, or pip install 'fakeredis[lua]'") from None

    # `Client.embedded()` keeps its server to itself, and fenced writes go to the lock's server.
    redis = FakeAsyncRedis(
        server=FakeServer(),
        connection_pool_class=BlockingConnectionPool,
        max_connections=CONNECTIONS,
    )
    return Shop(redis, Client(redis))


def shop_at(url: str) -> Shop:
    try:
        # Stricter than redis-py, which reads a missing host as localhost.
        locks = Client(url, ttl=LEASE)
        pool = BlockingConnectionPool.from_url(
            url, max_connections=CONNECTIONS, socket_timeout=5, socket_connect_timeout=5
        )
    except ValueError:
        # A parser's own message may quote the password.
        raise CannotStart(
            "--url must be like redis://localhost:6379/0, rediss://host or unix:///path, with "
            "any special characters in a password percent-encoded"
        ) from None
    return Shop(Redis.from_pool(pool), locks)
