"""This client's waiters, and who among them has to wake.

Those that wait for one name form a line. They sleep until an offer names one of them, or a message
or a heartbeat's reply gives the head a reason to ask.
"""

import bisect
import contextlib
import math
import weakref
from collections import ChainMap, OrderedDict

from redlock_py.core.alerts import Alerts
from redlock_py.core.heartbeats import Heartbeats
from redlock_py.core.line import HEARTBEAT_LASTS, Line, Waiter, Wake
from redlock_py.core.state import Claim, Resource
from redlock_py.core.strays import Strays
from redlock_py.core.turns import Turns
from redlock_py.runtime import Runtime
from redlock_py.stores.results import Busy, Provisional, ServerTime


class WaitQueue:
    """Also the stores' `Listener`."""

    def __init__(self, runtime: Runtime, alerts: Alerts, turns: Turns) -> None:
        self.claims: dict[bytes, Claim] = {}  # By id, all that are being acquired.
        self.waiters: dict[bytes, Waiter] = {}  # The same, for those that have had to wait.
        # Those that entered on a provisional hold, which the server may still take for waiters.
        self.entered = weakref.WeakValueDictionary[bytes, Claim]()
        self.lines: dict[Resource, Line] = {}
        self._runtime = runtime
        self._mutex = runtime.mutex
        self._alerts = alerts
        self._turns = turns
        self._live = ChainMap(self.claims, self.entered)
        self._woken_early: set[bytes] = set()  # The message beat the reply to the first request.
        self._announced_at = -math.inf  # When a message for a whole line last arrived.
        self._by_channel: dict[bytes, dict[Line, None]] = {}
        self._closed: OrderedDict[Resource, float] = OrderedDict()  # Lines that emptied lately.
        self._strays = Strays(runtime, self._live)
        self._heartbeats = Heartbeats(runtime)

    def add_waiter(self, claim: Claim, since: float, timeout: float) -> Waiter:
        waiter = Waiter(self._runtime, claim, since, timeout)
        with self._mutex:
            self.waiters[claim.entry.id] = waiter
            claim.owner.waits.append(waiter.signal)
            if claim.target.stop is not None:
                claim.target.stop.sleepers.append(waiter.signal.set)
            if claim.entry.id in self._woken_early:
                waiter.request_at = 0
        return waiter

    def enqueue(self, waiter: Waiter, busy: Busy, sent: float) -> None:
        """Put a waiter that was refused in its line, if it is not there yet."""
        resource = waiter.claim.resource
        with self._mutex:
            if waiter.line is None:
                vacated = self._closed.pop(resource, None) is not None
                # First, so that `remove` undoes whatever an interrupt cuts short.
                line = waiter.line = self.lines.get(resource) or Line(resource, vacated)
                bisect.insort(line.waiters, waiter, key=lambda each: each.claim.entry.ticket)
                self.lines[resource] = line
                self._by_channel.setdefault(line.channel, {})[line] = None
                if not resource[0].queued and self._announced_at >= sent:
                    line.request_by(0)  # That message may have been for it, and beaten its reply.
            self._heartbeats.keep(waiter.line, sent)
            waiter.line.heard = max(waiter.line.heard, ServerTime(sent, busy.now))
            if busy.retry_in < resource[0].heartbeat:  # Else the next heartbeat is in time.
                waiter.line.request_by(self._runtime.clock() + busy.retry_in, awake=waiter)
        if busy.ahead and busy.ahead not in self._live:
            self._strays.suspect(resource)

    def remove(self, claim: Claim) -> None:
        """Its acquire is over. Needs the mutex, and may be repeated."""
        claim_id = claim.entry.id
        if waiter := self.waiters.get(claim_id):
            with contextlib.suppress(ValueError):
                claim.owner.waits.remove(waiter.signal)
            if claim.target.stop is not None:
                with contextlib.suppress(ValueError):
                    claim.target.stop.sleepers.remove(waiter.signal.set)
            if waiter.line is not None:
                self._leave_line(waiter, waiter.line)
            del self.waiters[claim_id]
        self.claims.pop(claim_id, None)
        if self._woken_early:
            self._woken_early.discard(claim_id)

    def head(self, resource: Resource) -> Waiter | None:
        with self._mutex:
            line = self.lines.get(resource)
            return line.waiters[0] if line else None

    def wake_head(self, resource: Resource) -> None:
        with self._mutex:
            if line := self.lines.get(resource):
                line.request_by(0)

    def wake_all(self) -> None:
        """The session has closed."""
        for waiter in list(self.waiters.values()):
            waiter.signal.set()
        self._turns.wake_all()

    def wake_next(self, waiter: Waiter) -> None:
        """This waiter has missed a wake-up, so have the next one ask the server too."""
        with self._mutex:
            if waiter.line is not None:
                after = waiter.line.waiters.index(waiter) + 1
                for neighbour in waiter.line.waiters[after : after + 1]:
                    neighbour.request_by(0)

    def set_outage(self, waiter: Waiter, since: float) -> None:
        """Copy the start of a head's outage to its whole line, so that they time out together."""
        waiter.outage_since = since
        if waiter.line is not None and waiter.is_head:
            for other in list(waiter.line.waiters):
                other.outage_since = since
                overdue = self._runtime.clock() - since >= other.claim.entry.ttl
                if overdue and other.wait.deadline == math.inf and other is not waiter:
                    other.request_by(0)

    # The server's messages.

    def on_offer(self, claim_id: bytes, provisional: Provisional | None) -> None:
        if waiter := self._addressee(claim_id):
            waiter.wake(provisional or Wake.OFFERED)
        else:
            self._turns.wake(claim_id)

    def on_chance(self, claim_id: bytes, delay: float) -> None:
        if waiter := self._addressee(claim_id):
            waiter.request_by(self._runtime.clock() + delay)

    def on_release(self, channel: bytes) -> None:
        with self._mutex:
            self._announced_at = self._runtime.clock()
            self._turns.on_news(channel)
            for line in self._by_channel.get(channel, ()):
                line.request_by(0)

    def on_force(self, key: bytes) -> None:
        self._alerts.on_force(key)

    def on_subscription(self, channel: bytes, in_place: bool) -> None:
        with self._mutex:
            self.on_release(channel)  # One may have been missed.
            if in_place:  # It may be at another server, which has waiters that have left.
                self._alerts.on_subscription(channel)
                self._forget_closed_lines()
                lines = self._by_channel.get(channel, ())
                closed = [(s, key) for s, key in self._closed if s.channel(key) == channel]
                for resource in [line.resource for line in lines if line.vacated] + closed:
                    self._strays.suspect(resource)
                # It may also lack waiters that joined under an earlier subscription.
                for waiter in (each for line in lines for each in line.waiters[1:]):
                    if waiter.claim.entry.subscribed:
                        waiter.request_by(0)

    def _addressee(self, claim_id: bytes) -> Waiter | None:
        with self._mutex:
            waiter = self.waiters.get(claim_id)
            if waiter is None and claim_id in self.claims:
                self._woken_early.add(claim_id)
            return waiter

    # These need the mutex.

    def _leave_line(self, waiter: Waiter, line: Line) -> None:
        was_head = line.waiters[:1] == [waiter]
        with contextlib.suppress(ValueError):
            line.waiters.remove(waiter)
        line.vacated = True
        if not line.waiters:
            self._heartbeats.remove(line)
            if self.lines.get(line.resource) is line:
                del self.lines[line.resource]
            self._by_channel.get(line.channel, {}).pop(line, None)
            if not self._by_channel.get(line.channel):
                self._by_channel.pop(line.channel, None)
            self._closed[line.resource] = self._runtime.clock()
            self._forget_closed_lines()
        elif was_head:
            line.waiters[0].signal.set()
        waiter.line = None

    def _forget_closed_lines(self) -> None:
        oldest = self._runtime.clock() - HEARTBEAT_LASTS
        while self._closed and next(iter(self._closed.values())) < oldest:
            self._closed.popitem(last=False)
