"""Checks what users pass, before any I/O."""

import enum
import math
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypedDict

from redlock_py.core.target import LONGEST_LEASE, Options

Duration = float | timedelta

SHORTEST_LEASE = 0.05
LONGEST_NAME = 1024


class Default(enum.Enum):
    """Stands for an argument that was left out, where `None` means something else."""

    DEFAULT = "the handle's"


class LockOptions(TypedDict, total=False):
    """The keywords that every primitive takes."""

    ttl: Duration | None
    """How long the lock outlives a holder that has died. It does not limit the work."""

    renew: bool
    """With `False`, the lease is not renewed, and ends after `ttl`."""

    timeout: Duration | None
    """How long to wait for the lock. `None` is for ever, and 0 tries once."""

    max_hold: Duration | None
    """When to stop renewing, so that work which hangs gives the lock up."""

    cancel_on_loss: bool
    """In asyncio: whether an `async with` block is cancelled if its lease is lost."""


def options(defaults: Options, given: LockOptions) -> Options:
    changes: dict[str, Any] = {}
    for what, value in given.items():
        if what == "cancel_on_loss" and defaults.cancel_on_loss is None:
            raise TypeError("cancel_on_loss needs redlock_py.asyncio: use hold.on_lost")
        if what in ("renew", "cancel_on_loss"):
            changes[what] = flag(value, what)
        elif what == "timeout":
            changes[what] = wait_time(value)
        elif what == "ttl":
            changes[what] = defaults.ttl if value is None else lease(value, what, defaults.max_ttl)
        elif what == "max_hold":
            changes[what] = math.inf if value is None else seconds(value, what)
            if not changes[what] > 0:
                raise ValueError(f"max_hold must be more than 0 seconds, not {value!r}")
        else:
            known = ", ".join(LockOptions.__annotations__)
            raise TypeError(f"unexpected keyword argument {what!r}: locks take {known}")
    return replace(defaults, **changes)


def flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{what} must be True or False, not {value!r}")
    return value


def count(value: object, what: str, least: int = 1, most: int = 10**9) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be a whole number, not {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{what} must be from {least} to {most:,}, not {value}")
    return value


def permits(value: int, limit: int) -> None:
    if count(value, "permits") > count(limit, "limit"):
        raise ValueError(f"permits ({value}) must not be more than limit ({limit})")


def seconds(value: object, what: str) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{what} must be a number of seconds or a timedelta, not {value!r}")
    return float(max(min(value, 1e18), -1e18)) if isinstance(value, int) else value


def lease(value: object, what: str, longest: float = LONGEST_LEASE) -> float:
    ttl = seconds(value, what)
    if not SHORTEST_LEASE <= ttl <= longest:
        most = "30 days" if longest == LONGEST_LEASE else f"max_ttl ({longest:g} s)"
        raise ValueError(f"{what} must be from 0.05 s to {most}, not {value!r}")
    return ttl


def wait_time(value: object, what: str = "timeout") -> float:
    timeout = -1 if value is None else seconds(value, what)
    # A timedelta of minus one second is a deadline that has passed, not a wish to wait for ever.
    if timeout == -1 and not isinstance(value, timedelta):
        return math.inf
    if not timeout >= 0:
        endless = "None or -1" if what == "timeout" else "math.inf"
        raise ValueError(f"{what} must be 0 or more, or {endless} for no limit, not {value!r}")
    return timeout


def acquire_time(blocking: object, timeout: object, default: float) -> float:
    """How long `acquire(blocking, timeout)` waits."""
    if blocking not in (True, False):
        raise TypeError(f"blocking must be True or False, not {blocking!r}: did you mean timeout=?")
    if timeout is Default.DEFAULT:
        return default if blocking else 0.0
    limit = wait_time(timeout)
    if not blocking and 0 < limit < math.inf:
        raise ValueError("timeout cannot be given with blocking=False")
    return limit if blocking else 0.0


def text(value: object, what: str = "name", least: int = 1, most: int = LONGEST_NAME) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    try:
        encoded = value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{what} must be valid Unicode, not {value[:80]!r}") from None
    if not least <= len(encoded) <= most:
        raise ValueError(f"{what} must be {least} to {most:,} bytes in UTF-8, not {len(encoded):,}")
    return encoded


def key_prefix(value: object) -> bytes:
    prefix = text(value, "prefix")
    if b"{" in prefix or b"}" in prefix:
        raise ValueError(f"prefix must have no braces, which Cluster reads as a tag: {value!r}")
    return prefix
