"""This client's waiters for one name."""

import enum
import math
from typing import NamedTuple

from redlock_py.core.calls import Wait
from redlock_py.core.state import WAITING, Claim, Resource, lease_end
from redlock_py.runtime import Runtime
from redlock_py.stores.results import Provisional, ServerTime

HEARTBEAT_LASTS = 3.0  # How long the server believes one, and so the longest that an offer lasts.


class Wake(enum.Enum):
    """Why a waiter has woken, if it was given no hold."""

    DUE = enum.auto()  # It is time to ask.
    OFFERED = enum.auto()
    OVER = enum.auto()  # Its time is up, or it has been called off.


class HandedOff(NamedTuple):
    """A holder in the same client has passed its lock on, with a request that was `sent` then."""

    token: int
    sent: float


Mail = Wake | HandedOff | Provisional


class Waiter:
    """A call of acquire that was not granted at once."""

    def __init__(self, runtime: Runtime, claim: Claim, since: float, timeout: float) -> None:
        self.claim = claim
        self.since = self.asked_at = since
        target = claim.target
        self.wait = Wait(
            target.name, since + timeout, claim.entry.ttl, target.patience, target.stop
        )
        self.warns_after = target.long_wait  # For ever, once it has warned.
        self.signal = runtime.signal()
        self.request_at = math.inf  # When it has a reason of its own to send a request.
        self._mail: Mail = Wake.DUE
        self.failures = 0  # In a row.
        self.outage_since = math.inf
        self.line: Line | None = None  # Set once the server has queued it.

    @property
    def is_head(self) -> bool:
        return self.line is not None and self.line.waiters[0] is self

    @property
    def gives_up_at(self) -> float:
        """Its deadline, or later if it is in an outage and has the patience."""
        if self.outage_since == math.inf:
            return self.wait.deadline
        return max(self.wait.deadline, self.outage_since + self.wait.patience)

    def request_by(self, when: float) -> None:
        if when < self.request_at:
            self.request_at = when
            self.signal.set()

    def wake(self, mail: Mail) -> None:
        """Later mail replaces earlier. That loses nothing, as a request finds any grant."""
        self._mail = mail
        self.request_by(0)

    def take_mail(self) -> Mail:
        self.request_at = math.inf
        mail, self._mail = self._mail, Wake.DUE
        return mail

    def trusts_until(self, grant: Provisional) -> float:
        """When a provisional lease ends on our clock, however long its message took to arrive."""
        # After a later request, the message may be about a hold that has ended.
        if (
            self.line is None
            or self.claim.state is not WAITING
            or grant.seq != self.claim.entry.seq
        ):
            return -math.inf
        heard = self.line.heard
        return lease_end(heard.sent, min((grant.ends - heard.micros) / 1e6, HEARTBEAT_LASTS))


class Line:
    """The waiters for one name, in ticket order. Its head asks the server for all of them."""

    def __init__(self, resource: Resource, vacated: bool) -> None:
        self.resource = resource
        self.channel = resource[0].channel(resource[1])
        self.waiters: list[Waiter] = []
        self.request_at = math.inf  # When its head is to ask.
        self.heard = ServerTime(0.0, 0)  # Its last heartbeat or request that was answered.
        self.vacated = vacated  # Some waiter has left it, and may come back as a stray.
        self.warned_at = -math.inf  # When one of them last warned of a long wait.

    def request_by(self, when: float, awake: Waiter | None = None) -> None:
        """Needs the mutex."""
        if when < self.request_at and self.waiters:
            self.request_at = when
            if self.waiters[0] is not awake:
                self.waiters[0].signal.set()
