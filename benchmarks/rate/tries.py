"""How many tries a second one process gets through, when all are granted."""

import asyncio
import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Plan, Row, Table, medians
from benchmarks.rate.subjects import ASYNC, SYNC
from tests.support.distance import Distance
from tests.support.servers import RedisServer

DISTANCE, TERMS = 0.001, (1_000_000, 60, 0)
SHAPES = {  # Whether the callers are tasks, how many there are, and how many names they have.
    "one thread": (False, 1, 1),
    "64 threads, one name": (False, 64, 1),
    "64 threads, a name each": (False, 64, 64),
    "256 tasks, one name": (True, 256, 1),
    "256 tasks, a name each": (True, 256, 256),
}


def granted(server: RedisServer, plan: Plan) -> Table:
    with Distance(server.port, DISTANCE) as link:
        return asyncio.run(_compare(link.url, plan))


async def _compare(url: str, plan: Plan) -> Table:
    rounds: dict[str, list[Row]] = defaultdict(list)
    async with contextlib.AsyncExitStack() as stack:
        for shape, (tasks, callers, count) in SHAPES.items():
            crews, run = {}, _tasks if tasks else _threads
            for subject in SYNC:
                names = [f"{subject}, {shape}, {number}" for number in range(count)]
                if tasks:
                    make = await stack.enter_async_context(ASYNC[subject](url))
                    calls = [await make(name, *TERMS) for name in names]
                else:
                    make = stack.enter_context(SYNC[subject](url))
                    calls = [make(name, *TERMS) for name in names]
                crews[subject] = calls * (callers // count)
                await run(crews[subject], 0.2)  # Opens the connections.
            for _, (subject, calls) in itertools.product(range(plan.rounds), crews.items()):
                began, cpu = time.monotonic(), time.process_time()
                done = await run(calls, plan.seconds / 4)
                row = {
                    "tries a second": done / (time.monotonic() - began),
                    "client CPU, µs": (time.process_time() - cpu) / done * 1e6,
                }
                rounds[f"{shape}: {subject}"].append(row)
    return {title: medians(rows) for title, rows in rounds.items()}


async def _threads(calls: Sequence[Callable], seconds: float) -> int:
    def repeat(spend: Callable) -> int:
        done = 0
        while time.monotonic() < end:
            assert spend()
            done += 1
        return done

    end = time.monotonic() + seconds
    with ThreadPoolExecutor(len(calls)) as pool:
        return sum(pool.map(repeat, calls))


async def _tasks(calls: Sequence[Callable], seconds: float) -> int:
    async def repeat(spend: Callable) -> int:
        done = 0
        while time.monotonic() < end:
            assert await spend()
            done += 1
        return done

    end = time.monotonic() + seconds
    return sum(await asyncio.gather(*map(repeat, calls)))
