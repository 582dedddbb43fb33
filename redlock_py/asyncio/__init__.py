"""The face for asyncio: the same names as `redlock_py`, awaited."""

from __future__ import annotations

from redlock_py.asyncio.client import Client, Redlock
from redlock_py.asyncio.hold import Hold, Pipeline
from redlock_py.asyncio.lock import Lock
from redlock_py.core.client import ReadWriteLock
from redlock_py.core.hold import innermost

__all__ = ["Client", "Hold", "Lock", "Pipeline", "ReadWriteLock", "Redlock", "current_hold"]


def current_hold() -> Hold | None:
    """The hold of the innermost running `synchronized` function, or `None` outside any."""
    hold: Hold | None = innermost.get()
    return hold
