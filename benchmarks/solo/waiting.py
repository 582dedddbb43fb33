"""What a crowd of waiters in one process costs."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import redlock_py.asyncio
from benchmarks.figures import Plan, Table
from benchmarks.meter import Monitor, usage
from redlock_py import Client
from tests.support import eventually
from tests.support.servers import RedisServer

THREADS, TASKS = 50, 1000
PATIENCE = 60


def idle_threads(server: RedisServer, plan: Plan) -> Table:
    """Counts all that reaches the server, the holder's renewals and the pings included."""
    seconds = 5 * plan.seconds
    with ThreadPoolExecutor(THREADS) as threads, Client(server.url) as client:

        def take_turn() -> None:
            with client.lock("x"):
                pass

        with Client(server.url) as holder, holder.lock("x"):
            turns = [threads.submit(take_turn) for _ in range(THREADS)]
            eventually(lambda: len(holder.inspect("x").waiters) == THREADS)
            time.sleep(0.5)  # For the subscription, and the requests that follow it.
            with Monitor(server) as monitor:
                time.sleep(seconds)
        for turn in turns:
            turn.result(PATIENCE)
    return {f"{THREADS} threads": {"commands a second": monitor.sent / seconds}}


def many_tasks(server: RedisServer, plan: Plan) -> Table:
    counter = 0

    async def add(client: redlock_py.asyncio.Client) -> None:
        nonlocal counter
        async with client.lock("x", timeout=PATIENCE):
            value = counter
            await asyncio.sleep(0)
            counter = value + 1

    async def contend() -> float:
        async with redlock_py.asyncio.Client(server.url) as client:
            began = time.perf_counter()
            await asyncio.gather(*(add(client) for _ in range(TASKS)))
            return time.perf_counter() - began

    before = usage(server)
    seconds = asyncio.run(contend())
    opened = usage(server).since(before).connections
    row = {"counter": counter, "seconds": seconds, "connections opened": opened}
    return {f"{TASKS:,} tasks": row}
