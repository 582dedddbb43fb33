"""What very many waiters, or very many names, cost one asyncio client and its server."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from benchmarks.figures import Plan, Table
from benchmarks.meter import script_calls, script_time
from redlock_py.asyncio import Client
from tests.support.distance import Distance
from tests.support.servers import RedisServer

DISTANCE, PATIENCE = 0.001, 60
WAITERS, RATE, WATCHED = 10_000, 2500, 3
NAMES, TASKS, PER = 100_000, 256, 1


@contextlib.contextmanager
def _phase(server: RedisServer, table: Table, row: str) -> Iterator[None]:
    def read() -> dict[str, float]:
        return {
            "time, s": time.monotonic(),
            "client CPU, ms": time.process_time() * 1e3,
            "script time, ms": script_time(server) * 1e3,
            "requests": script_calls(server),
        }

    before = read()
    yield
    table[row] = {column: value - before[column] for column, value in read().items()}


def waiters(server: RedisServer, plan: Plan) -> Table:
    with Distance(server.port, DISTANCE) as link:
        return asyncio.run(_waiters(server, link.url))


async def _waiters(server: RedisServer, url: str) -> Table:
    table: Table = {}
    async with Client(url) as client:
        limiter = client.rate_limiter("x", RATE, 1, timeout=2 * PATIENCE)
        await limiter.pause(PATIENCE)
        with _phase(server, table, "arriving"):
            tasks, calls = [asyncio.create_task(limiter.spend()) for _ in range(WAITERS)], 0
            await asyncio.sleep(0)
            while calls < (calls := script_calls(server)):
                await asyncio.sleep(0.25)
        with _phase(server, table, "blocked by a pause"):
            await asyncio.sleep(WATCHED)
        assert not any(task.done() for task in tasks)
        with _phase(server, table, f"served at {RATE:,} a second"):
            assert await client.force_release("x") and all(await asyncio.gather(*tasks))
    return table


def names(server: RedisServer, plan: Plan) -> Table:
    server.redis.config_set("maxmemory-policy", "volatile-lru")
    with Distance(server.port, DISTANCE) as link:
        return asyncio.run(_names(server, link.url))


async def _names(server: RedisServer, url: str) -> Table:
    """Each name has one grant. Its key is pinned for `per`, and then lingers for about a minute."""

    async def spend() -> None:
        for number in numbers:
            assert await client.rate_limiter(f"tenant:{number}", 10, PER).spend(timeout=0)

    def pinned() -> int:
        keys = server.redis.info("keyspace").get("db0", {"keys": 0, "expires": 0})
        return keys["keys"] - keys["expires"]

    table: Table = {}
    numbers, row = iter(range(NAMES)), f"{NAMES:,} names"
    empty = server.redis.info("memory")["used_memory"]
    async with Client(url) as client:
        with _phase(server, table, row):
            await asyncio.gather(*(spend() for _ in range(TASKS)))
        ended, used = time.monotonic() + PER, server.redis.info("memory")["used_memory"] - empty
        table[row]["server memory per name, bytes"] = used / server.redis.dbsize()
        table[row]["pinned after the last grant"] = pinned()
        while pinned() and time.monotonic() < ended + PATIENCE:
            await asyncio.sleep(0.05)
        table[row]["from its end until none is, s"] = time.monotonic() - ended
    return table
