"""How many bytecodes one uncontended `with` runs in its caller, redis-py's included.

Unlike a time, the count is the same on every run, so it shows a step that adds a few percent.
"""

import asyncio
import sys
from collections.abc import Callable

import redis

import redlock_py
import redlock_py.asyncio
from benchmarks.figures import Plan, Table
from tests.support.distance import Distance
from tests.support.servers import RedisServer

PEER = "redis-py's Lock"
SAMPLES = 100
DISTANCE = 0.001  # On loopback the count would include the polls for a reply, which vary.


def count(server: RedisServer, plan: Plan) -> Table:
    with Distance(server.port, DISTANCE) as link, RedisServer() as follower:
        table = {"no replica": _row(link.url)}
        follower.follow(server)
        return table | {"one replica": _row(link.url)}


def _row(url: str) -> dict[str, float]:
    with redlock_py.Client(url) as client, redis.Redis.from_url(url) as plain:
        with asyncio.Runner() as runner:
            async_client = redlock_py.asyncio.Client(url)

            async def in_task() -> None:
                async with async_client.lock("x"):
                    pass

            async def nothing() -> None:
                pass

            tasks = _fewest(lambda: runner.run(in_task())) - _fewest(lambda: runner.run(nothing()))
        return {
            "threads": _fewest(lambda: _enter_and_leave(client.lock("x"))),
            "asyncio": tasks,
            PEER: _fewest(lambda: _enter_and_leave(plain.lock("x", timeout=30))),
        }


def _enter_and_leave(lock: object) -> None:
    with lock:
        pass


def _fewest(call: Callable[[], None]) -> float:
    """That leaves out the calls that poll for their reply, or also look at the replicas."""
    return min(_bytecodes_of(call) for _ in range(SAMPLES))


def _bytecodes_of(call: Callable[[], None]) -> int:
    total = 0

    def trace(frame, event, argument):
        nonlocal total
        frame.f_trace_opcodes = True
        total += event == "opcode"
        return trace

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(None)
    return total
