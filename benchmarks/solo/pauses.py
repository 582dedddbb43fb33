"""How long one script keeps the server from its other clients, at ten times the usual sizes."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator

from benchmarks.figures import Plan, Table
from benchmarks.meter import slow_scripts
from redlock_py import Client
from redlock_py.api.multi import MOST_NAMES
from redlock_py.recipes.latch import LARGEST_COUNT
from redlock_py.recipes.pool import MOST_ITEMS
from tests.support import crowds
from tests.support.servers import RedisServer

CROWD = 10_000
KEY = "redlock:{x}"

Case = Callable[[RedisServer, Client], Iterator[None]]
"""Prepares the server, yields, and then makes the calls that are timed."""


def longest(server: RedisServer, plan: Plan) -> Table:
    table: Table = {}
    for title, case in CASES.items():
        server.redis.flushall()
        with Client(server.url) as client:
            next(steps := case(server, client))
            with slow_scripts(server, over=200e-6) as times:
                next(steps, None)
        pauses = [each * 1e3 for each in times]
        table[title] = {"longest, ms": max(pauses, default=0), "all over 0.2 ms": sum(pauses)}
    return table


def _dead_holders(server: RedisServer, client: Client) -> Iterator[None]:
    crowds.arrive(server.redis, "x", CROWD)
    crowds.grow_old(server.redis, KEY, 601)
    yield
    assert client.lock("x").acquire(blocking=False)


def _live_holders(server: RedisServer, client: Client) -> Iterator[None]:
    crowds.arrive(server.redis, "x", CROWD)
    server.redis.hset(KEY, "tidy", 1)
    yield
    assert client.lock("x").locked() and client.list() and client.force_release("x")


def _waiters(kind: str, alive: bool) -> Case:
    def case(server: RedisServer, client: Client) -> Iterator[None]:
        with client.lock("x"):
            crowds.arrive(server.redis, "x", CROWD, kind, alive=alive)
            yield
            client.inspect("x")
        assert client.rw_lock("x").read.acquire(timeout=10)

    return case


def _returning_waiters(server: RedisServer, client: Client) -> Iterator[None]:
    with client.lock("x"):
        yield
        tickets = random.Random(1).sample(range(10**15, 10**15 + 10**7), CROWD)
        crowds.arrive(server.redis, "x", CROWD, "f", tickets=tickets)


def _latch(server: RedisServer, client: Client) -> Iterator[None]:
    crowds.count_down(server.redis, "x", LARGEST_COUNT, range(LARGEST_COUNT - 1))
    crowds.grow_old(server.redis, f"{KEY}:latch", 60)
    yield
    assert client.latch("x", LARGEST_COUNT).count_down("last")


def _many_names(server: RedisServer, client: Client) -> Iterator[None]:
    yield
    with client.multi_lock(*map(str, range(MOST_NAMES))) as hold:
        hold.extend()


def _full_pool(server: RedisServer, client: Client) -> Iterator[None]:
    pool = client.pool("x", range(MOST_ITEMS))
    for _ in range(MOST_ITEMS - 24):
        pool.acquire()
    yield
    for _ in range(24):
        pool.acquire()


def _tidying(server: RedisServer, client: Client) -> Iterator[None]:
    keys = [f"redlock:{{{name}}}" for name in range(20)]
    for name, key in enumerate(keys):
        crowds.arrive(server.redis, name, CROWD // 5, pin="pin")
        crowds.grow_old(server.redis, key, 700)
    server.redis.config_set("maxmemory-policy", "volatile-lru")
    with contextlib.closing(Client(server.url)) as janitor:
        yield
        while -1 in map(server.redis.ttl, keys):
            with janitor.lock("other"):
                time.sleep(0.1)
    server.redis.config_set("maxmemory-policy", "noeviction")


CASES: dict[str, Case] = {
    f"a try after {CROWD:,} holders have died": _dead_holders,
    f"sweeping, listing and forcing {CROWD:,} holders": _live_holders,
    f"a release to {CROWD:,} killed waiters": _waiters("f", alive=False),
    f"a release to {CROWD:,} readers": _waiters("r", alive=True),
    f"{CROWD:,} waiters come back in any order": _returning_waiters,
    f"opening a latch with {LARGEST_COUNT:,} ids": _latch,
    f"a multi-lock of {MOST_NAMES:,} names": _many_names,
    f"the last 24 items of a pool of {MOST_ITEMS:,}": _full_pool,
    f"tidying 20 names with {CROWD // 5:,} dead holders each": _tidying,
}
