"""Blocking waits that an exception from another thread can end.

Python delivers such an exception only between bytecodes, so no call here blocks for long.
"""

from __future__ import annotations

import _thread
import contextlib
import operator
import select
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Any

from redlock_py.runtime import system_clock

SLICE = 0.5


def in_slices(wait: Callable[[float], object], timeout: float) -> bool:
    """Call `wait` until it gives something true, or the time is up."""
    deadline = system_clock() + timeout
    while not wait(min(max(timeout, 0), SLICE)):
        if (timeout := deadline - system_clock()) <= 0:
            return False
    return True


def readable(sockets: Sequence[Any], timeout: float) -> list[int]:
    """The descriptors of those that can be read, as soon as there is one."""
    if not hasattr(select, "poll"):
        return [each.fileno() for each in select.select(sockets, [], [], timeout)[0]]
    poller = select.poll()
    for each in sockets:
        poller.register(each, select.POLLIN)
    return [number for number, _ in poller.poll(timeout * 1000)]


def start_thread(function: Callable[[], object]) -> threading.Lock | None:
    """Start a bare thread. The lock comes free once the thread will never need the GIL again.

    `None` if no thread can start: the process is at its limit, or Python 3.12 is exiting.
    """
    ended = threading.Lock()
    ended.acquire()
    try:
        # Both steps are called from C, so no bytecode follows the release.
        _thread.start_new_thread(list, (map(operator.call, (function, ended.release)),))
    except RuntimeError:
        return None
    return ended


class ThreadSignal:
    """A `Signal` for a thread or greenlet."""

    __slots__ = ("_gate",)

    def __init__(self) -> None:
        self._gate = threading.Lock()
        self._gate.acquire()

    def set(self) -> None:
        try:  # noqa: SIM105  A context manager would take several times as long.
            self._gate.release()
        except RuntimeError:  # It was set already.
            pass

    async def wait(self, timeout: float) -> bool:
        return in_slices(self._wait, timeout)

    def _wait(self, timeout: float) -> bool:
        return self._gate.acquire(True, timeout)


class Doorbell:
    """Lets any thread wake one that waits on sockets."""

    def __init__(self) -> None:
        self.socket, self._button = socket.socketpair()
        self._button.setblocking(False)
        self._mutex = threading.RLock()  # Or a ring could go to a descriptor that was just reused.

    def ring(self) -> None:
        with self._mutex, contextlib.suppress(BlockingIOError):
            if self._button.fileno() >= 0:
                self._button.send(b"\0")

    def answer(self) -> None:
        self.socket.recv(4096)

    def close(self) -> None:
        with self._mutex:
            self._button.close()
            self.socket.close()
