"""The running part of a client: its stores, leases, waiters and watchdog.

A sync client has one per process, and an asyncio client one per event loop.
"""

from __future__ import annotations

import itertools
import logging
import secrets
import threading
from typing import TYPE_CHECKING, NamedTuple

from redlock_py.core.lease import Lease
from redlock_py.core.owner import Owner
from redlock_py.core.schedule import Schedule
from redlock_py.core.waiting import Waiting
from redlock_py.core.watchdog import Watchdog, by_store
from redlock_py.errors import ClientClosed, LockError, public
from redlock_py.protocols.deployments import StoreMaker
from redlock_py.runtime import Job, Runtime, T, clock, log

if TYPE_CHECKING:
    from redlock_py.core.hold import BaseHold

CLOSE_TIME = 0.5
RELEASES_PER_TRIP = 1000


class Deployment(NamedTuple):
    """Where a client's locks live."""

    make_stores: StoreMaker
    quorum: frozenset[str] = frozenset()  # For a `Redlock`, its servers and their databases.


class Engine:
    def __init__(
        self, runtime: Runtime, deployment: Deployment, hold_class: type[BaseHold]
    ) -> None:
        self.runtime = runtime
        self.hold_class = hold_class
        self.mutex = runtime.mutex
        self.closed = self.disowned = False
        self.id = secrets.token_hex(8).encode()
        self.numbers = itertools.count(1)
        self.claims: dict[bytes, Lease] = {}  # By id: those being acquired, and those in force.
        self.waiting = Waiting(runtime, self.claims)
        self.watchdog = Watchdog(runtime)
        self.alarms = Schedule(runtime, "redlock-alarm", self._ring, self._set_alarm)
        self.stores = deployment.make_stores(runtime, self.waiting, self.id)
        self.quorum = deployment.quorum

    def check_open(self, name: str | None = None) -> None:
        if self.closed:
            raise public(ClientClosed("the client is closed"), name)

    def report(self, level: int, message: str, *values: object) -> None:
        """Log from elsewhere: a handler may block, and the caller may be the watchdog."""
        if log.isEnabledFor(level):
            self.runtime.notify(lambda: log.log(level, message, *values))

    async def ask(self, job: Job[T], name: str | None = None) -> T:
        """Run a request that needs no hold."""
        if self.closed:
            job.close()
            self.check_open(name)
        try:
            return await job
        except LockError as error:
            raise public(error, name) from None

    async def start(self) -> None:
        await self.ask(self.stores["native"].start())

    def cease(self, closer: Owner | None, quietly: bool = False) -> None:
        """The part of `close` that needs no I/O: mark every hold lost, and end the waits."""
        with self.mutex:
            self.closed = True
            for lease in self.leases():
                owner = lease.owner
                left = owner.ended and not owner.blocks and not lease.custodians
                if left or (owner is closer and not owner.lent):
                    lease.callbacks = None if quietly else lease.callbacks
                    lease.lose("the client was closed, and released it", logging.INFO)
                    self.watchdog.owed.add(lease)
                else:
                    lease.lose("the client was closed while its owner was running")
            # Their callers may never run again, and the server may have just granted them.
            for claim in list(self.claims.values()):
                claim.withdrawn = claim.doubt = True
                if claim.sent:
                    self.watchdog.owed.add(claim)
                if (waiter := claim.waiter) is not None:
                    waiter.wake()

    async def close(self, closer: Owner | None) -> None:
        """Release what no running code depends on, and shut down."""
        self.cease(closer)
        await self.runtime.shielded(self._shut_down())

    def disown(self) -> None:
        """In a forked child: the holds are the parent's, and no thread here serves them."""
        self.mutex = self.runtime.mutex = threading.RLock()
        self.closed = True
        for lease in self.leases():
            lease.reason = "it belongs to the process that this one was forked from"
            lease.callbacks = lease.rota = None
        self.disowned = True

    def leases(self) -> list[Lease]:
        """Those in force."""
        return [lease for lease in list(self.claims.values()) if lease.depth]

    async def _release_in_haste(self) -> None:
        with self.mutex:
            finished, self.watchdog.owed = list(self.watchdog.owed), set()
        for store, leases in by_store(finished):
            for start in range(0, len(leases), RELEASES_PER_TRIP):
                batch = leases[start : start + RELEASES_PER_TRIP]
                began = clock()
                outcomes = await store.release_many(batch, CLOSE_TIME, False)
                if clock() - began >= CLOSE_TIME and isinstance(outcomes[-1], LockError):
                    return  # The server is gone, and the leases will run out.

    async def _shut_down(self) -> None:
        try:
            await self._release_in_haste()
        finally:
            await self.stores["native"].close()
            await self.runtime.stop()

    def _set_alarm(self, lease: Lease) -> None:
        with self.mutex:
            if not lease.lost and lease.depth:  # Looking is what signals a loss.
                self.alarms.add(lease, lease.deadline)

    async def _ring(self, leases: list[Lease]) -> None:
        for lease in leases:
            self._set_alarm(lease)
