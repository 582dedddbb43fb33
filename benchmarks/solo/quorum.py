"""Whether a minority of failed nodes slows a quorum lock."""

import statistics
import time
from collections.abc import Callable, Sequence

from benchmarks.figures import Plan, Row, Table, medians
from redlock_py import Redlock
from tests.support import eventually
from tests.support.servers import Group, RedisServer

MAX_TTL = 1
STEPS = ("acquire p50, ms", "extend p50, ms", "release p50, ms")
Change = Callable[[RedisServer], object]
# How two of the nodes fail, and how they recover.
STATES: dict[str, tuple[Change, Change]] = {
    "healthy": (RedisServer.resume, RedisServer.resume),
    "2 black-holed": (RedisServer.pause, RedisServer.resume),
    "2 down": (RedisServer.kill, RedisServer.start),
}


def minority_faults(server: RedisServer, plan: Plan) -> Table:
    rounds: dict[str, list[Row]] = {state: [] for state in STATES}
    with Group() as group:
        nodes = [server, *(group.add() for _ in range(4))]
        for _ in range(plan.rounds):
            eventually(lambda: all(map(_trusted, nodes)))
            for state, changes in STATES.items():
                rounds[state].append(_cycle(nodes, *changes, plan.seconds / 2))
    return {state: medians(rows) for state, rows in rounds.items()}


def _trusted(node: RedisServer) -> bool:
    return node.redis.info("server")["uptime_in_seconds"] > MAX_TTL + 1  # It may be rounded up.


def _cycle(nodes: Sequence[RedisServer], fail: Change, recover: Change, seconds: float) -> Row:
    laps = []
    for node in nodes:
        node.redis.flushall()
    with Redlock([node.url for node in nodes], max_ttl=MAX_TTL) as client:
        for node in nodes[:2]:
            fail(node)
        end = time.perf_counter() + seconds
        while (began := time.perf_counter()) < end:
            with client.lock("x", timeout=10) as hold:
                acquired = time.perf_counter()
                hold.extend()
                extended = time.perf_counter()
            laps.append((acquired - began, extended - acquired, time.perf_counter() - extended))
    for node in nodes[:2]:
        recover(node)
    row = {step: statistics.median(lap[n] for lap in laps) * 1e3 for n, step in enumerate(STEPS)}
    return row | {"slowest call, ms": max(map(max, laps)) * 1e3}
