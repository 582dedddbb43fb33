"""How long one script keeps the server from its other clients, at the largest sizes allowed."""

import asyncio
from collections.abc import Awaitable, Callable

import redlock_py.asyncio
from benchmarks.figures import Plan, Row, Table
from redlock_py.api.latch import LARGEST_COUNT
from redlock_py.api.limiter import LARGEST_LIMIT
from tests.support.servers import RedisServer

TASKS = 50
PER = 25  # Long enough to spend every permit before the first comes back.
TOMBSTONE_LASTS = 50


def longest(server: RedisServer, plan: Plan) -> Table:
    server.redis.config_set("slowlog-log-slower-than", 1000)
    return asyncio.run(_latch(server)) | asyncio.run(_limiter(server))


async def _limiter(server: RedisServer) -> Table:
    async with redlock_py.asyncio.Client(server.url) as client:
        limiter = client.rate_limiter("pauses", LARGEST_LIMIT, PER)
        await _repeat(LARGEST_LIMIT, lambda _: limiter.acquire())
        if await limiter.acquire(blocking=False):
            raise RuntimeError(f"spending {LARGEST_LIMIT:,} permits took more than {PER} s")
        await asyncio.sleep(PER)
        pause = await _pause(server, limiter.acquire)
    return {f"{LARGEST_LIMIT:,} permits come back at once": pause}


async def _latch(server: RedisServer) -> Table:
    """Each count-down also leaves a tombstone, and at worst one sweep deletes them all."""
    async with redlock_py.asyncio.Client(server.url) as client:
        latch = client.latch("pauses", LARGEST_COUNT)
        await _repeat(LARGEST_COUNT, latch.count_down)
        await asyncio.sleep(TOMBSTONE_LASTS)
        (key,) = server.redis.keys()
        sweeps = []
        for _ in range(2):
            server.redis.hset(key, "tidy", 1)  # Makes the sweep due, to save waiting for it.
            sweeps.append(await _pause(server, latch.count))
        server.redis.delete(key)
    what = f"sweep of a latch with {LARGEST_COUNT:,} ids"
    return {f"first {what}": sweeps[0], f"later {what}": sweeps[1]}


async def _repeat(times: int, call: Callable[[int], Awaitable[object]]) -> None:
    numbers = iter(range(times))

    async def take_numbers() -> None:
        for number in numbers:
            await call(number)

    await asyncio.gather(*(take_numbers() for _ in range(TASKS)))


async def _pause(server: RedisServer, call: Callable[[], Awaitable[object]]) -> Row:
    """The server's own timing of the slowest command that `call` sends, or 0 under 1 ms."""
    (key,) = server.redis.keys()
    fields = server.redis.hlen(key)
    server.redis.slowlog_reset()
    await call()
    slowest = max((each["duration"] for each in server.redis.slowlog_get(128)), default=0)
    return {
        "longest pause, ms": slowest / 1e3,
        "fields before": fields,
        "fields after": server.redis.hlen(key),
    }
