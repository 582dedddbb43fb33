"""Ends the sync face's idle threads before a call returns, while a fork is likely to follow.

A fork from C, as uWSGI's, does not reset the GIL. If another thread has it or is waiting for it at
that moment, the child hangs before it runs any Python. Even a sleeping thread wakes for its timer,
so only one that has ended is safe.

Restarting threads for each lock is too slow to do for ever. It is done for a process's first
calls, which is when servers fork their workers, for the first after an idle spell, and for all
calls in a uWSGI master.
"""

import sys
from typing import Protocol

from redlock_py.runtime import forks, system_clock

FIRST_CALLS = 64
IDLE_SPELL = 10.0
DRAIN_TIME = 0.25
MASTER_DRAIN_TIME = 5.0  # Long enough for a request to a silent server to time out.


class Drainable(Protocol):
    """A runtime with threads."""

    def can_drain(self) -> bool: ...

    def drain(self, deadline: float) -> bool: ...


calls_left = FIRST_CALLS
_gave_up = False  # A server was silent or a callback slow, so later calls do not wait.
threaded: set[Drainable] = set()  # Those that have started threads, while calls are left.
forks.in_child.append(threaded.clear)


def thread_started(runtime: Drainable, idle_for: float) -> None:
    global calls_left
    if idle_for > IDLE_SPELL and not _gave_up:
        calls_left = FIRST_CALLS
    if calls_left:
        threaded.add(runtime)


def after_call() -> None:
    global calls_left, _gave_up
    forks.notice()
    in_master = forks.in_uwsgi_master()
    if not in_master:
        calls_left = max(calls_left - 1, 0)
    runtimes = list(threaded)
    # With a lock held a thread must stay, and an interrupt here would hide a successful acquire.
    if all(each.can_drain() for each in runtimes) and not sys.is_finalizing():
        deadline = system_clock() + (MASTER_DRAIN_TIME if in_master else DRAIN_TIME)
        for runtime in runtimes:
            if not runtime.drain(deadline) and not in_master:
                calls_left, _gave_up = 0, True
    if not calls_left:
        threaded.clear()
