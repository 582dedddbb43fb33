"""How much of its rate a limiter delivers to callers that wait, and for how many requests."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import NamedTuple

from benchmarks.child import Child
from benchmarks.figures import Plan, Table
from benchmarks.meter import script_calls
from benchmarks.rate.subjects import ASYNC, OURS, PYRATE, SYNC, THROTTLED
from tests.support.distance import Distance
from tests.support.servers import RedisServer

DISTANCE, TIMEOUT, PROCESSES = 0.001, 60, 3
SHARE, REQUESTS = "rate delivered, %", "requests per grant"


class Run(NamedTuple):
    subject: str
    face: str
    limit: int
    per: float
    callers: int  # In each process.

    def __str__(self) -> str:
        callers = f"{PROCESSES * self.callers} {self.face}"
        return f"{self.subject}, {self.limit:,} per {self.per:g} s, {callers}"


LOW, HIGH = (100, 1, 4), (5000, 1, 32)  # Twelve callers 1 ms away could hardly ask 5,000 times.
RATES = (LOW, (1000, 1, 4), HIGH, (10, 0.1, 4), (1, 0.1, 4))
OWN_RUNS = [Run(OURS, face, *rate) for rate in RATES for face in ("threads", "tasks")]
PEERS_RUNS = [Run(peer, "threads", *rate) for peer in (PYRATE, THROTTLED) for rate in (LOW, HIGH)]


def delivered(server: RedisServer, plan: Plan) -> Table:
    """Every caller asks again as soon as it has a permit."""
    table: Table = {}
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(Distance(server.port, DISTANCE)).url
        crew = [stack.enter_context(Child(_serve, url)) for _ in range(PROCESSES)]
        for child in crew:
            child.hear()
        for run in OWN_RUNS + PEERS_RUNS:
            seconds = max(plan.rounds * plan.seconds, 3 * run.per)
            end, before = time.monotonic() + seconds, script_calls(server)
            for child in crew:
                child.tell((run, end))
            grants = sorted(at for child in crew for at in child.hear(seconds + TIMEOUT))
            table[str(run)] = {
                SHARE: run.per / _period(grants, run.limit) * 100,
                REQUESTS: (script_calls(server) - before) / len(grants),
            }
    return table


def _period(grants: Sequence[float], limit: int) -> float:
    """The mean time from a grant to the next grant of the same permit, which is `per` at best.

    Grants come in bursts, so a count would depend on where the run is cut off. The first use of
    each permit is left out, as those were all free at the start.
    """
    if len(grants) <= 2 * limit:  # So slow that they came in no bursts.
        return (grants[-1] - grants[0]) / len(grants) * limit
    pairs = zip(grants[limit:], grants[2 * limit :], strict=False)
    return statistics.fmean(again - first for first, again in pairs)


def _serve(pipe: Connection, url: str) -> None:
    pipe.send("ready")
    while job := pipe.recv():
        threads = job[0].face == "threads"
        pipe.send(_threads(url, *job) if threads else asyncio.run(_tasks(url, *job)))


def _threads(url: str, run: Run, end: float) -> list[float]:
    def call() -> None:
        while time.monotonic() < end:
            if spend():
                grants.append(time.monotonic())

    grants: list[float] = []
    with SYNC[run.subject](url) as make, ThreadPoolExecutor(run.callers) as pool:
        spend = make(str(run), run.limit, run.per, TIMEOUT)
        for caller in [pool.submit(call) for _ in range(run.callers)]:
            caller.result()
    return grants


async def _tasks(url: str, run: Run, end: float) -> list[float]:
    async def call() -> None:
        while time.monotonic() < end:
            if await spend():
                grants.append(time.monotonic())

    grants: list[float] = []
    async with ASYNC[run.subject](url) as make:
        spend = await make(str(run), run.limit, run.per, TIMEOUT)
        await asyncio.gather(*(call() for _ in range(run.callers)))
    return grants
