"""Distributed locks on Redis. `redlock_py.asyncio` has the same names, awaited."""

from redlock_py.api.client import ReadWriteLock
from redlock_py.api.hold import innermost
from redlock_py.errors import (
    ClientClosed,
    DeadlockError,
    LockError,
    LockLost,
    LockTimeout,
    NotOwner,
    Unavailable,
    UnsafeServer,
)
from redlock_py.info import Event, HolderInfo, Leader, LockInfo, WaiterInfo
from redlock_py.sync.client import Client, Redlock
from redlock_py.sync.election import Election, Term
from redlock_py.sync.hold import Hold, Pipeline
from redlock_py.sync.latch import Latch
from redlock_py.sync.limiter import Grant, RateLimiter
from redlock_py.sync.lock import Lock
from redlock_py.sync.once import Once

__version__ = "0.3.0"

__all__ = [
    "Client",
    "ClientClosed",
    "DeadlockError",
    "Election",
    "Event",
    "Grant",
    "Hold",
    "HolderInfo",
    "Latch",
    "Leader",
    "Lock",
    "LockError",
    "LockInfo",
    "LockLost",
    "LockTimeout",
    "NotOwner",
    "Once",
    "Pipeline",
    "RateLimiter",
    "ReadWriteLock",
    "Redlock",
    "Term",
    "Unavailable",
    "UnsafeServer",
    "WaiterInfo",
    "current_hold",
]


def current_hold() -> Hold | None:
    """The hold of the innermost running `synchronized` function, or `None` outside any."""
    hold: Hold | None = innermost.get()
    return hold
