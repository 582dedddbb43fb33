"""Who is calling: a thread, greenlet, task or pool job, in one `contextvars` context."""

from __future__ import annotations

import asyncio
import gc
import itertools
import os
import socket
import threading
import weakref
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any

from redlock_py.core.jobs import Jobs, is_over
from redlock_py.runtime import forks

if TYPE_CHECKING:
    from redlock_py.core.lease import Lease
    from redlock_py.core.multi import Bundle
    from redlock_py.core.waiting import Waiter
    from redlock_py.protocols.store import Store


class _Life:
    """Stands for a thread. Unlike its ident it is never reused, and it dies with the thread."""

    def __init__(self) -> None:
        self.jobs = Jobs()


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.life = _Life()


_thread = _PerThread()
_probe: ContextVar[None] = ContextVar("redlock_py.probe")
_owners: dict[tuple[int, int], Owner] = {}
_numbers = itertools.count(1)
_host = socket.gethostname().replace(" ", "_") or "unknown"


class Owner:
    """One caller's identity, and what it holds."""

    __slots__ = (
        "_lives",
        "_thread",
        "acting_as",
        "blocks",
        "bundles",
        "label",
        "leases",
        "lent",
        "transient",
        "waiters",
        "who",
    )

    def __init__(self, context: Context, runner: object, name: str) -> None:
        self.label = f"{name}#{next(_numbers)}"
        self.who = f"{os.getpid()} {_host} {self.label}".encode(errors="replace")
        self.leases: dict[tuple[Store, bytes], tuple[Lease, ...]] = {}
        self.bundles: dict[tuple[Store, frozenset[str]], Bundle] = {}
        self.waiters: list[Waiter] = []
        self.acting_as: Owner | None = None
        self.lent: list[Owner] = []  # Those acting as this owner.
        # What each running `with` took, and who runs it. Not the `Block`, which keeps a `Hold`.
        self.blocks: dict[int, tuple[Lease | Bundle, Owner]] = {}
        # Whether its thread outlives it. For a bare context, that shows only when the context ends.
        self.transient = runner is not _thread.life
        self._thread = weakref.ref(_thread.life)

        key, owners = (id(context), id(runner)), _owners

        def forget(_: object) -> None:
            if (owner := owners.pop(key, None)) and owner.thread_alive:
                owner.transient = True

        self._lives: list[weakref.ref[Any]] = [
            weakref.ref(each, forget) for each in (context, runner)
        ]
        owners[key] = self

    @property
    def finished(self) -> bool:
        """Whether its thread, task, job or context is over."""
        context, runner = (life() for life in self._lives)
        if context is None or runner is None:
            return True
        return runner.done() if asyncio.isfuture(runner) else is_over(runner)

    @property
    def ended(self) -> bool:
        """Whether no code can run as this owner any more, short of a new `as_owner`."""
        return self.finished and not self.lent

    @property
    def thread_alive(self) -> bool:
        return self._thread() is not None

    @property
    def on_calling_thread(self) -> bool:
        return self._thread() is _thread.life

    def openers(self, lease: Lease) -> list[Owner]:
        """Who runs each of the `with` blocks that took this lease."""
        return [opener for held, opener in self.blocks.copy().values() if lease in held.leases]

    def outside_blocks(self, held: Lease | Bundle) -> int:
        """How many of a hold's acquires belong to no running `with`. Needs the engine's mutex."""
        return held.depth - sum(each is held for each, _ in self.blocks.copy().values())


def current_owner(acting: bool = True) -> Owner:
    """With `acting=False`, the calling code's own identity, whoever it may be acting as."""
    forks.notice()
    # A variable's value is inherited by copies of a context, so it cannot tell a parent from its
    # children, nor when the parent has gone. Only the Context object can, and CPython shows it
    # nowhere but as the first thing that a Token refers to.
    context = gc.get_referents(_probe.set(None))[0]
    loop = asyncio._get_running_loop()
    runner: object = (task := loop and asyncio.current_task(loop))
    if task is None:
        life = _thread.life
        runner = (life.jobs.possible and life.jobs.current()) or life
    owner = _owners.get((id(context), id(runner))) or Owner(
        context, runner, task.get_name() if task else threading.current_thread().name
    )
    return (acting and owner.acting_as) or owner


def forget_all() -> None:
    """In a forked child: everybody is somebody new, and the thread may become a pool's worker."""
    _owners.clear()
    _thread.life.jobs = Jobs()
