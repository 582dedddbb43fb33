"""The state of one hold in this process: its depth, its deadline, and whether it is lost."""

from __future__ import annotations

import logging
import math
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from redlock_py.errors import LockLost
from redlock_py.protocols.store import Claim, Store
from redlock_py.runtime import clock, forks

if TYPE_CHECKING:
    from redlock_py.core.engine import Engine
    from redlock_py.core.hold import BaseHold
    from redlock_py.core.owner import Owner
    from redlock_py.core.target import Single
    from redlock_py.core.waiting import Waiter
    from redlock_py.core.watchdog import Rota

REMEMBERED = 1000
FORGOTTEN = "the server no longer has it (forced release, deleted key, restart or failover)"


def lease_end(sent: float, ttl: float) -> float:
    """When to stop trusting a lease: before the server does, even if its clock runs fast."""
    return sent + ttl * 0.99 - 0.002


class Lease(Claim):
    """A claim, seen from its owner's side. `depth` is 0 before the grant and after the release."""

    deadline = math.inf
    renew_until = 0.0
    owed_until = 0.0  # Until then, the watchdog retries its release.
    excuse = "the watchdog could not run in time (was the process paused or blocked?)"
    reason: str | None = None  # Why it was lost.
    rota: Rota | None = None
    waiter: Waiter | None = None
    called = False  # A wake-up came for it, perhaps before it had a waiter.
    callbacks: list[Callable[[], object]] | None = None
    hold: weakref.ref[BaseHold] | None = None
    handles: tuple[weakref.ref[Any], ...] = ()  # The sync handles whose `acquire()` took it.
    warned = False

    def __init__(
        self, engine: Engine, slot: tuple[Store, bytes], target: Single, owner: Owner
    ) -> None:
        self.engine = engine
        self.slot = slot
        self.store, self.key = slot
        self.name = target.name
        self.options = target.options
        self.ttl = target.options.ttl
        self.owner = owner
        self.terms = target.terms + owner.who
        self.id = b"%b:%d" % (engine.id, next(engine.numbers))

    @property
    def leases(self) -> tuple[Lease, ...]:
        return (self,)

    @property
    def kind(self) -> bytes:
        return self.terms[:1]

    @property
    def permits(self) -> int:
        return int(self.terms.split(b" ", 2)[1])

    @property
    def lost(self) -> bool:
        forks.notice()
        self._expire_if_due()
        return self.reason is not None

    @property
    def kept(self) -> bool:
        """Whether anybody has its `Hold`."""
        return self.hold is not None and self.hold() is not None

    @property
    def custodians(self) -> list[object]:
        """The live handles with which it stays, if its owner ends while the thread lives on."""
        alive = (handle() for handle in self.handles if self.owner.transient)
        return [handle for handle in alive if handle is not None]

    def error(self) -> LockLost:
        reason = self.reason or ""
        return LockLost(f"lock {self.name!r} was lost: {reason}", name=self.name, reason=reason)

    def begin(self, token: int, sent: float) -> bool:
        """Take up a grant, unless it took so long to arrive that it is no good."""
        deadline = lease_end(sent, self.ttl)
        if clock() >= deadline:
            return False
        engine, held = self.engine, self.owner.leases
        with engine.mutex:
            if engine.closed:
                engine.check_open(self.name)
            self.token, self.since, self.deadline, self.depth = token, sent, deadline, 1
            self.renew_from(sent)
            held[self.slot] = (*held.get(self.slot, ()), self)
            engine.watchdog.adopt(self)
        return True

    def inherit(self, token: int, sent: float) -> None:
        if (waiter := self.waiter) is not None:
            waiter.bequest = (token, sent)
            waiter.ask_by(0)

    def renew_from(self, start: float) -> None:
        if self.options.renew:
            self.renew_until = start + self.options.max_hold
        else:
            self.renew_until, self.excuse = 0.0, "it was taken with renew=False"

    def prolong(self, sent: float, ttl: float) -> None:
        with self.engine.mutex:
            if not self.lost:
                self.deadline = max(self.deadline, lease_end(sent, ttl))

    def lose(self, reason: str, level: int = logging.WARNING) -> None:
        """Stop renewing, and tell the holder. It stays its owner's until that releases it."""
        with self.engine.mutex:
            if self.reason is not None:
                return
            self.reason = reason
            callbacks = list(self.callbacks or ())
            self._retire()
            # Fixed leases may be meant to run out, and must not pile up if they are.
            if not self.options.renew and not self.kept and len(self.owner.leases) > REMEMBERED:
                self.end()
        self.engine.report(level, "lock %r was lost: %s", self.name, reason)
        for callback in callbacks:
            self.engine.runtime.notify(callback)

    def step_out(self) -> bool:
        """Undo one acquire here, and say if it was the last. Needs the engine's mutex."""
        self._expire_if_due()
        last = self.depth == 1
        if last:
            self.end()
        else:
            self.depth -= 1
        return last

    def end(self) -> None:
        """Forget it here. The server may still have to be told. Needs the engine's mutex."""
        self.depth = 0
        self._retire()
        self.detach()

    def detach(self) -> None:
        """Take it off its owner's list. Needs the engine's mutex."""
        held = self.owner.leases.get(self.slot, ())
        if held == (self,):
            del self.owner.leases[self.slot]
        elif held:
            self.owner.leases[self.slot] = tuple(each for each in held if each is not self)

    def watch(self, callback: Callable[[], object]) -> None:
        """Have `callback` run on loss, on time even while the watchdog hangs in a socket."""
        with self.engine.mutex:
            if self.lost:
                self.engine.runtime.notify(callback)
            elif self.depth and self.callbacks is None:
                self.callbacks = [callback]
                self.engine.alarms.plan_by(self, self.deadline - self.ttl / 2)
            elif self.callbacks is not None:
                self.callbacks.append(callback)

    def unwatch(self, callback: Callable[[], object]) -> None:
        with self.engine.mutex:
            if self.callbacks and callback in self.callbacks:
                self.callbacks.remove(callback)

    def _expire_if_due(self) -> None:
        if self.reason is None and self.depth and clock() >= self.deadline:
            with self.engine.mutex:  # A renewal may be landing right now.
                if self.depth and clock() >= self.deadline:
                    level = logging.WARNING if self.options.renew else logging.INFO
                    self.lose(f"its lease of {self.ttl:g} s ran out, as {self.excuse}", level)

    def _retire(self) -> None:
        self.engine.claims.pop(self.id, None)
        if self.rota is not None and not self.owed_until:
            self.rota.remove(self)
        if self.callbacks is not None:
            self.engine.alarms.remove(self)
