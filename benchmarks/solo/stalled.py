"""How long waiters that will never take their turn keep a live one from its own."""

import contextlib
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Plan, Table
from redlock_py import Client
from tests.support import eventually
from tests.support.processes import Program
from tests.support.servers import RedisServer

DELAY = "from the release to its grant, ms"
PATIENCE = 60
# With a client each, they look to the server like so many processes.
WAITERS = """
for _ in range({count}):
    threading.Thread(target=Client(URL).fair_lock("x").acquire, daemon=True).start()
idle()
"""


def killed(server: RedisServer, plan: Plan) -> Table:
    delays = [_delay(server, 5, 10, Program.kill) for _ in range(plan.rounds)]
    return {"50 killed": {DELAY: statistics.median(delays) * 1e3}}


def frozen(server: RedisServer, plan: Plan) -> Table:
    """One round each, as timers set this delay."""
    return {f"{n} frozen": {DELAY: _delay(server, n, 1, Program.pause) * 1e3} for n in (2, 8)}


def _delay(
    server: RedisServer, processes: int, each: int, stall: Callable[[Program], None]
) -> float:
    server.redis.flushall()
    with contextlib.ExitStack() as stack:
        thread = stack.enter_context(ThreadPoolExecutor(1))
        holder, live = (stack.enter_context(Client(server.url)) for _ in range(2))

        def await_queue(length: int) -> None:
            eventually(lambda: len(holder.inspect("x").waiters) == length, PATIENCE)

        def take_turn() -> float:
            with live.fair_lock("x", timeout=PATIENCE):
                return time.perf_counter()

        with holder.fair_lock("x"):
            code = WAITERS.format(count=each)
            programs = [
                stack.enter_context(contextlib.closing(Program(server.url, code)))
                for _ in range(processes)
            ]
            await_queue(processes * each)
            granted = thread.submit(take_turn)
            await_queue(processes * each + 1)
            time.sleep(0.3)  # For all to subscribe.
            for program in programs:
                stall(program)
            released = time.perf_counter()
        return granted.result() - released
