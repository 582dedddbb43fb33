"""How much of its rate a limiter delivers, and whether a larger limit costs the server more."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import redlock_py.asyncio
from benchmarks.figures import Plan, Row, Table
from benchmarks.meter import script_time
from benchmarks.solo.child import Child
from redlock_py import Client
from tests.support.distance import Distance
from tests.support.servers import RedisServer

DISTANCE, TIMEOUT = 0.001, 60
PROCESSES, CALLERS = 3, 4  # The callers are in each process.
RATES = {
    f"{limit:,} per {per:g} s": (limit, per)
    for limit, per in ((100, 1), (1000, 1), (10, 0.1), (1, 0.1))
}
THREADS, TASKS = "rate delivered to threads, %", "rate delivered to tasks, %"

SMALL, LARGE = "limit of 10", "limit of 10,000"
SIZES = {SMALL: (10, 0.1), LARGE: (10_000, 8)}  # With time to spend all before any comes back.
WAITING = "script time per grant when callers wait, µs"
NOT_WAITING = "script time per grant when none waits, µs"
COST_TASKS = 10


def delivered(server: RedisServer, plan: Plan) -> Table:
    """Every caller asks again as soon as it has a permit."""
    table: Table = {row: {} for row in RATES}
    for column, function in ((THREADS, _threads), (TASKS, _tasks)):
        with contextlib.ExitStack() as stack:
            url = stack.enter_context(Distance(server.port, DISTANCE)).url
            crew = [stack.enter_context(Child(function, url)) for _ in range(PROCESSES)]
            for child in crew:
                child.hear()
            for row, (limit, per) in RATES.items():
                seconds = max(plan.rounds * plan.seconds, 3 * per)
                end = time.monotonic() + seconds
                for child in crew:
                    child.tell((f"{row}, {column}", limit, per, end))
                grants = sorted(at for child in crew for at in child.hear(seconds + TIMEOUT))
                table[row][column] = per / _period(grants, limit) * 100
    return table


def _period(grants: Sequence[float], limit: int) -> float:
    """The mean time from a grant to the next grant of the same permit, which is `per` at best.

    Grants come in bursts, so a count would depend on where the run is cut off. The first use of
    each permit is left out, as those were all free at the start.
    """
    pairs = zip(grants[limit:], grants[2 * limit :], strict=False)
    return statistics.fmean(again - first for first, again in pairs)


def _threads(pipe: Connection, url: str) -> None:
    def call(name: str, limit: int, per: float, end: float) -> list[float]:
        limiter, grants = client.rate_limiter(name, limit, per), []
        while time.monotonic() < end:
            with limiter:
                grants.append(time.monotonic())
        return grants

    with Client(url) as client, ThreadPoolExecutor(CALLERS) as pool:
        pipe.send("ready")
        while job := pipe.recv():
            callers = [pool.submit(call, *job) for _ in range(CALLERS)]
            pipe.send([at for each in callers for at in each.result()])


def _tasks(pipe: Connection, url: str) -> None:
    client = redlock_py.asyncio.Client(url)

    async def call(name: str, limit: int, per: float, end: float) -> list[float]:
        limiter, grants = client.rate_limiter(name, limit, per), []
        while time.monotonic() < end:
            async with limiter:
                grants.append(time.monotonic())
        return grants

    async def jobs() -> None:
        pipe.send("ready")
        while job := pipe.recv():
            callers = await asyncio.gather(*(call(*job) for _ in range(CALLERS)))
            pipe.send([at for each in callers for at in each])

    asyncio.run(jobs())


def cost(server: RedisServer, plan: Plan) -> Table:
    """Each figure includes giving the permit back, which the script of a later request does."""
    with Distance(server.port, DISTANCE) as link:
        return {
            row: asyncio.run(_cost(server, link.url, limit, per, plan.seconds))
            for row, (limit, per) in SIZES.items()
        }


async def _cost(server: RedisServer, url: str, limit: int, per: float, seconds: float) -> Row:
    windows = max(round(seconds / per), 1)
    async with redlock_py.asyncio.Client(url) as client:
        limiter = client.rate_limiter(f"cost:{limit}", limit, per, timeout=TIMEOUT)

        async def take(permits: int) -> None:
            for _ in range(permits):
                async with limiter:
                    pass

        async def spend(permits: int) -> float:
            before = script_time(server)
            await asyncio.gather(*(take(permits // COST_TASKS) for _ in range(COST_TASKS)))
            return script_time(server) - before

        await spend(limit)
        waiting, not_waiting = await spend(windows * limit), 0.0
        for _ in range(windows):
            await asyncio.sleep(per)
            not_waiting += await spend(limit)
    grants = windows * limit
    return {WAITING: waiting / grants * 1e6, NOT_WAITING: not_waiting / grants * 1e6}
