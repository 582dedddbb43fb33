"""What events cost one thread that takes a free lock on loopback."""

import statistics
import time
import timeit

from benchmarks.figures import Plan, Table
from redlock_py import Client
from redlock_py.api.hold import release_once, take
from redlock_py.owners.identity import current_owner
from redlock_py.owners.reentry import acquire
from tests.support.servers import RedisServer

COST = "added CPU, %"
NOBODY, IDLE = "no listener", "a listener that does nothing"
CALLS = 3000


def cost(server: RedisServer, plan: Plan) -> Table:
    with Client(server.url) as plain, Client(server.url, on_event=lambda event: None) as heard:
        pairs = [(_cpu(plain), _cpu(heard)) for _ in range(plan.rounds + 1)][1:]
        without, with_listener = map(statistics.median, zip(*pairs, strict=True))
        looking = _looking_for_listeners(plain)
    return {
        NOBODY: {COST: 100 * looking / (without - looking)},
        IDLE: {COST: 100 * (with_listener - without) / without},
    }


def _cpu(client: Client) -> float:
    lock, began = client.lock("x"), time.process_time()
    for _ in range(CALLS):
        with lock:
            pass
    return (time.process_time() - began) / CALLS


def _looking_for_listeners(client: Client) -> float:
    """It is far less than the noise of a whole run, so its two functions are timed alone."""
    session, owner, lock = client._session(), current_owner(), client.lock("x")
    with lock as hold:
        target, claim = lock._target, hold._held

        def with_them() -> None:
            take(session, target, owner, 0).close()
            release_once(session, claim).close()

        def without_them() -> None:
            acquire(session, target, owner, 0).close()
            session.releases.release((claim,)).close()

        times = [min(timeit.repeat(each, number=CALLS)) for each in (with_them, without_them)]
    return (times[0] - times[1]) / CALLS
