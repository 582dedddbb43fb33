"""Notices that this process is a forked child, even if the fork ran none of Python's hooks."""

import contextlib
import gc
import mmap
import os
import socket
import stat
import sys
import threading
from collections.abc import Callable
from typing import Any

MADV_WIPEONFORK = 18

in_child: list[Callable[[], None]] = []
"""What to run in each new process. A handler that is interrupted is run again."""


def _wiped_on_fork() -> mmap.mmap | bytearray:
    """A byte that Linux zeroes in a child, which may have the id of an ancestor: pids are reused,
    and start again in a new namespace."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            page = mmap.mmap(-1, 1, mmap.MAP_PRIVATE)
            page.madvise(MADV_WIPEONFORK)
            return page
    return bytearray(1)


_pid = os.getpid()
_unforked = _wiped_on_fork()
_unforked[0] = 1
_resetting = 0  # The process in which the handlers are running.
_guards: dict[int, threading.RLock] = {}  # By process, as an inherited one may be locked for good.


def notice() -> None:
    """Call this before using any state that a parent process may have left."""
    if os.getpid() != _pid or not _unforked[0]:
        _reset(os.getpid())


def _reset(pid: int) -> None:
    global _pid, _resetting
    with _guards.setdefault(pid, threading.RLock()):
        if _resetting == pid or (_pid == pid and _unforked[0]):
            return  # A handler called `notice`, or another thread was first.
        collecting = gc.isenabled()
        try:
            gc.disable()  # A collected generator would leave its `with` on half-reset state.
            _resetting = pid
            for handler in in_child:
                handler()
            _pid, _unforked[0] = pid, 1  # Last, so that other threads wait for the handlers.
        finally:
            _resetting = 0
            if collecting:
                gc.enable()


def unlock(mutex: Any) -> None:
    """In a child: free a reentrant lock that one of the parent's other threads may have had."""
    if not mutex._is_owned():
        with contextlib.suppress(AttributeError):  # A green lock's holder lives on in the child.
            mutex._at_fork_reinit()


def in_uwsgi_master() -> bool:
    """Whether uWSGI may fork this process at any time, from C."""
    uwsgi: Any = sys.modules.get("uwsgi")
    # Without --master, the process that loads the application forks, and becomes a worker.
    return (
        hasattr(uwsgi, "masterpid")
        and uwsgi.worker_id() == 0
        and uwsgi.masterpid() in (0, os.getpid())
    )


def _identity(number: int) -> object:
    """What tells the socket behind a descriptor from any other. `None` if that cannot be told."""
    with contextlib.suppress(OSError):
        status = os.fstat(number)
        if status.st_ino:
            return status.st_dev, status.st_ino
        if stat.S_ISSOCK(status.st_mode):  # macOS gives every TCP socket the inode 0.
            blocking = os.get_blocking(number)
            # Not `socket.socket`, which may be gevent's.
            with contextlib.closing(socket.SocketType(fileno=socket.dup(number))) as copy:
                os.set_blocking(number, blocking)  # Wrapping it has applied any default timeout.
                return copy.getsockname(), copy.getpeername()
    return None


class Descriptor:
    """A socket's file descriptor, which a child may close and reuse before it notices the fork."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._identity = _identity(number) if os.name == "posix" else None

    def disown(self) -> None:
        """Put /dev/null in the socket's place.

        Its object may then be closed as usual, without shutting down the parent's connection or
        taking it out of an epoll set that the parent shares.
        """
        with contextlib.suppress(OSError), open(os.devnull) as nothing:
            if self._unchanged():
                os.dup2(nothing.fileno(), self._number, inheritable=False)

    def shut_down(self) -> None:
        """End the connection. Closing it would leave it open in any child that inherited it."""
        notice()
        with contextlib.suppress(OSError):
            if self._unchanged():
                with socket.socket(fileno=socket.dup(self._number)) as copy:
                    copy.shutdown(socket.SHUT_RDWR)

    def _unchanged(self) -> bool:
        return self._identity is not None and _identity(self._number) == self._identity
