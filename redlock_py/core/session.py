"""The running part of a client: its parts, its verbs and its end.

A lock's life is in `acquire.py`, `wait.py`, `renewer.py` and `releases.py`, in that order.
A sync client has one session for each process, and an asyncio client one for each event loop.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from redlock_py.core.alerts import Alerts
from redlock_py.core.calls import (
    Attempt,
    Calls,
    Wait,
)
from redlock_py.core.events import Events
from redlock_py.core.line import HEARTBEAT_LASTS
from redlock_py.core.losses import Losses
from redlock_py.core.releases import Releases
from redlock_py.core.renewer import FindOrphans, Renewer
from redlock_py.core.state import DONE, IN_FORCE, Claim, Owner, Resource
from redlock_py.core.target import Target
from redlock_py.core.turns import Turns
from redlock_py.core.wait_queue import WaitQueue
from redlock_py.core.watches import Watch
from redlock_py.core.where import asked_at
from redlock_py.errors import (
    ClientClosed,
    LockError,
    Unavailable,
    public,
)
from redlock_py.runtime import Coro, Runtime, T
from redlock_py.stores.base import Entry, Store
from redlock_py.stores.deployments import Deployment
from redlock_py.stores.questions import Question, Sight
from redlock_py.transport.backoff import backoff_of

IDLE_CHECK = 0.5
WIND_UP_TIME, WIND_UP_CHECK = 1.0, 0.005  # For a holder that has been told to stop, at a close.

sessions: weakref.WeakSet[Session] = weakref.WeakSet()  # One with holds outlives its client.


def all_sessions() -> list[Session]:
    while True:
        with contextlib.suppress(RuntimeError):  # Another thread made one meanwhile.
            return list(sessions)


class _Stores(dict[Any, Any]):
    """That of the locks, under `None`. Any other is made from it at first use, by its own key."""

    def __missing__(self, kind: Callable[[Store], Any]) -> Any:
        return self.setdefault(kind, kind(self[None]))


class Session(ABC):
    """One client id, with its claims and its stores. `owners/session.py` completes it."""

    def __init__(self, runtime: Runtime, deployment: Deployment, events: Events) -> None:
        self.runtime = runtime
        self.deployment = deployment
        self.closed = False
        self.losses = Losses(runtime)
        self.events = events
        alerts = Alerts(runtime)
        self.renewer = Renewer(runtime, self.losses, alerts, self._orphan_finder())
        self._id = b"%016x" % runtime.random.getrandbits(64)
        self.turns = Turns(runtime, self.new_id, self.check_open)
        self.wait_queue = WaitQueue(runtime, alerts, self.turns)
        self.releases = Releases(runtime, self.wait_queue, self.renewer, self.losses)
        self.stoppable = weakref.WeakSet[Claim]()  # Holds whose targets have a `stop`.
        self._numbers = itertools.count(1)
        self._idle_check = runtime.chore(self.disconnect_if_idle)
        self.store = alerts.store = deployment.make_store(runtime, self.wait_queue, self._id)
        self.store.on_new_policy(self.renewer.renew_all)
        self.stores = _Stores({None: self.store})
        self.calls = Calls(runtime, self.store, events, self.check_open)
        sessions.add(self)

    @abstractmethod
    def _orphan_finder(self) -> FindOrphans: ...

    @abstractmethod
    async def before_waiting(self, target: Target, owner: Owner, parent: bytes) -> None:
        """Raise `DeadlockError` if the holder needs this very caller to go on."""

    @property
    def idle(self) -> bool:
        claims = self.wait_queue.claims or self.renewer.claims or self.releases.pending
        return self.closed or not (claims or self.turns.by_id)

    def held(self) -> list[Claim]:
        return [claim for claim in list(self.renewer.claims) if claim.state in IN_FORCE]

    def resource(self, target: Target) -> Resource:
        store = self.stores[target.store]
        return store.home or store, store.key(target.encoded)

    def store_for(self, kind: Callable[[Store], T]) -> T:
        store: T = self.stores[kind]
        return store

    def new_id(self) -> bytes:
        return b"%b:%d" % (self._id, next(self._numbers))

    def check_open(self, name: str | None = None, noun: str = "lock") -> None:
        if self.closed:
            raise public(ClientClosed("the client is closed"), name, noun)

    async def query(self, request: Coro[T], name: str | None = None, noun: str = "lock") -> T:
        """Run a request that begins and ends no claim. Its error is raised as users see it."""
        with contextlib.closing(request):
            self.check_open(name, noun)
            began = self.runtime.clock()
            try:
                return await request
            except LockError as error:
                if isinstance(error, Unavailable):
                    self.events.unavailable(name, self.runtime.clock() - began, str(error))
                raise error if error.name else public(error, name, noun) from None

    async def start(self, timeout: float) -> None:
        async def attempt(allowed: float) -> LockError | None:
            try:
                await self.store.start(allowed)
            except LockError as error:
                return error
            return None

        try:
            await self.call(attempt, Wait("", math.inf, timeout))
        except LockError as error:
            raise public(error) from None

    # The verbs that know no lease. The third is `turns.queue`.

    def call(self, attempt: Attempt[T], wait: Wait) -> Coro[T]:
        return self.calls.call(attempt, wait)

    def watch(
        self,
        question: Question,
        wait: Wait,
        primitive: str,
        before_sleep: Callable[[], Coro[None]] | None = None,
    ) -> Coro[Sight]:
        turn = self.turns.new(wait, primitive)
        return Watch(self.runtime, self.calls, self.turns, turn, question, before_sleep).run()

    # What an acquire and its wait share.

    def new_claim(
        self, target: Target, owner: Owner, resource: Resource, parent: bytes, ticket: int
    ) -> Claim:
        claim_id, options = b"%b:%d" % (self._id, next(self._numbers)), target.options
        terms = b"%b%b\t%b%b" % (target.terms, owner.who, asked_at.get(), target.value)
        entry = Entry(claim_id, resource[1], terms, options.ttl, parent, ticket)
        entry.details = target.details
        # Only the watchdog would mend a failure to get the full lease.
        entry.takes_grant = options.renew and options.ttl >= HEARTBEAT_LASTS
        return Claim(target, owner, resource, self.stores[target.store], entry)

    def begin(self, claim: Claim, token: int, sent: float) -> bool:
        """Make a grant a hold. False if it took so long to arrive that it is no good."""
        with self.runtime.mutex:
            if self.closed:
                self.check_open(claim.target.name)
            if not claim.grant(token, sent, self.runtime.clock()):
                return False
            self.start_renewing(claim)
        return True

    def start_renewing(self, claim: Claim) -> None:
        """Move a claim that has been granted from the waiters to the watchdog. Needs the mutex."""
        if claim.target.limited_from_grant:
            claim.limit_renewal(claim.lease.since)
        self.renewer.add(claim)
        self.wait_queue.remove(claim)
        if claim.owner.waits:  # Wake this owner's other calls: one may now be able to re-enter.
            for other_call in claim.owner.waits[:]:
                other_call.set()

    # Close.

    async def outwait_stopped(self, closer: Owner | None, caller: Runtime, since: float) -> None:
        """Give holders that have been told to stop a moment to release, or their successors would
        wait for the leases to run out."""

        def is_winding_up(claim: Claim) -> bool:
            over = claim.state is DONE or claim.lease.loss or claim in self.releases.pending
            return claim.target.stopped and claim.owner is not closer and not over

        with self.runtime.mutex:
            claims = list(self.stoppable)
        while any(map(is_winding_up, claims)) and caller.clock() < since + WIND_UP_TIME:
            await caller.signal().wait(WIND_UP_CHECK)

    def stop_claims(self, closer: Owner | None, quietly: bool = False) -> None:
        """The part of `close` that needs no I/O: mark every hold lost, and end the waits."""
        with self.runtime.mutex:
            self.closed = self.releases.closing = True
            backoff_of(self.runtime).stop()
            owners = {claim.owner for claim in self.held()}
            ended = {o for o in owners if o.ended and not any(c.blocks for c in o.all_held())}
            for claim in self.held():
                owner = claim.owner
                left = owner in ended and not claim.custodians
                self.renewer.drop(claim)
                if left or (owner is closer and not owner.lent):
                    claim.callbacks = () if quietly else claim.callbacks
                    reason = "the client was closed, and released it"
                    self.losses.declare(claim, reason, logging.INFO)
                    self.releases.send_later(claim)
                else:
                    self.losses.declare(claim, "the client was closed while its owner was running")
            # Their callers may never run again, and the server may have just granted them.
            for claim in list(self.wait_queue.claims.values()):
                if claim.store.withdraw(claim.entry):
                    self.releases.send_later(claim)
            self.wait_queue.wake_all()

    async def close(self, closer: Owner | None) -> None:
        """Release what no running code depends on, and shut down."""
        try:
            await self.outwait_stopped(closer, self.runtime, self.runtime.clock())
        finally:
            self.stop_claims(closer)
            await self.runtime.shielded(self._shut_down())

    async def _shut_down(self) -> None:
        try:
            await self.releases.flush()
            await self.events.flush(self.runtime)
        finally:
            await self.store.close()
            await self.runtime.stop()

    def disconnect_when_idle(self) -> None:
        """For a client that was dropped unclosed. Its holds go on, and then its sockets go."""
        self._idle_check.wake_by(self.runtime.clock() + IDLE_CHECK)

    async def disconnect_if_idle(self) -> None:
        if not self.idle:
            self.disconnect_when_idle()
        elif not self.closed:
            await self.store.close()

    def disown(self) -> None:
        """In a forked child: the holds are the parent's, and no thread here serves them."""
        self.closed = True
        for claim in self.held():
            claim.lose("it belongs to the process that this one was forked from")
        self.wait_queue.wake_all()  # A signal handler may fork in a wait.
