"""Who is calling: a thread, greenlet or task, in one `contextvars` context."""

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

from redlock_py.runtime import forks

if TYPE_CHECKING:
    from redlock_py.core.lease import Lease
    from redlock_py.core.multi import Bundle
    from redlock_py.core.waiting import Waiter
    from redlock_py.protocols.store import Store


class _Life:
    """Stands for a thread. Unlike its ident it is never reused, and it dies with the thread."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.life = _Life()


_thread = _PerThread()
_probe: ContextVar[None] = ContextVar("redlock_py.probe")
_owners: dict[tuple[int, int], Owner] = {}
_numbers = itertools.count(1)
_host = socket.gethostname().replace(" ", "_") or "unknown"


class Owner:
    __slots__ = (
        "_lives",
        "acting_as",
        "blocks",
        "bundles",
        "label",
        "leases",
        "lent",
        "waiters",
        "who",
    )

    def __init__(self, context: Context, runner: asyncio.Task[Any] | _Life) -> None:
        name = threading.current_thread().name if isinstance(runner, _Life) else runner.get_name()
        self.label = f"{name}#{next(_numbers)}"
        self.who = f"{os.getpid()} {_host} {self.label}".encode(errors="replace")
        self.leases: dict[tuple[Store, bytes], tuple[Lease, ...]] = {}
        self.bundles: dict[tuple[Store, frozenset[str]], Bundle] = {}
        self.waiters: list[Waiter] = []
        self.acting_as: Owner | None = None
        self.lent: list[Owner] = []  # Those acting as this owner.
        self.blocks = 0  # Its `with` blocks that are running.

        key, owners = (id(context), id(runner)), _owners
        self._lives: list[weakref.ref[Any]] = [
            weakref.ref(each, lambda _: owners.pop(key, None)) for each in (context, runner)
        ]
        owners[key] = self

    @property
    def ended(self) -> bool:
        """Whether no code can run as this owner any more, short of a new `as_owner`."""
        context, runner = (life() for life in self._lives)
        done = context is None or runner is None or (type(runner) is not _Life and runner.done())
        return done and not self.lent


def current_owner(acting: bool = True) -> Owner:
    """With `acting=False`, the calling code's own identity, whoever it may be acting as."""
    forks.notice()
    # A variable's value is inherited by copies of a context, so it cannot tell a parent from its
    # children, nor when the parent has gone. Only the Context object can, and CPython shows it
    # nowhere but as the first thing that a Token refers to.
    context = gc.get_referents(_probe.set(None))[0]
    loop = asyncio._get_running_loop()
    runner = (loop and asyncio.current_task(loop)) or _thread.life
    owner = _owners.get((id(context), id(runner))) or Owner(context, runner)
    return (acting and owner.acting_as) or owner


def forget_all() -> None:
    """In a forked child: everybody is somebody new."""
    _owners.clear()
