"""The runtime of the sync face: every wait blocks, and background work runs in daemon threads."""

from __future__ import annotations

import math
import random
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from redlock_py.runtime import LONGEST_SLEEP, Coro, T, Ticker, Wire, drain, forks, log, system_clock
from redlock_py.runtime.blocking import ThreadSignal, start_thread
from redlock_py.runtime.callbacks import Callbacks
from redlock_py.runtime.clock import Clock

CALLBACK_THREADS = 10_000
IDLE_EXIT = 2.0  # An idle ticker's thread ends, so that a client nobody closed can be collected.
JOIN_TIME = 0.25
DRAIN_STEP = 0.01


def drive(job: Coro[T]) -> T:
    """Run a coroutine whose awaits all block instead of suspending."""
    try:
        job.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    finally:
        if drain.threaded and not _background.active:
            drain.after_call()
    raise AssertionError("a coroutine suspended on the blocking runtime")


class _Background(threading.local):
    active = False  # Whether this thread is one of ours.


_background = _Background()


class ThreadTicker:
    """A thread that is started when there is work, and ends when there has been none."""

    def __init__(self, runtime: ThreadRuntime, name: str, work: Callable[[], Coro[None]]) -> None:
        self._runtime = runtime
        self._name = name
        self._work = work
        self._mutex = runtime.mutex
        self._when = math.inf
        self._running = False
        self._starts = 0
        self._lingers = True
        self.signal = ThreadSignal()

    def wake_by(self, when: float) -> bool:
        with self._mutex:
            if not self._running and not self._runtime.stopped:
                self._starts += 1
                self._running = self._runtime.spawn(self._name, partial(self._run, self._starts))
                self._lingers = True
            if when < self._when:
                self.signal.set()  # First, or an interrupt could leave it asleep past `when`.
                self._when = when
            return self._running or self._runtime.stopped

    def hurry(self) -> None:
        """Run now what is planned, and end the thread unless that plans more. Needs the mutex."""
        self._lingers = False
        if self._when < math.inf:
            self._when = 0
        self.signal.set()

    async def _run(self, start: int) -> None:
        with self._mutex:  # An interrupt may have kept `wake_by` from recording this start.
            if start != self._starts:
                return
            self._running = True
        idle_until = self._runtime.clock() + IDLE_EXIT
        while not self._runtime.stopped:
            with self._mutex:
                now = self._runtime.clock()
                if self._when == math.inf and (now > idle_until or not self._lingers):
                    self._running = False
                    return
                delay = self._when - now
                if delay <= 0:
                    self._when = math.inf
            if delay > 0:
                await self.signal.wait(min(delay, LONGEST_SLEEP))
                continue
            try:
                await self._work()
            except Exception:
                log.exception("%s failed, and carries on", self._name)
            idle_until = self._runtime.clock() + IDLE_EXIT


class ThreadRuntime:
    """One for each sync client."""

    signal = ThreadSignal

    def __init__(self, wire: Callable[[Any], Wire]) -> None:
        self.stopped = self.inherited = False
        self.idle: Callable[[], bool] = lambda: False  # Whether no lock is held or asked for.
        self.mutex = threading.RLock()
        self.clock = system_clock
        self.random: random.Random = random.SystemRandom()  # A seed would be shared by forks.
        self.wire = wire
        self._tickers: list[ThreadTicker] = []
        self._wind_ups: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._threads: dict[threading.Thread, threading.Lock] = {}  # With its starter's end.
        self._timers = Clock(self)
        self._reset_callbacks()

    def _reset_callbacks(self) -> None:
        self._callbacks = Callbacks(self, CALLBACK_THREADS)
        self._log_lines = Callbacks(self, most=1)

    async def let_others_run(self, seconds: float) -> None:
        time.sleep(seconds)

    def ticker(self, name: str, work: Callable[[], Coro[None]]) -> ThreadTicker:
        ticker = ThreadTicker(self, name, work)
        self._tickers.append(ticker)
        return ticker

    def alarm(self, work: Callable[[], Coro[None]]) -> Ticker:
        return self._timers.timer(work, may_block=False)

    def chore(self, work: Callable[[], Coro[None]]) -> Ticker:
        return self._timers.timer(work, may_block=True)

    def spawn(self, name: str, work: Callable[[], Coro[None]]) -> bool:
        def run() -> None:
            _background.active = True
            drive(work())

        def start() -> None:
            try:
                thread.start()
            except RuntimeError:  # There was room for only one more.
                try:
                    run()
                except Exception:
                    log.exception("%s failed", name)

        thread = threading.Thread(target=run, name=name, daemon=True)
        with self.mutex:
            if len(self._threads) < 100 or not len(self._threads) % 100:  # It looks at them all.
                self._forget_ended()
            drain.thread_started(self)
            # Thread.start waits for the new thread, which our caller must not do under the mutex.
            if ended := start_thread(start):
                self._threads[thread] = ended
            return ended is not None

    def _forget_ended(self) -> None:
        for thread, starter in list(self._threads.items()):
            if not starter.locked() and not thread.is_alive():
                self._threads.pop(thread, None)

    def _join(self, deadline: float) -> None:
        for thread, starter in self._threads.copy().items():
            if thread is not threading.current_thread():
                while starter.locked() and system_clock() < deadline:
                    time.sleep(0.000_05)
                if thread.is_alive():
                    thread.join(max(deadline - system_clock(), 0))

    def on_drain(self, wind_up: Callable[[], None]) -> None:
        with self.mutex:
            self._wind_ups = [each for each in self._wind_ups if each()]
            self._wind_ups.append(weakref.WeakMethod(wind_up))

    def can_drain(self) -> bool:
        # A finaliser may call in under the mutex, which the threads need in order to end.
        return self.idle() and not self.mutex._is_owned()  # type: ignore[attr-defined]

    def drain(self, deadline: float) -> None:
        """End all threads, unless the client is used meanwhile."""
        while system_clock() < deadline:
            with self.mutex:
                self._forget_ended()
                if not self._threads:
                    drain.threaded.discard(self)
                if not self._threads or not self.idle():
                    return
                self._timers.hurry()
                for ticker in list(self._tickers):
                    ticker.hurry()
                for wind_up in filter(None, [each() for each in self._wind_ups]):
                    wind_up()
            self._join(min(system_clock() + DRAIN_STEP, deadline))

    def disown(self) -> None:
        forks.unlock(self.mutex)
        self.stopped = self.inherited = True
        self._threads = {}
        self._reset_callbacks()

    def notify(self, callback: Callable[[], object]) -> None:
        self._callbacks.add(callback)

    def log(self, level: int, message: str, *values: object) -> None:
        if log.isEnabledFor(level):
            self._log_lines.add(partial(log.log, level, message, *values))

    @property
    def has_threads(self) -> bool:
        with self.mutex:
            self._forget_ended()
            return bool(self._threads)

    async def shielded(self, job: Coro[None]) -> None:
        await job

    async def stop(self) -> None:
        self.stopped = True
        for ticker in self._tickers:
            ticker.signal.set()
        self._join(system_clock() + JOIN_TIME)


def helper_threads() -> ThreadRuntime:
    """For the asyncio face, to run what must not block its loop. It opens no connections."""

    def no_wire(connection: Any) -> Wire:
        raise AssertionError("helper threads do no I/O")

    runtime = ThreadRuntime(no_wire)
    runtime.idle = lambda: True
    return runtime
