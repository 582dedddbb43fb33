"""What a fork and the interpreter's exit do to clients."""

from __future__ import annotations

import atexit
import contextlib
import os
import weakref
from typing import Any

from redlock_py.core import owner
from redlock_py.core.engine import Engine
from redlock_py.runtime import forks
from redlock_py.runtime.threads import ThreadRuntime, drive
from redlock_py.transport import link

clients: weakref.WeakSet[Any] = weakref.WeakSet()
engines: weakref.WeakSet[Engine] = weakref.WeakSet()  # One with holds outlives its client.
_inherited: list[Engine] = []  # Never collected: their finalisers would act on the parent's loop.


def _after_fork_in_child() -> None:
    link.disown_all()
    _inherited.extend(engines)
    for engine in engines:  # First, as what follows may run finalisers that leave a `with`.
        engine.runtime.disown()
    for engine in engines:
        engine.disown()
    owner.forget_all()
    engines.clear()
    for client in clients:
        client._reset()


@atexit.register
def _close_all() -> None:
    forks.notice()
    for engine in list(engines):
        if isinstance(engine.runtime, ThreadRuntime):  # The others end with their loops.
            engine.cease(owner.current_owner(acting=False), quietly=True)
            with contextlib.suppress(RuntimeError):  # Python 3.12 starts no thread by now.
                drive(engine.close(None))


forks.in_child.append(_after_fork_in_child)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forks.notice)
