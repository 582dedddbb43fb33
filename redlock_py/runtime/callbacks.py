"""Runs users' callbacks on threads, so that one which blocks holds up no other."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable

from redlock_py.runtime import Coro, log


class Callbacks:
    """While any is queued there is a thread that is in none, up to `most` threads."""

    def __init__(
        self,
        mutex: threading.RLock,
        spawn: Callable[[Callable[[], Coro[None]]], None],
        most: int,
    ) -> None:
        self._mutex = mutex
        self._spawn = spawn
        self._most = most
        self._queue: deque[Callable[[], object]] = deque()
        self._threads = self._busy = 0

    def add(self, callback: Callable[[], object]) -> None:
        with self._mutex:
            self._queue.append(callback)
            self._keep_one_free()

    def _keep_one_free(self) -> None:
        if self._queue and self._busy == self._threads < self._most:
            # Python 3.12 starts no thread once the interpreter is exiting.
            with contextlib.suppress(RuntimeError):
                self._spawn(self._run)
                self._threads += 1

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
