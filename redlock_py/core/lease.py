"""The state of one hold in this process: its depth, its deadline, and whether it is lost."""

from __future__ import annotations

import logging
import math
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from redlock_py.errors import LockLost
from redlock_py.protocols.store import Claim, Store
from redlock_py.runtime import clock, log

if TYPE_CHECKING:
    from redlock_py.core.engine import Engine
    from redlock_py.core.hold import BaseHold
    from redlock_py.core.owner import Owner
    from redlock_py.core.target import Single
    from redlock_py.core.watchdog import Rota

FORGOTTEN = "the server no longer has it (forced release, deleted key, restart or failover)"


def lease_end(sent: float, ttl: float) -> float:
    """When to stop trusting a lease: before the server does, even if its clock runs fast."""
    return sent + ttl * 0.99 - 0.002


class Lease(Claim):
    """A claim, seen from its owner's side. `depth` is 0 before the grant and after the release."""

    __slots__ = (
        "__weakref__",
        "blocks",
        "callbacks",
        "deadline",
        "engine",
        "excuse",
        "hold",
        "name",
        "options",
        "owed_until",
        "owner",
        "reason",
        "renew_until",
        "rota",
        "store",
        "warned",
    )

    def __init__(
        self, engine: Engine, store: Store, key: bytes, target: Single, owner: Owner
    ) -> None:
        self.options = options = target.options
        Claim.__init__(self, engine.next_id(), key, target.terms + owner.who, options.ttl)
        self.engine = engine
        self.store = store
        self.name = target.name
        self.owner = owner
        self.deadline = math.inf
        self.renew_until = 0.0
        self.owed_until = 0.0  # Until then, the watchdog retries its release.
        self.rota: Rota | None = None
        self.excuse = "the watchdog could not run in time (was the process paused or blocked?)"
        self.reason: str | None = None  # Why it was lost.
        self.callbacks: list[Callable[[], object]] | None = None
        self.hold: weakref.ref[BaseHold] | None = None
        self.blocks = 0  # `with` blocks that are running under it.
        self.warned = False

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
        if self.reason is None and self.depth and clock() >= self.deadline:
            with self.engine.mutex:  # A renewal may be landing right now.
                if self.depth and clock() >= self.deadline:
                    level = logging.WARNING if self.options.renew else logging.INFO
                    self.lose(f"its lease of {self.ttl:g} s ran out, as {self.excuse}", level)
        return self.reason is not None

    @property
    def abandoned(self) -> bool:
        """Whether nobody is left who could release it."""
        return (self.hold is None or self.hold() is None) and self.owner.ended

    def error(self) -> LockLost:
        reason = self.reason or ""
        return LockLost(f"lock {self.name!r} was lost: {reason}", name=self.name, reason=reason)

    def begin(self, token: int, sent: float) -> None:
        self.token, self.since, self.depth = token, sent, 1
        self.deadline = lease_end(sent, self.ttl)
        self.renew_from(sent)
        slot = (self.store, self.key)
        with self.engine.mutex:
            self.engine.check_open(self.name)
            self.owner.leases.setdefault(slot, []).append(self)
            self.engine.leases.setdefault(slot, []).append(self)
            self.engine.watchdog.plan(self, sent)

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
            callbacks = self.callbacks or ()
            self._retire()
        for callback in callbacks:
            self.engine.runtime.notify(callback)
        log.log(level, "lock %r was lost: %s", self.name, reason)

    def end(self) -> None:
        """Forget it here. The server may still have to be told."""
        with self.engine.mutex:
            self.depth = 0
            self._retire()
            self._leave(self.owner.leases)

    def watch(self, callback: Callable[[], object]) -> None:
        """Have `callback` run on loss, on time even while the watchdog hangs in a socket."""
        with self.engine.mutex:
            if self.lost:
                self.engine.runtime.notify(callback)
            elif self.depth and self.callbacks is None:
                self.callbacks = [callback]
                self.engine.alarms.add(self, self.deadline)
            elif self.callbacks is not None:
                self.callbacks.append(callback)

    def unwatch(self, callback: Callable[[], object]) -> None:
        with self.engine.mutex:
            if self.callbacks and callback in self.callbacks:
                self.callbacks.remove(callback)

    def _retire(self) -> None:
        self._leave(self.engine.leases)
        if self.rota is not None and not self.owed_until:
            self.rota.remove(self)
        if self.callbacks is not None:
            self.callbacks = None
            self.engine.alarms.remove(self)

    def _leave(self, table: dict[tuple[Store, bytes], list[Lease]]) -> None:
        slot = (self.store, self.key)
        leases = table.get(slot)
        if leases and self in leases:
            leases.remove(self)
            if not leases:
                del table[slot]
