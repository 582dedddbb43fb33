"""Runs users' callbacks on threads, so that one which blocks holds up no other."""

from collections import deque
from collections.abc import Callable

from redlock_py.runtime import SPAWN_RETRY, Runtime, log


class Callbacks:
    """While any is queued there is a thread that is in none, up to `most` threads."""

    def __init__(self, runtime: Runtime, most: int) -> None:
        self._mutex = runtime.mutex
        self._runtime = runtime
        self._most = most
        self._queue: deque[Callable[[], object]] = deque()
        self._threads = self._busy = 0
        self._retry = runtime.alarm(self._try_again)

    def add(self, callback: Callable[[], object]) -> None:
        with self._mutex:
            self._queue.append(callback)
            self._keep_one_free()

    def _keep_one_free(self) -> None:
        if self._queue and self._busy == self._threads < self._most:
            if self._runtime.spawn("redlock-callback", self._run):
                self._threads += 1
            else:
                self._retry.wake_by(self._runtime.clock() + SPAWN_RETRY)

    async def _try_again(self) -> None:
        with self._mutex:
            self._keep_one_free()

    async def _run(self) -> None:
        while True:
            with self._mutex:
                if not self._queue:
                    self._threads -= 1
                    return
                callback = self._queue.popleft()
                self._busy += 1
                self._keep_one_free()
            try:
                callback()
            except BaseException:
                log.exception("an on_lost callback raised")
            with self._mutex:
                self._busy -= 1
