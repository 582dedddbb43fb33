"""The states of a claim, and every change to them. No I/O, and no clock: the time is passed in.

Until the grant, only the call that acquires changes a claim. From then on any thread may, under the
session's mutex.
"""

from __future__ import annotations

import enum
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from redlock_py.core.events import Report
from redlock_py.core.target import Target
from redlock_py.runtime import Signal
from redlock_py.stores.base import PERMIT, Entry, Keep, Store


class State(enum.StrEnum):
    """Where a claim is in its life."""

    REQUESTING = enum.auto()  # An acquire is on its way.
    WAITING = enum.auto()  # Queued, and asleep.
    RETRYING = enum.auto()  # Asleep after an outage.
    HELD = enum.auto()  # Granted, and being renewed.
    EXPIRING = enum.auto()  # Granted, and no longer renewed.
    LOST = enum.auto()  # Its lease has ended, and its owner has yet to release it.
    RELEASING = enum.auto()  # Over here, and the server has yet to be told.
    DONE = enum.auto()


REQUESTING, WAITING, RETRYING, HELD, EXPIRING, LOST, RELEASING, DONE = State

TRANSITIONS = {
    REQUESTING: {HELD, WAITING, RETRYING, RELEASING},
    WAITING: {REQUESTING, HELD, RELEASING},  # HELD is by a hand-off.
    RETRYING: {REQUESTING, HELD, RELEASING},
    HELD: {EXPIRING, LOST, RELEASING},
    EXPIRING: {LOST, RELEASING},
    LOST: {RELEASING},
    RELEASING: {DONE},
    DONE: set(),
}
IN_FORCE = frozenset((HELD, EXPIRING))
TOO_LATE = "the watchdog could not run in time (was the process paused or blocked?)"

Resource = tuple[Store, bytes]
"""What claims compete for: a key in a store."""


def lease_end(sent: float, ttl: float) -> float:
    """When to stop trusting a lease: before the server does, even if its clock runs fast."""
    return sent + ttl * 0.99 - 0.002


@dataclass(eq=False, slots=True)
class Lease:
    """What a grant gives. Times are on the runtime's clock."""

    token: int
    since: float  # When the request that was granted was sent.
    deadline: float
    depth: int  # Its acquires that have not been released.
    renewed_at: float = 0.0  # When its last renewal was sent, if it has had one.
    renew_until: float = math.inf
    expiry_cause: str = TOO_LATE
    loss: str | None = None  # Why it ended before its release.
    check_by: float = math.inf  # The server is to be asked about it by then, renewal or not.
    alerted: bool = False  # Its client listens for its loss: see `Alerts`.
    failing: bool = False  # Its last renewal got no answer.
    # While it is provisional: says whether the server has answered the request for the full lease.
    extension: Callable[[], bool] | None = None


NO_LEASE = Lease(0, 0.0, math.inf, 0)


