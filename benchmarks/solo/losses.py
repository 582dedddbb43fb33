"""How soon a holder hears that its hold is gone, with its next renewal ten seconds away."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Plan, Table, spread
from redlock_py import Client, Hold
from tests.support.distance import Distance
from tests.support.servers import RedisServer

DISTANCE = 0.001
AGE = 1.0  # The least for which the promise is made.
DOWN_TIME = 3.0  # By then the holder's pauses between attempts are at their longest.
ROWS = ("forced release", "restart")


def heard_after(server: RedisServer, plan: Plan) -> Table:
    """Counts from the call of `force_release`, or from when the server answers again."""

    def force() -> float:
        began = time.monotonic()
        operator.force_release("x")
        return began

    def restart() -> float:
        server.kill()
        time.sleep(DOWN_TIME)
        server.start()
        return time.monotonic()

    with Distance(server.port, DISTANCE) as link, Client(link.url) as operator:
        # The relay would stand between the holder and the restart.
        urls_and_causes = ((link.url, force), (server.url, restart))
        return {
            row: spread([_delay(url, cause) for _ in range(2 * plan.rounds)])
            for row, (url, cause) in zip(ROWS, urls_and_causes, strict=True)
        }


def _delay(url: str, cause: Callable[[], float]) -> float:
    def heard_at(hold: Hold) -> float:
        if not hold.wait_lost(30):
            raise RuntimeError("the holder never heard of its loss")
        return time.monotonic()

    with Client(url) as client, ThreadPoolExecutor(1) as pool:
        (lock := client.lock("x")).acquire()
        hearing = pool.submit(heard_at, lock.hold)
        time.sleep(AGE)
        began = cause()
        return max(hearing.result() - began, 0)
