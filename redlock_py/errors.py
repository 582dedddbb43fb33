"""Every error that the library raises, apart from `ValueError` and `TypeError` for arguments."""

from collections.abc import Iterable


class LockError(Exception):
    """The base of all errors. `name` is the lock concerned, or `None` if there is none."""

    def __init__(self, message: str, *, name: str | None = None) -> None:
        super().__init__(message)
        self.name = name


class LockTimeout(LockError, TimeoutError):
    """Somebody else held the lock for the whole wait, or a rate limiter had no permits."""

    retry_after: float | None = None
    """From a rate limiter: the seconds until the call could pass if nobody else asked."""


class LockLost(LockError):
    """The lease ended before release.

    `reason` says why. `interrupted` is true if an `async with` block was cancelled because of
    it, and false if the block ran to its end.
    """

    def __init__(self, message: str, *, name: str | None = None, reason: str = "") -> None:
        super().__init__(message, name=name)
        self.reason = reason
        self.interrupted = False


class NotOwner(LockError, RuntimeError):
    """Release by someone who holds nothing, or settling a grant that has nothing to settle."""


class DeadlockError(LockError, RuntimeError):
    """The owner would wait for itself."""


class Unavailable(LockError, ConnectionError):
    """The server, its replicas or the quorum cannot be reached."""


class UnsafeServer(LockError):
    """The server's settings or permissions rule out safe locking."""


class ClientClosed(LockError, RuntimeError):
    """The client was used after `close()`."""


class CountDiffers(LockError, ValueError):
    """A latch was given another count than the one that it has."""


class Outage(Unavailable):
    """Internal: a failure that may pass, so the request is worth sending again."""


class Stalled(Outage):
    """Internal: silence, or a server that is not ready. Unlike a refusal, it is no sign of a wrong
    address, so it is ridden out even at first contact."""


class NotPrimary(UnsafeServer):
    """Internal: the given address leads to a replica. It is wrong, or about to move."""


class UnexpectedReply(LockError):
    """Internal: an error reply whose cause is unknown, so it says nothing about a hold."""


def outage_from(causes: Iterable[object], message: str) -> Outage:
    """One error for several servers that have all failed."""
    return (Stalled if any(isinstance(each, Stalled) for each in causes) else Outage)(message)


def public(error: LockError, name: str | None = None, noun: str = "lock") -> LockError:
    """An error from the lower layers, which know no names, as a user should see it."""
    if isinstance(error, LockLost) and name is not None:
        return lock_lost(name, error.reason)
    kind = Unavailable if isinstance(error, Outage) else type(error)
    kind = {UnexpectedReply: LockError, NotPrimary: UnsafeServer}.get(kind, kind)
    return kind(str(error) if name is None else f"{noun} {name!r}: {error}", name=name)


def lock_lost(name: str, reason: str) -> LockLost:
    return LockLost(f"lock {name!r} was lost: {reason}", name=name, reason=reason)


def not_owner(name: str) -> NotOwner:
    message = (
        f"lock {name!r} cannot be released: this owner does not hold it. If another thread or "
        "task took it, pass its Hold along and call hold.release()"
    )
    return NotOwner(message, name=name)
