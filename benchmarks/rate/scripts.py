"""How long one of the limiter's scripts keeps the server from its other clients, at the worst."""

import asyncio
import contextlib
import statistics
from collections.abc import AsyncIterator, Callable
from functools import partial

from benchmarks.figures import Plan, Table
from benchmarks.meter import slow_scripts
from benchmarks.rate.stored import grow_old, key_of, spend_in_format_1
from redlock_py.asyncio import Client, Grant
from redlock_py.recipes.limiter import LARGEST_LIMIT, MOST_LIMITERS
from tests.support.servers import RedisServer

DAY, ENTRIES, PLACES, CROWD, OLD_GRANTS = 86_400, 200, 32, 10_000, 20_000
LONGEST = "longest, ms"

Case = Callable[[RedisServer, Client], AsyncIterator[None]]
"""Prepares the server, yields, and then makes the calls that are timed."""


def longest(server: RedisServer, plan: Plan) -> Table:
    """The slow log counts time in which the server was not scheduled, so this is a median."""
    table: Table = {}
    for title, case in (CASES | MIGRATION).items():
        rounds = [asyncio.run(_longest(server, case)) for _ in range(plan.rounds)]
        table[title] = {LONGEST: statistics.median(rounds), "in the worst round": max(rounds)}
    return table


async def _longest(server: RedisServer, case: Case) -> float:
    server.redis.flushall()
    async with Client(server.url) as client:
        await anext(steps := case(server, client))
        with slow_scripts(server, over=20e-6) as pauses:
            await anext(steps, None)
    return max(pauses) * 1e3


async def _fill(server: RedisServer, client: Client) -> list[Grant]:
    """Spends all of "x", in the longest log that there can be. Its first half is about to end."""
    limiter, grants = client.rate_limiter("x", LARGEST_LIMIT, DAY), []
    for number in range(ENTRIES):
        if number > ENTRIES // 2:
            grow_old(server, "x", DAY / 100)
        grants.append(await limiter.spend(LARGEST_LIMIT // ENTRIES, timeout=0))
    assert all(grants) and grants[-1].remaining == 0
    return grants


async def _full_logs(count: int, server: RedisServer, client: Client) -> AsyncIterator[None]:
    """The newest entry stays, as a log that has run out altogether is not even read."""
    await _fill(server, client)
    names = [f"x{number}" for number in range(count)]
    for name in names:
        server.redis.copy(key_of("x"), key_of(name))
    limiters = [client.rate_limiter(name, LARGEST_LIMIT, DAY) for name in names]
    yield
    assert not await client.spend(dict.fromkeys(limiters, LARGEST_LIMIT), timeout=0)
    for name in names:
        grow_old(server, name, DAY - 60)
    assert await client.spend(dict.fromkeys(limiters, LARGEST_LIMIT * 99 // 100), timeout=0)


async def _refusals(server: RedisServer, client: Client) -> AsyncIterator[None]:
    await _fill(server, client)
    limiter = client.rate_limiter("x", LARGEST_LIMIT, DAY, permits=LARGEST_LIMIT, timeout=0)
    yield
    assert not any(await asyncio.gather(*(limiter.spend() for _ in range(100))))


async def _settles(server: RedisServer, client: Client) -> AsyncIterator[None]:
    grants = await _fill(server, client)
    yield
    await asyncio.gather(*(grant.settle(1) for grant in grants[::2]))


async def _places(windows: int, server: RedisServer, client: Client) -> AsyncIterator[None]:
    """They arrive, are inspected, and are served when the name is cleared."""
    await _fill(server, client)
    await client.rate_limiter("x", LARGEST_LIMIT, DAY).pause(600)
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(Client(server.url)) for _ in range(PLACES)]
        yield
        waiters = [
            asyncio.create_task(each.rate_limiter("x", LARGEST_LIMIT, DAY + n).spend(timeout=30))
            for each in clients
            for n in range(windows)
        ]
        async with asyncio.timeout(30):
            while len((await client.inspect("x")).waiters) < PLACES:
                await asyncio.sleep(0.05)
            await asyncio.sleep(0.2)  # For those that get no place.
        assert await client.force_release("x") and all(await asyncio.gather(*waiters))


async def _receipts(server: RedisServer, client: Client) -> AsyncIterator[None]:
    await _fill(server, client)
    receipt = f"1 {(server.redis.time()[0] - 60) * 10**6} 1 1 1 0 1 0"
    server.redis.hset(key_of("x"), mapping={f"@{n:016x}": receipt for n in range(CROWD)})
    grow_old(server, "x", 60)
    yield
    assert await client.inspect("x")
    async with asyncio.timeout(30):
        while server.redis.hlen(key_of("x")) > 10:
            await client.rate_limiter("x", LARGEST_LIMIT, DAY).spend(timeout=0)


async def _tidying(server: RedisServer, _: Client) -> AsyncIterator[None]:
    server.redis.config_set("maxmemory-policy", "volatile-lru")
    async with Client(server.url) as client:
        await asyncio.gather(*(client.rate_limiter(str(n), 1, 0.5).spend() for n in range(500)))
        assert server.redis.ttl(key_of("499")) == -1
        yield
        async with asyncio.timeout(30):
            while (keys := server.redis.info("keyspace")["db0"])["expires"] < keys["keys"]:
                await asyncio.sleep(0.05)
    server.redis.config_set("maxmemory-policy", "noeviction")


async def _migration(server: RedisServer, client: Client) -> AsyncIterator[None]:
    spend_in_format_1(server, "x", OLD_GRANTS, 600)
    yield
    grant = await client.rate_limiter("x", OLD_GRANTS + 1, 600).spend(timeout=0)
    assert grant and grant.remaining == 0


CASES: dict[str, Case] = {
    "a full log refuses, then comes back at once": partial(_full_logs, 1),
    f"the same for {MOST_LIMITERS} limiters in one call": partial(_full_logs, MOST_LIMITERS),
    "100 refusals at once that each read a full log": _refusals,
    "100 refunds at once into a full log": _settles,
    f"{PLACES} clients wait for one window": partial(_places, 1),
    f"{PLACES} clients wait for each of 4 windows of a name": partial(_places, 4),
    f"inspecting and sweeping {CROWD:,} clients' receipts": _receipts,
    "unpinning 500 names": _tidying,
}
MIGRATION: dict[str, Case] = {f"migrating {OLD_GRANTS:,} grants from format 1": _migration}
