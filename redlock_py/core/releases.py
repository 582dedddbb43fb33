"""Ends claims, tells the server, and keeps trying if it does not answer."""

import contextlib
import logging
from collections.abc import Sequence

from redlock_py.core.calls import CLEAN_UP_TIMEOUT, LONGEST_BACKOFF
from redlock_py.core.line import HandedOff
from redlock_py.core.losses import Losses, forgotten
from redlock_py.core.renewer import Renewer, by_store, unanswered
from redlock_py.core.state import Claim
from redlock_py.core.timers import Timers
from redlock_py.core.wait_queue import WaitQueue
from redlock_py.errors import LockError, not_owner
from redlock_py.runtime import REQUEST_TIMEOUT, Runtime
from redlock_py.stores.results import RELEASED, HandOff, Release, ReleaseResult
from redlock_py.transport.policies import CLEAN_UP, IN_BACKGROUND, RELEASE, Policy

RETRY_PAUSE = 0.25
CLOSE_TIMEOUT = 0.5
RELEASES_PER_TRIP = 1000


class Releases:
    """Every release goes through `send`: of a `with` block, a timeout, a cancel or `close()`."""

    def __init__(
        self, runtime: Runtime, wait_queue: WaitQueue, renewer: Renewer, losses: Losses
    ) -> None:
        self.pending: dict[Claim, float] = {}  # With the time at which to give up.
        self.closing = False  # `flush` will send them, so no thread needs to start.
        self._runtime = runtime
        self._wait_queue = wait_queue
        self._renewer = renewer
        self._losses = losses
        self._timers = Timers(runtime, runtime.chore, self._retry, vital=False)

    async def release(self, claims: Sequence[Claim]) -> None:
        """Undo one acquire of each claim. All end here before the server is told of any."""
        ending: list[Claim] = []
        nested, unheld = [], []
        try:
            with self._runtime.mutex:
                for claim in claims:
                    if self._runtime.clock() >= claim.lease.deadline:
                        self._losses.declare_if_expired(claim)
                    if claim.lease.depth == 1:
                        ending.append(claim)
                        self.end(claim)
                    elif claim.lease.depth:
                        claim.leave_inner()
                        self._renewer.record_depth(claim)
                        nested.append(claim)
                    else:
                        unheld.append(claim)
            if ending and not self._runtime.inherited:
                results = await self.send(ending, hand_off=len(ending) == 1)
                if results.count(RELEASED) < len(results):
                    for claim, result in zip(ending, results, strict=True):
                        self._judge_release(claim, await self._insist(claim, result))
        except BaseException as error:
            await self.clean_up(ending, error)
            raise
        for claim in ending + nested:
            if claim.lease.loss is not None:
                self._losses.check(claim)
        if unheld:
            raise not_owner(unheld[0].target.name)

    async def roll_back(self, claims: Sequence[Claim], cause: BaseException | None = None) -> None:
        """Undo one acquire of each claim, for a call that is not going to succeed."""

        async def quietly() -> None:
            with contextlib.suppress(LockError):
                await self.release(claims)

        if claims and not isinstance(cause, GeneratorExit):
            await self._runtime.shielded(quietly())

    async def _insist(self, claim: Claim, result: ReleaseResult) -> ReleaseResult:
        """Retry a release that must not be left to the background, as the process may now exit."""
        keep, clock = claim.entry.keep, self._runtime.clock
        deadline = clock() + (keep.patience if keep else 0)
        while unanswered(result) and clock() < deadline and not self.closing:
            await self._runtime.signal().wait(LONGEST_BACKOFF)
            (result,) = await self.send([claim])
        if keep and keep.patience and unanswered(result):
            message = "lock %r: the server has not heard how its run ended, so it may show as dead"
            self._runtime.log(logging.WARNING, message, claim.target.name)
        return result

    def _judge_release(self, claim: Claim, result: ReleaseResult) -> None:
        # The work was done in time, so it is no loss if the lease ran out under the release.
        ran_out = result is Release.ABSENT and self._runtime.clock() >= claim.lease.deadline
        released = result is RELEASED or isinstance(result, HandOff)
        if not (released or unanswered(result) or (ran_out and not claim.detached)):
            reason = str(result) if isinstance(result, LockError) else forgotten(claim)
            self._losses.declare(claim, reason, logging.INFO)

    def end(self, claim: Claim) -> None:
        """Forget a claim in this client. The server has yet to be told."""
        with self._runtime.mutex:
            claim.end()
            self._renewer.drop(claim)
            if claim.callbacks:
                self._losses.forget(claim)
            if claim.entry.id in self._wait_queue.claims:
                self._wait_queue.remove(claim)

    async def clean_up(self, claims: Sequence[Claim], cause: BaseException | None) -> None:
        """After a failure or a cancel, end these claims, whatever the server has made of them."""
        for claim in claims:
            self.end(claim)
            if claim.store.withdraw(claim.entry):
                self.send_later(claim)  # First, in case this is interrupted too.
            else:
                claim.finish()

        async def try_now() -> None:
            await self.send(sent, CLEAN_UP, CLEAN_UP_TIMEOUT)

        sent = [claim for claim in claims if claim.entry.sent]
        if sent and not isinstance(cause, GeneratorExit):  # A collected coroutine cannot await.
            await self._runtime.shielded(try_now())

    async def send(
        self,
        claims: Sequence[Claim],
        policy: Policy = RELEASE,
        timeout: float = REQUEST_TIMEOUT,
        hand_off: bool = False,
    ) -> Sequence[ReleaseResult]:
        """Send the release of claims of one store. Those that get no answer become pending."""
        store, wait_queue = claims[0].store, self._wait_queue
        if hand_off and wait_queue.lines and (successor := wait_queue.head(claims[0].resource)):
            sent = self._runtime.clock()
            results = await store.release(claims, policy, timeout, successor.claim.entry)
            if isinstance(results[0], HandOff):
                successor.wake(HandedOff(results[0].token, sent))
        else:
            results = await store.release(claims, policy, timeout, None)
        for index, claim in enumerate(claims):
            if results[index] is not RELEASED and unanswered(results[index]):
                self.send_later(claim)
            else:
                self._done(claim)
            if not store.queued:
                wait_queue.wake_head(claim.resource)
        return results

    def send_later(self, claim: Claim) -> None:
        """Keep trying, for as long as the server might have the claim, or what it leaves behind."""
        now, lease, keep = self._runtime.clock(), claim.lease, claim.entry.keep
        longest = max(claim.entry.ttl, keep.seconds if keep else 0)
        give_up_at = max(lease.deadline if lease.since else 0, now + longest)
        # One heartbeat keeps all of this client's places in a queue, whatever their ttl.
        kept_alive = claim.resource in self._wait_queue.lines
        if now >= self.pending.setdefault(claim, give_up_at) and not kept_alive:
            self._done(claim)
        elif not self.closing:
            self._timers.add(claim, now + RETRY_PAUSE)

    async def flush(self) -> None:
        """One last try for all that are pending."""
        clock = self._runtime.clock
        with self._runtime.mutex:
            pending = list(self.pending)
        try:
            for _, claims in by_store(pending):
                for start in range(0, len(claims), RELEASES_PER_TRIP):
                    began, batch = clock(), claims[start : start + RELEASES_PER_TRIP]
                    results = await self.send(batch, CLEAN_UP, CLOSE_TIMEOUT)
                    if clock() - began >= CLOSE_TIMEOUT and unanswered(results[-1]):
                        return  # The server is gone, and the leases will run out.
        finally:
            self.pending.clear()

    def _done(self, claim: Claim) -> None:
        claim.finish()
        if claim.entry.ticket:
            self._wait_queue.entered.pop(claim.entry.id, None)
        if self.pending:
            with self._runtime.mutex:
                self.pending.pop(claim, None)
                self._timers.remove(claim)

    async def _retry(self, due: list[Claim]) -> None:
        for claim in due:
            self.send_later(claim)  # First, so that no failure leaves one without a timer.
        for _, claims in by_store(each for each in due if each in self.pending):
            await self.send(claims, IN_BACKGROUND)
