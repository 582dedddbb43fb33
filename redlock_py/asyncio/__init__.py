"""The face for asyncio: the same names as `redlock_py`, awaited."""

from redlock_py.api.client import ReadWriteLock
from redlock_py.api.hold import innermost
from redlock_py.asyncio.client import Client, Redlock
from redlock_py.asyncio.election import Election, Term
from redlock_py.asyncio.hold import Hold, Pipeline
from redlock_py.asyncio.latch import Latch
from redlock_py.asyncio.limiter import Grant, RateLimiter
from redlock_py.asyncio.lock import Lock
from redlock_py.asyncio.once import Once

__all__ = [
    "Client",
    "Election",
    "Grant",
    "Hold",
    "Latch",
    "Lock",
    "Once",
    "Pipeline",
    "RateLimiter",
    "ReadWriteLock",
    "Redlock",
    "Term",
    "current_hold",
]


def current_hold() -> Hold | None:
    """The hold of the innermost running `synchronized` function, or `None` outside any."""
    hold: Hold | None = innermost.get()
    return hold
