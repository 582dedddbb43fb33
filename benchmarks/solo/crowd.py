"""Whether load and distance turn into errors, when no two tasks want the same name."""

import asyncio
import time
from multiprocessing.connection import Connection

import redlock_py.asyncio
from benchmarks.child import Child
from benchmarks.figures import Plan, Table
from redlock_py import LockError, LockLost
from tests.support.distance import Distance
from tests.support.servers import RedisServer

TASKS, DISTANCE, HOLD, TTL = 2000, 0.02, 0.05, 5
SECONDS = 6  # More than a ttl.
TIME_TO_FINISH = 10
ROW = f"{TASKS:,} tasks"
ERRORS, UNFINISHED = "errors", f"tasks still in a call {TIME_TO_FINISH} s later"


def own_names(server: RedisServer, plan: Plan) -> Table:
    with Distance(server.port, DISTANCE) as link, Child(_run, link.url) as crowd:
        return {ROW: crowd.hear()}


def _run(pipe: Connection, url: str) -> None:
    asyncio.run(_crowd(pipe, url))


async def _crowd(pipe: Connection, url: str) -> None:
    """A turn counts once it is released without an error. A task goes on after an error."""
    client = redlock_py.asyncio.Client(url, ttl=TTL)
    turns = in_time = errors = lost = 0

    async def take_turns(name: str) -> None:
        nonlocal turns, in_time, errors, lost
        while time.monotonic() < end:
            try:
                async with client.lock(name):
                    await asyncio.sleep(HOLD)
            except LockError as error:
                errors += 1
                lost += isinstance(error, LockLost)
                await asyncio.sleep(HOLD)  # Or one that fails at once would hog the loop.
            else:
                turns += 1
                in_time += time.monotonic() < end

    end, cpu = time.monotonic() + SECONDS, time.process_time()
    tasks = [asyncio.create_task(take_turns(f"crowd:{number}")) for number in range(TASKS)]
    finished, unfinished = await asyncio.wait(tasks, timeout=SECONDS + TIME_TO_FINISH)
    row = {
        "acquisitions a second": in_time / SECONDS,
        "client CPU, µs": (time.process_time() - cpu) * 1e6 / max(turns, 1),
        ERRORS: errors + sum(task.cancelled() or bool(task.exception()) for task in finished),
        "of which LockLost": lost,
        UNFINISHED: len(unfinished),
    }
    pipe.send(row)
    await asyncio.sleep(60)  # Until it is killed. Closing an overloaded client could take long.
