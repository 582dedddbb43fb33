"""What a lone caller costs the server, in script time and in memory."""

import contextlib
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from benchmarks.figures import Plan, Table
from benchmarks.meter import script_time
from benchmarks.rate.stored import grow_old
from benchmarks.rate.subjects import OURS, SYNC, Make
from redlock_py import Client
from redlock_py.recipes.limiter import LARGEST_LIMIT
from tests.support.servers import RedisServer

FULL, DAY, AMPLE = 10_000, 86_400, 1_000_000
CALLS = 50  # That are timed in each round.
FILLS = {  # How many grants a name has had, and how many more are timed before the next name.
    "a new name": (0, 1),
    "nearly empty": (1, 5),
    "about 50 grants": (38, 25),
    f"{FULL:,} grants": (FULL, AMPLE),
}
BYTES, ONE_GRANT = "memory, bytes", f"{OURS}, one grant"
WINDOWS = {  # The limit, and whether the grants are spread over the window.
    f"{OURS}, {FULL:,} grants {how}, limit of {limit:,}": (limit, how != "in a burst")
    for limit in (FULL, LARGEST_LIMIT)
    for how in ("in a burst", "over a day")
}

Prepare = Callable[[], Sequence[Callable[[], object]]]
"""Gives the calls of one round. What it does itself is not timed."""

_names = (f"tenant:{number}" for number in itertools.count())


def column(subject: str) -> str:
    return f"with {subject}, µs"


def grants(server: RedisServer, plan: Plan) -> Table:
    with contextlib.ExitStack() as stack:
        makes = {subject: stack.enter_context(SYNC[subject](server.url)) for subject in SYNC}
        cases = {
            (row, column(subject)): _filled(make, *fill)
            for row, fill in FILLS.items()
            for subject, make in makes.items()
        }
        return _interleave(server, plan, cases)


def _filled(make: Make, before: int, timed: int) -> Prepare:
    def calls():
        while True:
            spend = make(next(_names), AMPLE, DAY, 0)
            assert all(spend() for _ in range(before))
            yield from itertools.repeat(spend, timed)

    endless = calls()
    return lambda: list(itertools.islice(endless, CALLS))


def other_steps(server: RedisServer, plan: Plan) -> Table:
    """On names that have had enough grants for their logs to stop growing."""
    with Client(server.url) as client:
        one, other = (client.rate_limiter(next(_names), AMPLE, DAY, timeout=0) for _ in range(2))
        spent = client.rate_limiter(next(_names), 200, DAY, timeout=0)
        assert all(client.spend({one: 1, other: 1, spent: 1}) for _ in range(200))

        def settles(cost: int) -> Prepare:
            return lambda: [partial(one.spend(2).settle, cost) for _ in range(CALLS)]

        cases = {
            "a grant": lambda: [one.spend] * CALLS,
            "a refusal": lambda: [spent.spend] * CALLS,
            "settling for less": settles(1),
            "settling for more": settles(3),
            "a grant of two limiters": lambda: [partial(client.spend, {one: 1, other: 1})] * CALLS,
        }
        return _interleave(server, plan, {(row, column(OURS)): cases[row] for row in cases})


def _interleave(server: RedisServer, plan: Plan, cases: dict[tuple[str, str], Prepare]) -> Table:
    """Medians of many short rounds, so that a change in the machine's speed hits all alike."""
    rounds = defaultdict(list)
    for _, (cell, prepare) in itertools.product(range(5 * plan.rounds), cases.items()):
        calls, before = prepare(), script_time(server)
        for call in calls:
            call()
        rounds[cell].append((script_time(server) - before) / len(calls) * 1e6)
    table: Table = defaultdict(dict)
    for (row, heading), times in rounds.items():
        table[row][heading] = statistics.median(times)
    return table


def memory(server: RedisServer, plan: Plan) -> Table:
    """What the peers store does not depend on when the grants were made."""
    table: Table = {}

    def weigh(row: str) -> None:
        sizes = [server.redis.memory_usage(key, samples=0) for key in server.redis.scan_iter()]
        table[row] = {BYTES: sum(sizes)}

    for subject, connect in SYNC.items():
        server.redis.flushall()
        with connect(server.url) as make:
            spend = make("tenant:1", FULL, DAY, 0)
            assert spend()
            weigh(f"{subject}, one grant")
            if subject != OURS:
                assert all(spend() for _ in range(FULL - 1))
                weigh(f"{subject}, {FULL:,} grants")
    with Client(server.url) as client:
        for row, (limit, spread) in WINDOWS.items():
            server.redis.flushall()
            limiter = client.rate_limiter("tenant:1", limit, DAY, permits=limit // FULL, timeout=0)
            for number in range(FULL):
                if spread and number and number % 20 == 0:
                    grow_old(server, "tenant:1", 20 * DAY / FULL)
                assert limiter.spend()
            assert not limiter.spend()
            weigh(row)
    return table
