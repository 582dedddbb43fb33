"""The part of `Hold` that both faces share."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self

from redlock_py.core import arguments
from redlock_py.core.extend import extend
from redlock_py.core.lease import Lease
from redlock_py.core.multi import Bundle
from redlock_py.core.owner import current_owner
from redlock_py.core.release import release
from redlock_py.errors import LockLost
from redlock_py.runtime import Job, forks

Held = Lease | Bundle

innermost: ContextVar[Any] = ContextVar("redlock_py.current_hold", default=None)


@contextlib.contextmanager
def running_under(hold: BaseHold) -> Iterator[None]:
    token = innermost.set(hold)
    try:
        yield
    finally:
        innermost.reset(token)


def hold_of(held: Held) -> Any:
    """The user's view of a hold. It is referred to weakly, so we can tell if anybody kept it."""
    hold = held.hold and held.hold()
    if hold is None:
        hold = held.engine.hold_class(held)
        held.hold = weakref.ref(hold)
    return hold


def release_once(held: Held) -> Job[None]:
    forks.notice()
    return held.release() if isinstance(held, Bundle) else release(held)


class BaseHold:
    __slots__ = ("__weakref__", "_held", "_parts")

    def __init__(self, held: Held) -> None:
        self._held = held
        # Whoever keeps this hold keeps each of its names.
        self._parts = [hold_of(each) for each in held.leases] if isinstance(held, Bundle) else ()

    @property
    def name(self) -> str:
        return self._held.name

    @property
    def token(self) -> int | None:
        """The fencing token: greater than that of every earlier grant of the name.

        `None` for `simple_lock` and `redisson_lock`. For `multi_lock`, the greatest of `tokens`.
        """
        return max(lease.token for lease in self._held.leases) or None

    @property
    def tokens(self) -> dict[str, int]:
        """The fencing token of each name."""
        return {lease.name: lease.token for lease in self._held.leases if lease.token}

    @property
    def lost(self) -> bool:
        """Whether the lease ended before release. Needs no I/O, and never turns false again."""
        return self._loss() is not None

    def check(self) -> None:
        """Raise `LockLost` if `lost`."""
        if (loss := self._loss()) is not None:
            raise loss

    def on_lost(self, callback: Callable[[Self], object]) -> None:
        """Have `callback(hold)` called once if the hold is lost, or already was."""
        if not callable(callback):
            raise TypeError(f"callback must be callable, not {callback!r}")
        forks.notice()
        held, first = self._held, threading.Lock()

        def call() -> object:
            hold = hold_of(held)  # Not `self`, which would count as kept for ever.
            return callback(hold) if hold.lost and first.acquire(False) else None

        for lease in held.leases:
            lease.watch(call)

    @contextlib.contextmanager
    def as_owner(self) -> Iterator[Self]:
        """Act as this hold's owner, so that nested calls in this thread or task re-enter."""
        actor, owner = current_owner(acting=False), self._held.owner
        before, actor.acting_as = actor.acting_as, None if actor is owner else owner
        owner.lent.append(actor)
        try:
            yield self
        finally:
            owner.lent.remove(actor)
            actor.acting_as = before

    def __repr__(self) -> str:
        state = "lost" if self.lost else f"depth {self._held.depth}"
        return f"<Hold {self.name!r} token {self.token} {state}>"

    def _loss(self) -> LockLost | None:
        held = self._held
        if isinstance(held, Bundle):
            return held.loss()
        return held.error() if held.lost else None

    def _extend(self, ttl: object) -> Job[None]:
        leases = self._held.leases
        longest = leases[0].options.max_ttl
        return extend(leases, None if ttl is None else arguments.lease(ttl, "ttl", longest))
