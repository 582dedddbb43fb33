"""How soon a crowd wakes when a latch opens, or when the hold that `wait_free` waits for ends."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import redlock_py.asyncio
from benchmarks.child import Child
from benchmarks.figures import Plan, Row, Table, medians, spread
from benchmarks.meter import script_calls
from redlock_py import Client
from tests.support.distance import Distance
from tests.support.servers import RedisServer

WAITERS, DISTANCE, TIMEOUT = 1000, 0.001, 60
QUIET = 0.3  # With no script for this long, every waiter has had its answer.
KINDS = ("latch", "wait_free")
SPREADS = {  # The waiters, and how many processes share them.
    "tasks in 1 process": ("tasks", 1),
    "tasks in 4 processes": ("tasks", 4),
    "threads in 1 process": ("threads", 1),
    "threads in 10 processes": ("threads", 10),
}
ROWS = [f"{kind}, {each}" for kind in KINDS for each in SPREADS]
BASELINE = "for comparison, threading.Event in 1 process"


def all_at_once(server: RedisServer, plan: Plan) -> Table:
    """Times each waiter from the call of `count_down` or `release`, which is as far away."""
    table = {}
    for label, (waiters, processes) in SPREADS.items():
        with contextlib.ExitStack() as stack:
            url = stack.enter_context(Distance(server.port, DISTANCE)).url
            client = stack.enter_context(Client(url))
            function, size = _tasks if waiters == "tasks" else _threads, WAITERS // processes
            crowd = [stack.enter_context(Child(function, url, size)) for _ in range(processes)]
            for kind in KINDS:
                names = (f"{kind}, {label}, {number}" for number in range(plan.rounds))
                rounds = [_round(server, client, crowd, kind, name) for name in names]
                table[f"{kind}, {label}"] = medians(rounds)
    with ThreadPoolExecutor(WAITERS) as pool:
        table[BASELINE] = medians([_event_round(pool) for _ in range(plan.rounds)])
    return {row: table[row] for row in (*ROWS, BASELINE)}


def _event_round(pool: ThreadPoolExecutor) -> Row:
    """What the interpreter alone takes to wake so many threads."""
    started, event = threading.Barrier(WAITERS + 1), threading.Event()
    times = pool.map(partial(_woke_at, started), [event.wait] * WAITERS)
    started.wait()
    time.sleep(QUIET)
    began = time.monotonic()
    event.set()
    return spread([woke - began for woke in times]) | {"scripts": 0}


def _round(
    server: RedisServer, client: Client, crowd: Sequence[Child], kind: str, name: str
) -> Row:
    if kind == "latch":
        gate = client.latch(name, 2)
        gate.count_down()
        wake = gate.count_down
    else:
        lock = client.lock(name)
        lock.acquire()
        wake = lock.release
    for child in crowd:
        child.tell((kind, name))
    for child in crowd:
        child.hear()
    calls = None
    while calls != (calls := script_calls(server)):
        time.sleep(QUIET)
    began = time.monotonic()
    wake()
    delays = [woke - began for child in crowd for woke in child.hear(2 * TIMEOUT)]
    if min(delays) < 0:
        raise RuntimeError(f"a waiter for {name!r} returned before it should have")
    return spread(delays) | {"scripts": script_calls(server) - calls}


def _waits(pipe: Connection, client: Any) -> Iterator[Callable[[float], Any]]:
    """The method to wait in, for each round."""
    while True:
        kind, name = pipe.recv()
        yield client.latch(name, 2).wait if kind == "latch" else client.lock(name).wait_free


def _woke_at(started: threading.Barrier, wait: Callable[[float], bool]) -> float:
    started.wait()
    wait(TIMEOUT)
    return time.monotonic()


def _threads(pipe: Connection, url: str, size: int) -> None:
    started = threading.Barrier(size + 1)
    with ThreadPoolExecutor(size) as pool:
        for wait in _waits(pipe, Client(url)):
            times = pool.map(partial(_woke_at, started), [wait] * size)
            started.wait()
            pipe.send("started")
            pipe.send(list(times))


def _tasks(pipe: Connection, url: str, size: int) -> None:
    async def woke_at(wait: Callable[[float], Any]) -> float:
        await wait(TIMEOUT)
        return time.monotonic()

    async def rounds() -> None:
        for wait in _waits(pipe, redlock_py.asyncio.Client(url)):
            times = asyncio.gather(*(woke_at(wait) for _ in range(size)))
            await asyncio.sleep(0)
            pipe.send("started")
            pipe.send(await times)

    asyncio.run(rounds())
