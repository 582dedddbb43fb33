"""What it costs one asyncio client to wait on very many names, and whether it keeps its places."""

import asyncio
import contextlib
import threading
import time
from multiprocessing.connection import Connection

import redlock_py.asyncio
from benchmarks.child import Child
from benchmarks.figures import Plan, Table
from benchmarks.meter import usage
from redlock_py import Client, LockError
from tests.support.distance import Distance
from tests.support.servers import RedisServer

NAMES = [f"waited:{number}" for number in range(10_000)]
SAMPLE = NAMES[49::50]
ROW = f"{len(NAMES):,} names"
CLIENT_CPU = "client CPU, % of a core"
FAILED, MISSING = "waits that failed", "places lost"
OVERTAKEN = f"waiters overtaken among {len(SAMPLE)}"
DISTANCE = 0.001
TIME_TO_QUEUE, TIME_TO_SETTLE, WATCHED = 15, 3, 5


def many_names(server: RedisServer, plan: Plan) -> Table:
    """The locks are fair, so nobody may pass a waiter. The server also renews the holder's."""
    with Client(server.url) as holder, Distance(server.port, DISTANCE) as link:
        for name in NAMES:
            holder.fair_lock(name).acquire()
        with Child(_wait_on_all, link.url) as waiter:
            _await_queues(holder)
            cpu_before, _ = _status(waiter)
            began, server_before = time.monotonic(), usage(server)
            time.sleep(WATCHED)
            cpu, _ = _status(waiter)
            seconds, server_cpu = time.monotonic() - began, usage(server).since(server_before).cpu
            # One that was dropped meanwhile is missing, or has not waited for as long.
            queued = sum(
                any(each.waited_for >= seconds for each in info.waiters) for info in holder.list()
            )
            overtaken = sum(_overtakes(holder, name) for name in SAMPLE)
            _, failed = _status(waiter)
    row = {
        CLIENT_CPU: (cpu - cpu_before) / seconds * 100,
        "server CPU, % of a core": server_cpu / seconds * 100,
        FAILED: failed,
        MISSING: len(NAMES) - queued,
        OVERTAKEN: overtaken,
    }
    return {ROW: row}


def _await_queues(holder: Client) -> None:
    """Goes on after a while regardless, as the figures then show who is missing."""
    deadline = time.monotonic() + TIME_TO_QUEUE
    for name in SAMPLE:
        while not holder.inspect(name).waiters and time.monotonic() < deadline:
            time.sleep(0.1)
    time.sleep(TIME_TO_SETTLE)


def _overtakes(holder: Client, name: str) -> bool:
    """Whether the holder gets the lock straight back, which means that its waiter was passed."""
    lock = holder.fair_lock(name)
    lock.release()
    return lock.acquire(blocking=False)


def _status(waiter: Child) -> tuple[float, int]:
    """Its seconds of CPU so far, and how many of its waits have failed."""
    waiter.tell("status")
    return waiter.hear()


def _wait_on_all(pipe: Connection, url: str) -> None:
    failed = 0

    async def wait(client: redlock_py.asyncio.Client, name: str, never: asyncio.Event) -> None:
        nonlocal failed
        try:
            async with client.fair_lock(name):
                await never.wait()  # If it released, the holder's try would rightly succeed.
        except LockError:
            failed += 1

    async def wait_on_all() -> None:
        client, never = redlock_py.asyncio.Client(url), asyncio.Event()
        await asyncio.gather(*(wait(client, name, never) for name in NAMES))

    # The loop has a thread of its own, so that answers come even while it is overloaded.
    threading.Thread(target=asyncio.run, args=[wait_on_all()], daemon=True).start()
    with contextlib.suppress(EOFError):
        while pipe.recv():
            pipe.send((time.process_time(), failed))
