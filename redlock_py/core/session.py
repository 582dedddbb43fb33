"""The running part of a client. It reads from top to bottom: acquire, wait, release, close.

A sync client has one session for each process, and an asyncio client one for each event loop.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from redlock_py.core.alerts import Alerts
from redlock_py.core.calls import (
    CLEAN_UP_TIMEOUT,
    LONGEST_BACKOFF,
    Attempt,
    Calls,
    Wait,
    allowance,
    backoff,
)
from redlock_py.core.events import Events
from redlock_py.core.line import HEARTBEAT_LASTS, Waiter
from redlock_py.core.losses import Losses, forgotten
from redlock_py.core.releases import Releases
from redlock_py.core.renewer import Renewer, unanswered
from redlock_py.core.state import DONE, IN_FORCE, Claim, Owner, Resource
from redlock_py.core.target import Target
from redlock_py.core.turns import Turns
from redlock_py.core.wait_queue import WaitQueue
from redlock_py.core.watches import Watch
from redlock_py.errors import (
    ClientClosed,
    LockError,
    NotPrimary,
    Outage,
    Unavailable,
    not_owner,
    public,
)
from redlock_py.runtime import REQUEST_TIMEOUT, Coro, Runtime, T
from redlock_py.stores.base import NOBODY, Entry, Store
from redlock_py.stores.deployments import Deployment
from redlock_py.stores.questions import Question, Sight
from redlock_py.stores.results import (
    RELEASED,
    AcquireResult,
    Busy,
    Granted,
    HandOff,
    Release,
    ReleaseResult,
)
from redlock_py.transport.backoff import backoff_of
from redlock_py.transport.policies import ACQUIRE, ASK_AGAIN, CLEAN_UP, TRY, Policy

SHORTEST_PROVISIONAL = 1.5  # With less of its lease left, a provisional hold is taken as an offer.
IDLE_CHECK = 0.5
WIND_UP_TIME, WIND_UP_CHECK = 1.0, 0.005  # For a holder that has been told to stop, at a close.

sessions: weakref.WeakSet[Session] = weakref.WeakSet()  # One with holds outlives its client.


def all_sessions() -> list[Session]:
    while True:
        with contextlib.suppress(RuntimeError):  # Another thread made one meanwhile.
            return list(sessions)


class Overtaken(NamedTuple):
    """Another call of the same owner has changed what it holds, so this one has to begin again."""

    time_left: float


class _Stores(dict[Any, Any]):
    """That of the locks, under `None`. Any other is made from it at first use, by its own key."""

    def __missing__(self, kind: Callable[[Store], Any]) -> Any:
        return self.setdefault(kind, kind(self[None]))


class Session:
    """One client id, with its claims and its stores."""

    def __init__(self, runtime: Runtime, deployment: Deployment, events: Events) -> None:
        self.runtime = runtime
        self.deployment = deployment
        self.closed = False
        self.losses = Losses(runtime)
        self.events = events
        alerts = Alerts(runtime)
        self.renewer = Renewer(runtime, self.losses, alerts)
        self._id = b"%016x" % runtime.random.getrandbits(64)
        self.turns = Turns(runtime, self.new_id, self.check_open)
        self.wait_queue = WaitQueue(runtime, alerts, self.turns)
        self.releases = Releases(runtime, self.wait_queue)
        self.stoppable = weakref.WeakSet[Claim]()  # Holds whose targets have a `stop`.
        self._numbers = itertools.count(1)
        self._idle_check = runtime.chore(self.disconnect_if_idle)
        self.store = alerts.store = deployment.make_store(runtime, self.wait_queue, self._id)
        self.store.on_new_policy(self.renewer.renew_all)
        self.stores = _Stores({None: self.store})
        self.calls = Calls(runtime, self.store, events, self.check_open)
        sessions.add(self)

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

    def check_open(self, name: str | None = None) -> None:
        if self.closed:
            raise public(ClientClosed("the client is closed"), name)

    async def query(self, request: Coro[T], name: str | None = None, noun: str = "lock") -> T:
        """Run a request that begins and ends no claim. Its error is raised as users see it."""
        with contextlib.closing(request):
            self.check_open(name)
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

    # Acquire.

    async def acquire(
        self,
        target: Target,
        owner: Owner,
        resource: Resource,
        timeout: float,
        parent: bytes = NOBODY,
        ticket: int = 0,
    ) -> Claim | Busy | Overtaken:
        """Ask the server for a hold. `owners/reentry.py` has seen that the owner needs one."""
        claim = self._new_claim(target, owner, resource, parent, ticket)
        entry, began, policy = claim.entry, self.runtime.clock(), TRY
        if timeout:
            entry.deadline, policy = began + timeout, ACQUIRE
        try:
            self.wait_queue.claims[entry.id] = claim  # First, as an offer can beat the reply.
            if claim.store.reached:
                result = await claim.store.acquire(claim, policy, REQUEST_TIMEOUT)
            else:
                result = await self._request(claim, policy, REQUEST_TIMEOUT)
            if type(result) is Granted and self._begin(claim, result.token, entry.sent_at):
                return claim
            if (busy := await self._wait(claim, result, began, timeout)) is None:
                return claim
            self._end(claim)
            if not timeout and not entry.in_doubt:  # A refused try leaves nothing on the server.
                claim.finish()
                return busy
            time_left = began + timeout - self.runtime.clock()
            (left,) = await self.releases.send([claim])
        except BaseException as error:
            if entry.doubt and not isinstance(error, Outage):  # A cancel has no message for it.
                self.runtime.log(logging.WARNING, "lock %r: %s", target.name, entry.doubt)
            await self.clean_up([claim], error)
            if entry.doubt and isinstance(error, Outage):
                error = Outage(f"{str(error).rstrip('.')}. {entry.doubt}")
            if isinstance(error, LockError) and error.name is None:
                raise public(error, target.name) from None
            raise
        if not timeout or target.patience:  # An outage of the release alone must not fail these.
            return busy
        if time_left > 0:
            return Overtaken(time_left)
        if isinstance(left, LockError):
            raise public(left, target.name)
        return left if isinstance(left, Busy) else busy

    async def acquire_free(
        self, targets: Sequence[Target], owner: Owner, timeout: float, taken: list[Claim]
    ) -> Busy | LockError | None:
        """Take names in order with one request, for as long as they are free, adding to `taken`.

        Says what stopped it, if that is known. The owner must hold none of them.
        """
        self.check_open(targets[0].name)
        claims = [self._new_claim(each, owner, self.resource(each), NOBODY, 0) for each in targets]
        if timeout:
            claims[0].entry.deadline = self.runtime.clock() + timeout
        before, stop = len(taken), None
        try:
            self.wait_queue.claims.update((claim.entry.id, claim) for claim in claims)
            results = await claims[0].store.acquire_many(claims)
            for claim, result in zip(claims, results, strict=False):
                if not isinstance(result, Granted):
                    stop = result
                elif self._begin(claim, result.token, claim.entry.sent_at):
                    taken.append(claim)
                    continue
                break
            rest = claims[len(taken) - before :]
            if not isinstance(stop, Busy) or rest[0].entry.in_doubt:
                await self.clean_up(rest, None)
            else:  # The server knows nothing of them.
                for claim in rest:
                    self._end(claim)
                    claim.finish()
        except BaseException as error:
            await self.clean_up(claims[len(taken) - before :], error)
            raise
        return stop

    def _new_claim(
        self, target: Target, owner: Owner, resource: Resource, parent: bytes, ticket: int
    ) -> Claim:
        claim_id, options = b"%b:%d" % (self._id, next(self._numbers)), target.options
        terms = target.terms + owner.who + target.value
        entry = Entry(claim_id, resource[1], terms, options.ttl, parent, ticket, target.details)
        # Only the watchdog would mend a failure to get the full lease.
        entry.takes_grant = options.renew and options.ttl >= HEARTBEAT_LASTS
        return Claim(target, owner, resource, self.stores[target.store], entry)

    async def _request(self, claim: Claim, policy: Policy, timeout: float) -> AcquireResult:
        """One acquire request, after first contact if that has yet to be made."""
        try:
            await claim.store.start(timeout, claim.entry.deadline)
        except LockError as error:
            return error
        return await claim.store.acquire(claim, policy, timeout)

    async def before_waiting(self, target: Target, owner: Owner, parent: bytes) -> None:
        """A hook. The faces raise here if the holder needs this very caller to go on."""

    def _begin(self, claim: Claim, token: int, sent: float) -> bool:
        with self.runtime.mutex:
            if self.closed:
                self.check_open(claim.target.name)
            if not claim.grant(token, sent, self.runtime.clock()):
                return False
            self._start_renewing(claim)
        return True

    def _start_renewing(self, claim: Claim) -> None:
        """Move a claim that has been granted from the waiters to the watchdog. Needs the mutex."""
        if claim.target.limited_from_grant:
            claim.limit_renewal(claim.lease.since)
        self.renewer.add(claim)
        self.wait_queue.remove(claim)
        if claim.owner.waits:  # Wake this owner's other calls: one may now be able to re-enter.
            for other_call in claim.owner.waits[:]:
                other_call.set()

    # Wait.

    async def _wait(
        self, claim: Claim, result: AcquireResult, sent: float, timeout: float
    ) -> Busy | None:
        """Wait, after a first request failed. Gives `None` if granted, else the last `Busy`."""
        store, wait_queue, clock = claim.store, self.wait_queue, self.runtime.clock
        if isinstance(result, Busy) and not timeout:
            return result
        waiter, checked = wait_queue.add_waiter(claim, sent, timeout), False
        while True:
            if timeout and store.reached and not checked:
                checked = True
                await self.before_waiting(claim.target, claim.owner, claim.entry.parent)
            if isinstance(result, Busy):
                if not timeout:
                    return result
                await self._join_line(waiter, result)
                if not await self._sleep(waiter):
                    return result
            else:
                error = self._plan_retry(waiter, result, sent)
                if not await self._sleep(waiter):
                    if self._called_off(claim):
                        return Busy()
                    raise error

            is_heartbeat = waiter.line is not None and not waiter.offered
            waiter.request_at, waiter.offered = math.inf, False
            if waiter.handed is not None and self._begin(claim, *waiter.handed):
                return None
            if waiter.provisional is not None and await self._enter_at_once(waiter):
                return None
            claim.request()
            sent = clock()
            if waiter.line is not None and waiter.is_head:
                waiter.line.request_at = math.inf
            allowed = allowance(waiter.failures, waiter.gives_up_at - sent)
            policy = TRY if not timeout else ASK_AGAIN if is_heartbeat else ACQUIRE
            result = await self._request(claim, policy, allowed)
            if isinstance(result, LockError):
                continue
            if waiter.outage_since != math.inf:
                wait_queue.set_outage(waiter, math.inf)
            if result.requeued if isinstance(result, Busy) else is_heartbeat:
                wait_queue.wake_next(waiter)
            sent = claim.entry.sent_at
            if isinstance(result, Granted) and self._begin(claim, result.token, sent):
                return None

    async def _enter_at_once(self, waiter: Waiter) -> bool:
        """Trust a provisional hold for its short lease. If not, it is taken up like an offer."""
        claim, sent = waiter.claim, self.runtime.clock()
        grant, waiter.provisional = waiter.provisional, None
        if grant is None or (deadline := waiter.trusts_until(grant)) < sent + SHORTEST_PROVISIONAL:
            return False
        # Written before the caller goes on, as that may keep everything else from running.
        extension = await claim.store.extend_provisional(claim.entry, grant.token)
        with self.runtime.mutex:
            self.check_open(claim.target.name)
            if extension is None or self.runtime.clock() >= deadline:
                return False
            self.wait_queue.entered[claim.entry.id] = claim
            claim.grant_provisionally(grant.token, sent, deadline, extension)
            self._start_renewing(claim)
        return True

    async def _join_line(self, waiter: Waiter, busy: Busy) -> None:
        claim, store = waiter.claim, waiter.claim.store
        claim.wait()
        waiter.failures = 0
        self.wait_queue.enqueue(waiter, busy, claim.entry.sent_at)
        if await store.listen(claim.entry.key) != claim.entry.subscribed:
            # The subscription began or ended under the request, so a message may have been missed.
            self.wait_queue.wake_head(claim.resource)

    def _plan_retry(self, waiter: Waiter, result: Granted | LockError, sent: float) -> LockError:
        """Ride out an outage, or raise. Returns what to raise if the wait ends first."""
        claim, now, ttl = waiter.claim, self.runtime.clock(), waiter.claim.entry.ttl
        if isinstance(result, Granted):
            result = Outage(f"the grant took longer to arrive than the ttl of {ttl:g} s")
        if not isinstance(result, Outage | NotPrimary):
            raise result
        claim.retry()
        waiter.failures += 1
        since = min(waiter.outage_since, waiter.wait.outage_began(sent, now))
        self.wait_queue.set_outage(waiter, since)
        waiter.request_at = now + backoff(waiter.failures)
        if not self.calls.rides_out(result, waiter.wait, waiter.failures, since):
            raise result
        return result

    async def _sleep(self, waiter: Waiter) -> bool:
        """Sleep until it is time for another request. False if the wait is over instead."""
        while True:
            self.check_open(waiter.claim.target.name)
            now = self.runtime.clock()
            if now >= (deadline := waiter.gives_up_at) or self._called_off(waiter.claim):
                return False
            request_at, check_at, ttl = waiter.request_at, math.inf, waiter.claim.entry.ttl
            if (line := waiter.line) is not None and waiter.is_head:
                request_at = min(request_at, line.request_at)
                if now > (check_at := max(waiter.since, line.checked_at) + ttl):
                    line.checked_at, check_at = now, now + ttl
                    self._warn_if_stuck(waiter.claim, now)
            if now >= request_at:
                return True
            await waiter.signal.wait(min(request_at, check_at, deadline) - now)

    def _called_off(self, claim: Claim) -> bool:
        """Whether it was stopped, or is to re-enter what its owner got in a concurrent call."""
        may_reenter = claim.entry.parent == NOBODY and claim.target.reenters
        return claim.target.stopped or (may_reenter and bool(claim.owner.held(claim.resource)))

    def _warn_if_stuck(self, claim: Claim, now: float) -> None:
        if claim.target.patience == math.inf:  # It is meant to wait, however long.
            return
        ttl = claim.entry.ttl
        for held in self.held():
            if held.resource == claim.resource and now - held.lease.since > ttl and not held.warned:
                held.warned = True
                self.runtime.log(
                    logging.WARNING,
                    "%s has waited over %g s for lock %r, which %s holds in this very client. If "
                    "the holder is waiting for it, let it re-enter with hold.as_owner()",
                    *(claim.owner.label, ttl, claim.target.name, held.owner.label),
                )
                return

    # Release. `_end` forgets a claim here, and `Releases` tells the server.

    async def release(self, claims: Sequence[Claim]) -> None:
        """Undo one acquire of each claim. All end here before the server is told of any."""
        ending: list[Claim] = []
        nested, unheld = [], []
        try:
            with self.runtime.mutex:
                for claim in claims:
                    if self.runtime.clock() >= claim.lease.deadline:
                        self.losses.declare_if_expired(claim)
                    if claim.lease.depth == 1:
                        ending.append(claim)
                        self._end(claim)
                    elif claim.lease.depth:
                        claim.leave_inner()
                        self.renewer.record_depth(claim)
                        nested.append(claim)
                    else:
                        unheld.append(claim)
            if ending and not self.runtime.inherited:
                results = await self.releases.send(ending, hand_off=len(ending) == 1)
                for index, result in enumerate(results):
                    if result is not RELEASED:
                        result = await self._insist(ending[index], result)
                    if result is not RELEASED:
                        self._judge_release(ending[index], result)
        except BaseException as error:
            await self.clean_up(ending, error)
            raise
        for claim in ending + nested:
            if claim.lease.loss is not None:
                self.losses.check(claim)
        if unheld:
            raise not_owner(unheld[0].target.name)

    async def roll_back(self, claims: Sequence[Claim], cause: BaseException | None = None) -> None:
        """Undo one acquire of each claim, for a call that is not going to succeed."""

        async def quietly() -> None:
            with contextlib.suppress(LockError):
                await self.release(claims)

        if claims and not isinstance(cause, GeneratorExit):
            await self.runtime.shielded(quietly())

    async def _insist(self, claim: Claim, result: ReleaseResult) -> ReleaseResult:
        """Retry a release that must not be left to the background, as the process may now exit."""
        keep, clock = claim.entry.keep, self.runtime.clock
        deadline = clock() + (keep.patience if keep else 0)
        while unanswered(result) and clock() < deadline and not self.closed:
            await self.runtime.signal().wait(LONGEST_BACKOFF)
            (result,) = await self.releases.send([claim])
        if keep and keep.patience and unanswered(result):
            message = "lock %r: the server has not heard how its run ended, so it may show as dead"
            self.runtime.log(logging.WARNING, message, claim.target.name)
        return result

    def _judge_release(self, claim: Claim, result: ReleaseResult) -> None:
        # The work was done in time, so it is no loss if the lease ran out under the release.
        ran_out = result is Release.ABSENT and self.runtime.clock() >= claim.lease.deadline
        if not (
            (ran_out and not claim.detached) or unanswered(result) or isinstance(result, HandOff)
        ):
            reason = str(result) if isinstance(result, LockError) else forgotten(claim)
            self.losses.declare(claim, reason, logging.INFO)

    def _end(self, claim: Claim) -> None:
        with self.runtime.mutex:
            claim.end()
            self.renewer.drop(claim)
            if claim.callbacks:
                self.losses.forget(claim)
            if claim.entry.id in self.wait_queue.claims:
                self.wait_queue.remove(claim)

    async def clean_up(self, claims: Sequence[Claim], cause: BaseException | None) -> None:
        """After a failure or a cancel, end these claims, whatever the server has made of them."""
        for claim in claims:
            self._end(claim)
            if claim.store.withdraw(claim.entry):
                self.releases.send_later(claim)  # First, in case this is interrupted too.
            else:
                claim.finish()

        async def try_now() -> None:
            await self.releases.send(sent, CLEAN_UP, CLEAN_UP_TIMEOUT)

        sent = [claim for claim in claims if claim.entry.sent]
        if sent and not isinstance(cause, GeneratorExit):  # A collected coroutine cannot await.
            await self.runtime.shielded(try_now())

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
