"""How soon a waiter follows a release by another library."""

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Plan, Row, Table, spread
from redlock_py import Client, Lock
from tests.support.redisson import JavaPeer
from tests.support.servers import RedisServer

SAMPLES_PER_ROUND = 10
PATIENCE = 60
Step = Callable[[], object]


def simple_wake(server: RedisServer, plan: Plan) -> Table:
    theirs = server.redis.lock("x", timeout=30)
    with Client(server.url) as client:
        ours = client.simple_lock("x", timeout=PATIENCE)
        row = _handovers(plan, theirs.acquire, theirs.release, lambda: _granted_at(ours))
    return {"redis-py to simple_lock": row}


def java_wake(server: RedisServer, plan: Plan) -> Table:
    """Both times include one trip through the pipe to the JVM."""
    with Client(server.url) as client, JavaPeer(server.url) as java:
        ours = client.redisson_lock("x", timeout=PATIENCE)

        def lock() -> None:
            java.ask("lock", "x")

        def unlock() -> None:
            java.ask("unlock", "x")

        def java_granted_at() -> float:
            lock()
            granted = time.perf_counter()
            unlock()
            return granted

        return {
            "Java to Python": _handovers(plan, lock, unlock, lambda: _granted_at(ours)),
            "Python to Java": _handovers(plan, ours.acquire, ours.release, java_granted_at),
        }


def _granted_at(lock: Lock) -> float:
    with lock:
        return time.perf_counter()


def _handovers(plan: Plan, take: Step, release: Step, follow: Callable[[], float]) -> Row:
    delays = []
    with ThreadPoolExecutor(1) as thread:
        for _ in range(1 + SAMPLES_PER_ROUND * plan.rounds):
            take()
            granted = thread.submit(follow)
            time.sleep(random.uniform(0.05, 0.15))  # At any point in the cycle of a poller.
            if granted.done():
                raise RuntimeError(f"the waiter did not wait: {granted.exception()!r}")
            released = time.perf_counter()
            release()
            delays.append(granted.result() - released)
    return spread(delays[1:])  # The first also connects, and loads classes.
