"""This library's rate limiter and its peers, each set up as close to a moving window as it goes.

- `limits` has a moving window: a list with an entry for each permit. It has no call that waits.
- pyrate-limiter has one too, in a sorted set. Its thread that deletes old entries is left off.
- throttled-py has none. Its sliding window estimates one from two counters, so it is not exact.

All three go by the client's clock, and none recognizes a request that is sent twice.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any

import limits
import limits.aio
import pyrate_limiter as pyrate
import redis
import redis.asyncio
import throttled
import throttled.asyncio

import redlock_py.asyncio

OURS, LIMITS, PYRATE, THROTTLED = "redlock_py", "limits", "pyrate-limiter", "throttled-py"
POOL = "?max_connections=1000"  # The peers take one for each caller, and redis-py allows 100.

Make = Callable[[str, int, float, float], Callable[[], Any]]
"""From a name, limit, per and timeout to a call that spends a permit, and is true if granted."""
AsyncMake = Callable[[str, int, float, float], Awaitable[Callable[[], Awaitable[Any]]]]


@contextlib.contextmanager
def _ours(url: str) -> Iterator[Make]:
    def make(name, limit, per, timeout):
        return client.rate_limiter(name, limit, per, timeout=timeout).spend

    with redlock_py.Client(url) as client:
        yield make


@contextlib.asynccontextmanager
async def _ours_async(url: str) -> AsyncIterator[AsyncMake]:
    async def make(name, limit, per, timeout):
        return client.rate_limiter(name, limit, per, timeout=timeout).spend

    async with redlock_py.asyncio.Client(url) as client:
        yield make


@contextlib.contextmanager
def _limits(url: str) -> Iterator[Make]:
    def make(name, limit, per, timeout):
        return partial(window.hit, limits.RateLimitItemPerSecond(limit, per), name)

    window = limits.strategies.MovingWindowRateLimiter(limits.storage.RedisStorage(url + POOL))
    yield make


@contextlib.asynccontextmanager
async def _limits_async(url: str) -> AsyncIterator[AsyncMake]:
    async def make(name, limit, per, timeout):
        return partial(window.hit, limits.RateLimitItemPerSecond(limit, per), name)

    storage = limits.aio.storage.RedisStorage(url + POOL, implementation="redispy")
    window = limits.aio.strategies.MovingWindowRateLimiter(storage)
    yield make


@contextlib.contextmanager
def _pyrate(url: str) -> Iterator[Make]:
    """It always waits: with `blocking=False` it refuses whenever another thread is in a call."""

    def make(name, limit, per, timeout):
        bucket = pyrate.RedisBucket.init([pyrate.Rate(limit, round(per * 1000))], client, name)
        return pyrate.Limiter(pyrate.SingleBucketFactory(bucket, schedule_leak=False)).try_acquire

    with redis.Redis.from_url(url + POOL) as client:
        yield make


@contextlib.asynccontextmanager
async def _pyrate_async(url: str) -> AsyncIterator[AsyncMake]:
    async def make(name, limit, per, timeout):
        rates = [pyrate.Rate(limit, round(per * 1000))]
        bucket = await pyrate.RedisBucket.init(rates, client, name)
        factory = pyrate.SingleBucketFactory(bucket, schedule_leak=False)
        return pyrate.Limiter(factory).try_acquire_async

    async with redis.asyncio.Redis.from_url(url + POOL) as client:
        yield make


def _throttle(package: Any, store: Any, name: str, limit: int, per: float, timeout: float) -> Any:
    quota = package.per_duration(timedelta(seconds=per), limit)
    return package.Throttled(name, timeout or None, "sliding_window", quota, store)


@contextlib.contextmanager
def _throttled(url: str) -> Iterator[Make]:
    def make(*terms):
        throttle = _throttle(throttled, store, *terms)
        return lambda: not throttle.limit().limited

    store = throttled.RedisStore(url + POOL)
    yield make


@contextlib.asynccontextmanager
async def _throttled_async(url: str) -> AsyncIterator[AsyncMake]:
    async def make(*terms):
        async def spend():
            return not (await throttle.limit()).limited

        throttle = _throttle(throttled.asyncio, store, *terms)
        return spend

    store = throttled.asyncio.RedisStore(url + POOL)
    yield make


SYNC = {OURS: _ours, LIMITS: _limits, PYRATE: _pyrate, THROTTLED: _throttled}
ASYNC = {
    OURS: _ours_async,
    LIMITS: _limits_async,
    PYRATE: _pyrate_async,
    THROTTLED: _throttled_async,
}