class Claim:
    """One attempt to hold a name, from its first request to its release."""

    state: State = REQUESTING
    lease: Lease = NO_LEASE
    callbacks: tuple[Callable[[], object], ...] = ()  # To run if it is lost.
    hold: weakref.ref[Any] | None = None  # The user's `Hold`.
    handles: tuple[weakref.ref[Any], ...] = ()  # The sync handles whose `acquire()` took it.
    sleepers: tuple[Signal, ...] = ()  # To set when it is lost or released.
    report: Report | None = None  # For events, if it is a hold by itself and anybody listens.
    reports: tuple[Report, ...] = ()  # That one, and those of the multi-locks that it is in.
    warned: bool = False  # That a waiter in the same client may be stuck behind it.

    def __init__(
        self, target: Target, owner: Owner, resource: Resource, store: Store, entry: Entry
    ) -> None:
        self.target = target
        self.owner = owner
        self.resource = resource
        self.store = store
        self.entry = entry  # The store's own record.
        # For each running `with` block: what it took, which may be a multi-lock's bundle, and who
        # runs it, which under `as_owner` is not the claim's owner.
        self.blocks: dict[int, tuple[object, Owner]] = {}

    # Before the grant.

    def request(self) -> None:
        self._move(REQUESTING)

    def wait(self) -> None:
        self._move(WAITING)

    def retry(self) -> None:
        self._move(RETRYING)

    def grant(self, token: int, sent: float, now: float) -> bool:
        """Begin the lease, unless the grant took so long to arrive that it is no good."""
        deadline = lease_end(sent, self.entry.ttl)
        if now >= deadline:
            return False
        self._hold(Lease(token, sent, deadline, 1))
        return True

    def grant_provisionally(
        self, token: int, sent: float, deadline: float, extension: Callable[[], bool]
    ) -> None:
        """Begin a short lease. The request for the full one was `sent`, and is on its way."""
        self._hold(Lease(token, sent, deadline, 1))
        self.lease.extension = extension

    def _hold(self, lease: Lease) -> None:
        self._move(HELD)
        self.lease = lease
        self.owner.claims.setdefault(self.resource, {})[self] = None
        if self.target.kind == PERMIT:
            self.owner.permits.setdefault(self.resource, Permits()).total += self.target.permits

    # While it is held.

    def settle(self, extended: bool) -> None:
        """End a lease's being provisional: it is the full lease, or else it stays the short one."""
        lease = self.lease
        lease.extension = None
        if extended:
            lease.deadline = max(lease.deadline, lease_end(lease.since, self.entry.ttl))

    def limit_renewal(self, start: float) -> None:
        """Apply `renew` and `max_hold`, counted from `start`."""
        options = self.target.options
        self.lease.renew_until = start + options.max_hold
        if not options.renew:
            self.stop_renewing("it was taken with renew=False")

    def stop_renewing(self, cause: str) -> None:
        if self.state is HELD:
            self._move(EXPIRING)
            self.lease.expiry_cause = cause

    def renewed(self, sent: float, ttl: float, now: float) -> None:
        """A lease that has been seen to run out stays lost, even if the server still has it."""
        lease = self.lease
        lease.failing = False
        if self.state in IN_FORCE and now < lease.deadline:
            lease.deadline = max(lease.deadline, lease_end(sent, ttl))
            if ttl >= self.entry.ttl:
                lease.extension, lease.renewed_at = None, max(lease.renewed_at, sent)

    def renewal_failed(self, error: Exception) -> None:
        if self.reports and not self.lease.failing:
            self.reports[0].renewal_failed(str(error))
        self.lease.failing = True
        if self.state is HELD:
            self.lease.expiry_cause = f"renewal failed: {error}"

    def reenter(self) -> bool:
        """False if it has just been released."""
        if self.lease.depth:
            self.lease.depth += 1
        return self.lease.depth > 0

    def leave_inner(self) -> None:
        """Undo an acquire that is not the last."""
        self.lease.depth -= 1
        self._wake_sleepers()

    def keep(self, keep: Keep | None) -> None:
        """Say what its release is to leave behind."""
        self.entry.keep = keep

    def plan_check(self, when: float) -> None:
        self.lease.check_by = when

    def note_alerted(self) -> None:
        self.lease.alerted = True

    def lose(self, reason: str) -> bool:
        """Record a loss, which a release may be the first to find. False if it was known."""
        if self.lease.loss is not None:
            return False
        self.lease.loss = reason
        if self.lease.depth and (permits := self.owner.permits.get(self.resource)):
            permits.lost[self] = None
        if self.state in IN_FORCE:
            self._move(LOST)
        self._wake_sleepers()
        return True

    # The end. These may be repeated, as an interrupt can cut them short.

    def end(self) -> None:
        """The last release, or the end of an acquire that did not succeed."""
        if self.state is not DONE and self.state is not RELEASING:
            self._move(RELEASING)
        if self.lease is not NO_LEASE:
            self.lease.depth = 0
            self.unlist()
            if self.sleepers:
                self._wake_sleepers()

    def unlist(self) -> None:
        """Take it off its owner's list."""
        owner, resource = self.owner, self.resource
        if self not in (held := owner.claims.get(resource, {})):
            return
        del held[self]
        if not held:
            del owner.claims[resource]
        if owner.permits and self.target.kind == PERMIT:
            owner.permits[resource].remove(self)
            if not owner.permits[resource].total:
                del owner.permits[resource]

    def finish(self) -> None:
        """The server has been told, or no longer needs to be."""
        if self.state is RELEASING:
            self._move(DONE)

    def _wake_sleepers(self) -> None:
        for sleeper in self.sleepers:
            sleeper.set()

    def _move(self, state: State) -> None:
        if state not in TRANSITIONS[self.state]:
            raise AssertionError(f"a claim cannot go from {self.state} to {state}")
        self.state = state

    # Questions, which change nothing.

    def loss_at(self, now: float) -> str | None:
        """Why it is lost, if it is. A lease is lost at its deadline, whether or not a timer ran."""
        lease = self.lease
        if lease.loss is None and now >= lease.deadline and self.state in IN_FORCE:
            if lease.deadline < lease_end(lease.since, self.entry.ttl):
                return f"the short lease that it began with ran out, as {lease.expiry_cause}"
            return f"its lease of {self.entry.ttl:g} s ran out, as {lease.expiry_cause}"
        return lease.loss

    @property
    def depth(self) -> int:
        return self.lease.depth

    @property
    def claims(self) -> tuple[Claim, ...]:
        """Itself alone, so that it can stand where a multi-lock's bundle of claims does."""
        return (self,)

    @property
    def detached(self) -> bool:
        """Whether its release passes the hold on, or has done so."""
        keep = self.entry.keep
        return keep is not None and keep.how == "detach"

    @property
    def openers(self) -> list[Owner]:
        """Who runs each of the `with` blocks that took it."""
        return [opener for _, opener in self.blocks.copy().values()]

    @property
    def has_hold(self) -> bool:
        """Whether anybody has its `Hold`."""
        return self.hold is not None and self.hold() is not None

    @property
    def custodians(self) -> list[Any]:
        """The `Lock` objects that may still release it after its task or pool job has ended."""
        alive = (handle() for handle in self.handles if self.owner.transient)
        return [handle for handle in alive if handle is not None]


