"""Tells the server that claims have ended, and keeps trying if it does not answer."""

from collections.abc import Sequence

from redlock_py.core.renewer import by_store, unanswered
from redlock_py.core.state import Claim
from redlock_py.core.timers import Timers
from redlock_py.core.wait_queue import WaitQueue
from redlock_py.runtime import REQUEST_TIMEOUT, Runtime
from redlock_py.stores.results import RELEASED, HandOff, ReleaseResult
from redlock_py.transport.policies import CLEAN_UP, IN_BACKGROUND, RELEASE, Policy

RETRY_PAUSE = 0.25
CLOSE_TIMEOUT = 0.5
RELEASES_PER_TRIP = 1000


class Releases:
    """Every release goes through `send`: of a `with` block, a timeout, a cancel or `close()`."""

    def __init__(self, runtime: Runtime, wait_queue: WaitQueue) -> None:
        self.pending: dict[Claim, float] = {}  # With the time at which to give up.
        self.closing = False  # `flush` will send them, so no thread needs to start.
        self._runtime = runtime
        self._wait_queue = wait_queue
        self._timers = Timers(runtime, runtime.chore, self._retry, vital=False)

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
                successor.hand_off(results[0].token, sent)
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
        if now >= self.pending.setdefault(claim, give_up_at):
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
