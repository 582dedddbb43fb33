"""What a fork and the interpreter's exit do to clients."""

import atexit
import os
import weakref
from typing import Any

from redlock_py.core.session import Session, all_sessions, sessions
from redlock_py.owners import identity
from redlock_py.runtime import forks, system_clock
from redlock_py.runtime.threads import ThreadRuntime, drive, helper_threads
from redlock_py.transport import connection

clients: weakref.WeakSet[Any] = weakref.WeakSet()
_inherited: list[Session] = []  # Never collected: their finalisers would act on the parent's loop.


def flush_events() -> None:
    """Give the listeners' threads a moment to catch up."""
    forks.notice()
    for session in all_sessions():
        if isinstance(runtime := session.events.runtime, ThreadRuntime):
            drive(session.events.flush(runtime))


def _after_fork_in_child() -> None:
    connection.disown_all()
    _inherited.extend(sessions)
    for session in sessions:  # First, as what follows may run finalisers that leave a `with`.
        session.runtime.disown()
        session.events.runtime.disown()
    for session in sessions:
        session.disown()
    identity.forget_all()
    sessions.clear()
    for client in clients:
        client._reset()


@atexit.register
def _close_all() -> None:
    forks.notice()
    closer, since = identity.current_owner(acting=False), system_clock()
    for session in all_sessions():  # An event loop may be running in a daemon thread.
        drive(session.outwait_stopped(closer, helper_threads(), since))
    for session in all_sessions():
        if isinstance(session.runtime, ThreadRuntime):  # The others end with their loops.
            session.stop_claims(closer, quietly=True)
            drive(session.close(None))


forks.in_child.append(_after_fork_in_child)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forks.notice)
