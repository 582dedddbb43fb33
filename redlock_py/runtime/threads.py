"""The runtime of the sync face: every wait blocks, and background work runs in daemon threads."""

from __future__ import annotations

import _thread
import contextlib
import math
import threading
import weakref
from collections import deque
from collections.abc import Callable

from redlock_py.runtime import LONGEST_SLEEP, Job, T, clock, log
from redlock_py.runtime.thread_wire import ThreadWire

CALLBACK_THREADS = 8
IDLE_EXIT = 2.0  # An idle ticker's thread ends, so that a client nobody closed can be collected.
JOIN_TIME = 0.25


def drive(job: Job[T]) -> T:
    """Run a coroutine whose awaits all block instead of suspending."""
    try:
        job.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise AssertionError("a coroutine suspended on the blocking runtime")


class ThreadSignal:
    __slots__ = ("_gate",)

    def __init__(self) -> None:
        self._gate = threading.Lock()
        self._gate.acquire()

    def set(self) -> None:
        with contextlib.suppress(RuntimeError):  # It was set already.
            self._gate.release()

    async def wait(self, timeout: float) -> bool:
        return self._gate.acquire(True, min(max(timeout, 0), 86_400))


class ThreadTicker:
    def __init__(self, runtime: ThreadRuntime, name: str, work: Callable[[], Job[None]]) -> None:
        self._runtime = runtime
        self._name = name
        self._work = work
        self._mutex = runtime.mutex
        self._when = math.inf
        self._running = False
        self.signal = ThreadSignal()

    def wake_by(self, when: float) -> None:
        with self._mutex:
            if not self._running and not self._runtime.stopped:
                self._runtime.spawn(self._name, self._run)
                self._running = True
            if when < self._when:
                self._when = when
                self.signal.set()

    async def _run(self) -> None:
        idle_until = clock() + IDLE_EXIT
        while not self._runtime.stopped:
            with self._mutex:
                now = clock()
                if self._when == math.inf and now > idle_until:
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
            idle_until = clock() + IDLE_EXIT


class ThreadRuntime:
    wire = ThreadWire
    signal = ThreadSignal

    def __init__(self) -> None:
        self.stopped = False
        self.mutex = threading.RLock()
        self._tickers: list[ThreadTicker] = []
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._callbacks: deque[Callable[[], object]] = deque()
        self._callback_threads = 0

    def ticker(self, name: str, work: Callable[[], Job[None]]) -> ThreadTicker:
        ticker = ThreadTicker(self, name, work)
        self._tickers.append(ticker)
        return ticker

    def spawn(self, name: str, work: Callable[[], Job[None]]) -> None:
        # Thread.start waits for the new thread, which our caller must not do under the mutex.
        thread = threading.Thread(target=lambda: drive(work()), name=name, daemon=True)
        _thread.start_new_thread(self._start, (thread,))

    def _start(self, thread: threading.Thread) -> None:
        try:
            thread.start()
        except RuntimeError:  # There was room for only one more.
            thread.run()
        else:
            with self.mutex:
                self._threads.add(thread)

    def notify(self, callback: Callable[[], object]) -> None:
        with self.mutex:
            self._callbacks.append(callback)
            if self._callback_threads == CALLBACK_THREADS:
                return
            # Python 3.12 starts no thread once the interpreter is exiting.
            with contextlib.suppress(RuntimeError):
                self.spawn("redlock-callback", self._run_callbacks)
                self._callback_threads += 1

    async def _run_callbacks(self) -> None:
        while True:
            with self.mutex:
                if not self._callbacks:
                    self._callback_threads -= 1
                    return
                callback = self._callbacks.popleft()
            try:
                callback()
            except BaseException:
                log.exception("an on_lost callback raised")

    async def shielded(self, job: Job[None]) -> None:
        await job

    async def stop(self) -> None:
        self.stopped = True
        for ticker in self._tickers:
            ticker.signal.set()
        with self.mutex:
            threads = set(self._threads) - {threading.current_thread()}
        deadline = clock() + JOIN_TIME
        for thread in threads:
            thread.join(max(deadline - clock(), 0))