class Permits:
    """What has to be known of an owner's permits of one name, without looking at them all."""

    def __init__(self) -> None:
        self.total = 0
        self.in_blocks: dict[Claim, None] = {}  # Those that a `with` took, oldest first.
        self.lost: dict[Claim, None] = {}

    def remove(self, claim: Claim) -> None:
        self.total -= claim.target.permits
        self.in_blocks.pop(claim, None)
        self.lost.pop(claim, None)


class Owner(ABC):
    """One caller, and what it holds. `owners/identity.py` finds out who that is.

    The mutex of a name's session guards the claims of that name.
    """

    def __init__(self, label: str, who: bytes, transient: bool) -> None:
        self.label = label
        self.who = who  # "pid host label"
        self.transient = transient  # Its thread outlives it.
        self.claims: dict[Resource, dict[Claim, None]] = {}  # Not yet released, oldest first.
        self.permits: dict[Resource, Permits] = {}
        self.bundles: dict[object, Any] = {}  # Its multi-locks.
        self.waits: list[Signal] = []  # One for each of its calls that is waiting.
        self.acting_as: Owner | None = None
        self.lent: list[Owner] = []  # Those acting as this owner.

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether its thread, task, job or context is over."""

    @property
    @abstractmethod
    def thread_alive(self) -> bool: ...

    @property
    @abstractmethod
    def on_calling_thread(self) -> bool: ...

    @property
    def ended(self) -> bool:
        """Whether no code can run as this owner any more, short of a new `as_owner`."""
        return self.finished and not self.lent

    def held(self, resource: Resource) -> list[Claim]:
        return [claim for claim in list(self.claims.get(resource, ())) if claim.lease.depth]

    def all_held(self) -> list[Claim]:
        return [claim for resource in list(self.claims) for claim in self.held(resource)]

    def newest(self, resource: Resource, target: Target) -> Claim | None:
        """The latest claim that a handle stands for. Needs the mutex."""
        for claim in reversed(self.claims.get(resource, {})):
            if claim.lease.depth and target.stands_for(claim.target):
                return claim
        return None

    def may_have_lost(self, resource: Resource) -> list[Claim]:
        """Of many permits, those that are known to be lost, and the oldest and the newest, in case
        the watchdog is late. Needs the mutex."""
        if (permits := self.permits.get(resource)) is None:
            return self.held(resource)
        claims = self.claims[resource]
        suspects = dict.fromkeys((next(iter(claims)), *permits.lost, next(reversed(claims))))
        return [claim for claim in suspects if claim.lease.depth]
