"""Who is calling: a thread, greenlet, task or pool job, in one `contextvars` context."""

import asyncio
import gc
import itertools
import os
import socket
import sys
import threading
import weakref
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any

from redlock_py.core.state import Owner
from redlock_py.owners.jobs import Jobs, is_over
from redlock_py.runtime import forks, running_loop


class _Life:
    """Stands for a thread. Unlike its ident it is never reused, and it dies with the thread."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.life = _Life()


_thread = _PerThread()
_probe: ContextVar[None] = ContextVar("redlock_py.probe")
_numbers = itertools.count(1)
_host = socket.gethostname().replace(" ", "_") or "unknown"
_owners: dict[tuple[int, int], Owner] = {}


def current_owner(acting: bool = True) -> Owner:
    """With `acting=False`, the calling code's own identity, whoever it may be acting as."""
    forks.notice()
    context, runner = current_context(), current_runner()
    owner = _owners.get((id(context), id(runner))) or _new_owner(context, runner)
    return (acting and owner.acting_as) or owner


def _new_owner(context: object, runner: object) -> Owner:
    key, owners = (id(context), id(runner)), _owners

    def forget(_: object) -> None:
        if (owner := owners.pop(key, None)) and owner.thread_alive:
            owner.transient = True

    owner = owners[key] = Identity(context, runner, forget)
    return owner


def current_context() -> object:
    # A variable's value is inherited by copies of a context, so it cannot tell a parent from its
    # children, nor when the parent has gone. Only the Context object can, and CPython shows it
    # nowhere but as the first thing that a Token refers to.
    return gc.get_referents(_probe.set(None))[0]


def _check_interpreter() -> None:
    """If this went unnoticed, every caller would be one owner, and would re-enter any lock."""
    context = Context()
    if context.run(lambda: gc.get_referents(_probe.set(None))[:1]) != [context] or (
        context.run(current_context) is not context
    ):
        raise ImportError("redlock_py cannot tell contextvars contexts apart on this interpreter")


_check_interpreter()


def current_runner() -> object:
    """What runs the caller: its task, or else its pool job, or else its thread."""
    loop = running_loop()
    if loop is not None and (task := asyncio.current_task(loop)) is not None:
        return task
    stack = _current_stack()
    try:
        jobs = stack.redlock_jobs
    except AttributeError:
        jobs = stack.redlock_jobs = Jobs()
    return (jobs.possible and jobs.current()) or _thread.life


def _current_stack() -> Any:
    """A thread has several if it runs greenlets, and any of them may be a pool's worker."""
    greenlets = sys.modules.get("greenlet._greenlet")
    return greenlets.getcurrent() if greenlets else _thread.life


def forget_all() -> None:
    """In a forked child, everybody is somebody new, and its thread may become a pool's worker."""
    _owners.clear()
    _current_stack().redlock_jobs = Jobs()


class Identity(Owner):
    """A runner in a context. It keeps neither alive, and calls `on_end` when either has gone."""

    def __init__(self, context: object, runner: object, on_end: Callable[[object], None]) -> None:
        is_task = isinstance(runner, asyncio.Task)
        name = runner.get_name() if is_task else threading.current_thread().name  # type: ignore[attr-defined]
        label = f"{name}#{next(_numbers)}"
        who = f"{os.getpid()} {_host} {label}".encode(errors="replace")
        who = who.replace(b"\0", b"").replace(b"\t", b" ")  # Those end the owner in the terms.
        # For a bare context, it shows only when the context ends that its thread outlives it.
        super().__init__(label, who, transient=runner is not _thread.life)
        self._thread = weakref.ref(_thread.life)
        self._lives = [weakref.ref(each, on_end) for each in (context, runner)]

    @property
    def finished(self) -> bool:
        context, runner = (life() for life in self._lives)
        if context is None or runner is None:
            return True
        return runner.done() if asyncio.isfuture(runner) else is_over(runner)

    @property
    def thread_alive(self) -> bool:
        return self._thread() is not None

    @property
    def on_calling_thread(self) -> bool:
        return self._thread() is _thread.life
