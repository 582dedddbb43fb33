"""The part of `Hold` that both faces share."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self, cast

from redlock_py.api import arguments, reporting
from redlock_py.api.multi import Bundle, Multi
from redlock_py.api.reporting import Held
from redlock_py.core.flag import Flag
from redlock_py.core.session import Session
from redlock_py.core.state import Claim, Owner
from redlock_py.core.target import Target
from redlock_py.errors import LockLost
from redlock_py.owners.identity import current_owner
from redlock_py.owners.reentry import acquire
from redlock_py.runtime import LONGEST_SLEEP, Coro, forks
from redlock_py.stores.results import Busy

innermost: ContextVar[Any] = ContextVar("redlock_py.current_hold", default=None)


@contextlib.contextmanager
def running_under(hold: BaseHold) -> Iterator[None]:
    token = innermost.set(hold)
    try:
        yield
    finally:
        innermost.reset(token)


def take(
    session: Session, target: Target | Multi, owner: Owner, timeout: float
) -> Coro[Held | Busy]:
    job: Coro[Held | Busy]
    if isinstance(target, Multi):
        job = target.acquire(session, owner, timeout)
    else:
        job = acquire(session, target, owner, timeout)
    return reporting.acquiring(session, target, job) if session.events.heard else job


Take = Callable[[Session, Any, Owner, float], Coro[Held | Busy]]
"""`take`, or what a recipe does in its place."""


def release_once(session: Session, held: Held) -> Coro[None]:
    forks.notice()
    job = held.release(session) if isinstance(held, Bundle) else session.releases.release((held,))
    return job if held.report is None else reporting.releasing(session, held, job)


class BaseHold:
    """The user's view of what is held."""

    __slots__ = ("__weakref__", "_claims", "_held", "_kept", "_parts", "_session")
    _kept: tuple[object, ...]  # Unset until it is needed.

    def __init__(self, session: Session, held: Held) -> None:
        self._session = session
        self._held = held
        self._claims = held.claims
        # Whoever keeps this hold keeps each of its names.
        self._parts = (
            [self._of(session, c) for c in held.claims] if isinstance(held, Bundle) else ()
        )

    @classmethod
    def _of(cls, session: Session, held: Held) -> Self:
        """The one view of `held`. It is referred to weakly, so we can tell if anybody kept it."""
        hold = held.hold and held.hold()
        if hold is None:
            hold = cls(session, held)
            held.hold = weakref.ref(hold)
        return cast(Self, hold)

    @property
    def name(self) -> str:
        return self._held.target.name

    @property
    def token(self) -> int:
        """The fencing token: greater than that of every earlier grant of the name.

        `None` for `simple_lock` and `redisson_lock`. For `multi_lock`, the greatest of `tokens`.
        """
        return max(claim.lease.token for claim in self._claims) or None  # type: ignore[return-value]

    @property
    def tokens(self) -> dict[str, int]:
        """The fencing token of each name."""
        return {each.target.name: each.lease.token for each in self._claims if each.lease.token}

    @property
    def item(self) -> Any:
        """Which of a pool's items it has: a `str` or an `int`, as in the list. Otherwise `None`."""
        return self._claims[0].entry.item

    @property
    def lost(self) -> bool:
        """Whether the lease ended before release. Needs no I/O, and never turns false again."""
        return self._loss() is not None

    @property
    def remaining(self) -> float:
        """The seconds for which the lease can still be trusted, or 0. Sends no request.

        Straight after a wait, it may block for the round trip that brings the full lease.
        """
        forks.notice()
        for claim in self._claims:
            self._session.losses.await_full_lease(claim)
        return self._time_left()

    def _time_left(self) -> float:
        if self._over:
            return 0.0
        deadline = min(self._session.losses.deadline(claim) for claim in self._claims)
        return max(deadline - self._session.runtime.clock(), 0.0)

    def check(self) -> None:
        """Raise `LockLost` if `lost`."""
        if (loss := self._loss()) is not None:
            raise loss

    def on_lost(self, callback: Callable[[Self], object]) -> None:
        """Have `callback(hold)` called once if the hold is lost, or already was."""
        if not callable(callback):
            raise TypeError(f"callback must be callable, not {callback!r}")
        forks.notice()
        view, session, held, first = self._of, self._session, self._held, threading.Lock()

        def call() -> object:
            hold = view(session, held)  # Not `self`, which would count as kept for ever.
            return callback(hold) if hold.lost and first.acquire(False) else None

        for claim in self._claims:
            session.losses.watch(claim, call)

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
        for claim in held.watched if isinstance(held, Bundle) else self._claims:
            if loss := self._session.losses.error(claim):
                return loss
        return None

    def _extend(self, ttl: object) -> Coro[None]:
        longest = self._held.target.options.max_ttl
        seconds = None if ttl is None else arguments.lease(ttl, "ttl", longest)
        return self._session.renewer.extend(self._claims, seconds)

    def _keep(self, claim: Claim, callbacks: object) -> None:
        """See `owners/orphans.py`. Needs the mutex."""
        self._kept = (*getattr(self, "_kept", ()), callbacks)

    @property
    def _over(self) -> bool:
        return self.lost or not self._held.depth

    async def _wait_lost(self, timeout: object) -> bool:
        await self._sleep(arguments.wait_time(timeout), Flag())
        return self.lost

    async def _sleep(self, timeout: float, stop: Flag) -> None:
        """Until the hold is lost or released, the flag is set or the time is up."""
        forks.notice()
        runtime = self._session.runtime
        signal, deadline = runtime.signal(), runtime.clock() + timeout
        try:
            stop.sleepers.append(signal.set)
            with runtime.mutex:
                for claim in self._claims:
                    claim.sleepers += (signal,)
            while not (stop.is_set or self._over) and (left := deadline - runtime.clock()) > 0:
                await signal.wait(min(left, self._time_left(), LONGEST_SLEEP))
        finally:
            with runtime.mutex:
                for claim in self._claims:
                    claim.sleepers = tuple(each for each in claim.sleepers if each is not signal)
            with contextlib.suppress(ValueError):
                stop.sleepers.remove(signal.set)
