"""The timers of the sync face, on one thread that does no I/O, and so is always on time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from redlock_py.runtime import SPAWN_RETRY, Coro, Runtime, Ticker, log


@dataclass(eq=False)
class Timer:
    """A `Ticker` with no thread of its own."""

    clock: Ticker
    runtime: Runtime
    work: Callable[[], Coro[None]]
    may_block: bool
    when: float = math.inf
    running: bool = False

    def wake_by(self, when: float) -> bool:
        with self.runtime.mutex:
            self.when = min(self.when, when)
            return self.clock.wake_by(self.when)


class Clock:
    """Runs an alarm by itself, and starts a thread for each run of a chore."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._ticker = runtime.ticker("redlock-clock", self._tick)
        self._timers: list[Timer] = []

    def timer(self, work: Callable[[], Coro[None]], may_block: bool) -> Timer:
        self._timers.append(timer := Timer(self._ticker, self._runtime, work, may_block))
        return timer

    def hurry(self) -> None:
        """Make all that is planned due. Needs the mutex."""
        for timer in self._timers:
            if timer.when < math.inf:
                timer.when = 0

    async def _tick(self) -> None:
        runtime = self._runtime
        for timer in self._timers:
            with runtime.mutex:
                if timer.running or timer.when > runtime.clock():
                    self._plan(timer)
                    continue
                timer.when, timer.running = math.inf, True
            if not timer.may_block:
                await self._run(timer)
            elif not runtime.spawn("redlock-request", partial(self._run, timer)):
                timer.running = False
                timer.wake_by(runtime.clock() + SPAWN_RETRY)

    async def _run(self, timer: Timer) -> None:
        try:
            await timer.work()
        except Exception:
            log.exception("a background job failed")
        finally:
            with self._runtime.mutex:
                timer.running = False
                self._plan(timer)

    def _plan(self, timer: Timer) -> None:
        if not timer.running and timer.when < math.inf:
            self._ticker.wake_by(timer.when)
