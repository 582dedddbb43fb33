"""The runtime of the asyncio face, bound to one event loop."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import math
import random
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any

from redlock_py.runtime import LONGEST_SLEEP, Coro, T, Wire, forks, log, running_loop, system_clock
from redlock_py.runtime.threads import helper_threads

JOIN_TIME = 0.25


class LoopSignal:
    """A `Signal` for a task."""

    _is_set = False
    _sleeper: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._is_set = True
        if (sleeper := self._sleeper) is None or sleeper.done():
            return
        if running_loop() is (loop := sleeper.get_loop()):
            sleeper.set_result(None)
        else:
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(_wake, sleeper, context=Context())

    async def wait(self, timeout: float) -> bool:
        if not self._is_set:
            loop = asyncio.get_running_loop()
            sleeper = self._sleeper = loop.create_future()
            timer = None
            if timeout < math.inf:
                timer = loop.call_later(min(timeout, 86_400), _wake, sleeper)
            try:
                if not self._is_set:  # Another thread's `set` may have found no sleeper just now.
                    await sleeper
            finally:
                self._sleeper = None
                if timer is not None:
                    timer.cancel()
        if was_set := self._is_set:
            self._is_set = False
        return was_set


def _wake(sleeper: asyncio.Future[None]) -> None:
    if not sleeper.done():
        sleeper.set_result(None)


class LoopTicker:
    """A timer between runs, not a sleeping task: cancelling every task does not stop renewal."""

    def __init__(self, runtime: LoopRuntime, name: str, work: Callable[[], Coro[None]]) -> None:
        self._runtime = runtime
        self._name = name
        self._work = work
        self._when = math.inf
        self._running = False
        self._timer: asyncio.TimerHandle | None = None

    def wake_by(self, when: float) -> bool:
        if when < self._when:
            self._when = when
            self._runtime.at_home(self.arm)
        return True

    def arm(self) -> None:
        forks.notice()  # A child may go on running its parent's loop.
        if self._timer is not None:
            self._timer.cancel()
        if self._running or self._runtime.stopped or self._when == math.inf:
            return
        delay = min(self._when - self._runtime.clock(), LONGEST_SLEEP)
        if delay > 0:
            self._timer = self._runtime.loop.call_later(delay, self.arm, context=Context())
        else:
            self._running = True
            self._runtime.start(self._name, self._run()).add_done_callback(self._finish)

    async def _run(self) -> None:
        self._when = math.inf
        await self._work()

    def _finish(self, _: asyncio.Task[None]) -> None:
        self._running = False
        self.arm()


class LoopRuntime:
    """One for each asyncio client and event loop."""

    signal = LoopSignal

    def __init__(self, loop: asyncio.AbstractEventLoop, wire: Callable[[Any], Wire]) -> None:
        self.loop = loop
        self.mutex = threading.RLock()
        self.clock = system_clock
        self.random: random.Random = random.SystemRandom()  # A seed would be shared by forks.
        self.wire = wire
        self.stopped = self.inherited = False
        self._threads = helper_threads()
        self._tickers: list[LoopTicker] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._callbacks: set[asyncio.Task[None]] = set()

    def at_home(self, function: Callable[[], object]) -> None:
        """Call `function` on this runtime's loop, from whatever thread."""
        if running_loop() is self.loop:
            function()
        else:
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                self.loop.call_soon_threadsafe(function, context=Context())

    def run(self, job: Coro[T]) -> Awaitable[T]:
        """Await `job` on this runtime's loop, from whatever loop."""
        if asyncio.get_running_loop() is self.loop or self.stopped:
            return job
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job, self.loop))

    async def let_others_run(self, seconds: float) -> None:
        await asyncio.sleep(0)

    def ticker(self, name: str, work: Callable[[], Coro[None]]) -> LoopTicker:
        ticker = LoopTicker(self, name, work)
        self._tickers.append(ticker)
        return ticker

    def alarm(self, work: Callable[[], Coro[None]]) -> LoopTicker:
        return self.ticker("redlock-clock", work)

    def chore(self, work: Callable[[], Coro[None]]) -> LoopTicker:
        return self.ticker("redlock-request", work)

    def start(self, name: str, job: Coro[None]) -> asyncio.Task[None]:
        # An empty context, so that the task keeps no caller's variables alive.
        task = self.loop.create_task(job, name=name, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._reap, context=Context())
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._callbacks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("%s failed", task.get_name(), exc_info=task.exception())

    def spawn(self, name: str, work: Callable[[], Coro[None]]) -> bool:
        self.start(name, work())
        return True

    def notify(self, callback: Callable[[], object]) -> None:
        async def call() -> None:
            if inspect.isawaitable(result := callback()):
                await result

        self.at_home(lambda: self._callbacks.add(self.start("an on_lost callback", call())))

    def log(self, level: int, message: str, *values: object) -> None:
        self._threads.log(level, message, *values)

    def on_drain(self, wind_up: Callable[[], None]) -> None:
        """There are no threads to end."""

    def disown(self) -> None:
        forks.unlock(self.mutex)
        self.stopped = self.inherited = True
        self._threads.disown()

    async def shielded(self, job: Coro[None]) -> None:
        task = asyncio.ensure_future(job)
        cancel = None
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancel = error
        if cancel is not None:
            if not task.cancelled():
                task.exception()  # The cancel wins, and asyncio is not to log this as unseen.
            raise cancel
        task.result()

    async def stop(self) -> None:
        self.stopped = True
        for ticker in self._tickers:
            ticker.arm()
        tasks = self._tasks - {asyncio.current_task()}
        for task in tasks - self._callbacks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=JOIN_TIME)
        deadline = self.clock() + JOIN_TIME
        while self._threads.has_threads and self.clock() < deadline:  # For the last log lines.
            await asyncio.sleep(0.001)
