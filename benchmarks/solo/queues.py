"""Whether the scripts slow down as more owners wait for a name, or share it."""

import asyncio
import time
from collections.abc import Callable

import redlock_py.asyncio
from benchmarks.figures import Plan, Row, Table, medians
from benchmarks.meter import script_time
from redlock_py import Client
from tests.support.servers import RedisServer

SIZES = (10, 1000)
COST = "script time per acquire + release, µs"
PATIENCE = 60


def waiters(server: RedisServer, plan: Plan) -> Table:
    return _by_size(plan, lambda size: asyncio.run(_circulate(server, size, plan.seconds / 2)))


def readers(server: RedisServer, plan: Plan) -> Table:
    return _by_size(plan, lambda size: asyncio.run(_join_readers(server, size, plan.seconds / 2)))


def _by_size(plan: Plan, measure: Callable[[int], Row]) -> Table:
    rounds = [{size: measure(size) for size in SIZES} for _ in range(plan.rounds)]
    return {f"{size:,}": medians([each[size] for each in rounds]) for size in SIZES}


async def _circulate(server: RedisServer, size: int, seconds: float) -> Row:
    """Each task rejoins the queue as soon as it has had its turn, so the queue keeps its length."""
    turns, running = 0, True

    async def take_turns() -> None:
        nonlocal turns
        while running:
            async with client.fair_lock("queue"):
                turns += 1

    async with (
        asyncio.timeout(PATIENCE + seconds),
        redlock_py.asyncio.Client(server.url) as client,
        asyncio.TaskGroup() as group,
    ):
        for _ in range(size + 1):
            group.create_task(take_turns())
        while turns <= size:
            await asyncio.sleep(0.01)
        turns, before = 0, script_time(server)
        await asyncio.sleep(seconds)
        cost = (script_time(server) - before) / turns
        with Client(server.url) as observer:  # It blocks the loop, so the queue stands still.
            queued = len(observer.inspect("queue").waiters)
        running = False
    return {"waiters on the server": queued, COST: cost * 1e6}


async def _join_readers(server: RedisServer, size: int, seconds: float) -> Row:
    """One more reader comes and goes, while the others stay."""
    seated, done = asyncio.Barrier(size + 1), asyncio.Event()

    async def stay() -> None:
        async with client.rw_lock("shared").read:
            await seated.wait()
            await done.wait()

    async with (
        asyncio.timeout(PATIENCE + seconds),
        redlock_py.asyncio.Client(server.url) as client,
        asyncio.TaskGroup() as group,
    ):
        for _ in range(size):
            group.create_task(stay())
        await seated.wait()
        turns, before, end = 0, script_time(server), time.monotonic() + seconds
        while time.monotonic() < end:
            async with client.rw_lock("shared").read:
                turns += 1
        cost = (script_time(server) - before) / turns
        sharing = len((await client.inspect("shared")).holders)
        done.set()
    return {"readers on the server": sharing, COST: cost * 1e6}
