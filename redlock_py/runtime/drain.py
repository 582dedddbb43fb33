"""In a uWSGI master, ends the sync face's idle threads before each call returns.

uWSGI forks from C, which does not reset the GIL. If another thread has it or is waiting for it at
that moment, the child hangs before it runs any Python. Even a sleeping thread wakes for its timer,
so only one that has ended is safe.
"""

import sys
from typing import Protocol

from redlock_py.runtime import forks, system_clock

DRAIN_TIME = 5.0  # Long enough for a request to a silent server to time out.


class Drainable(Protocol):
    """A runtime with threads."""

    def can_drain(self) -> bool: ...

    def drain(self, deadline: float) -> None: ...


threaded: set[Drainable] = set()  # Those that have threads. It stays empty in any other process.
forks.in_child.append(threaded.clear)


def thread_started(runtime: Drainable) -> None:
    if forks.in_uwsgi_master():
        threaded.add(runtime)


def after_call() -> None:
    forks.notice()
    if not forks.in_uwsgi_master():  # With no --master, it has become a worker.
        threaded.clear()
    runtimes = list(threaded)
    # With a lock held a thread must stay, and an interrupt here would hide a successful acquire.
    if all(each.can_drain() for each in runtimes) and not sys.is_finalizing():
        deadline = system_clock() + DRAIN_TIME
        for runtime in runtimes:
            runtime.drain(deadline)
