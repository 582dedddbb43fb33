"""What the callers did, as the checks need to know it. Times are true times."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from redlock_py.stores.base import OWN_HASH
from redlock_py.stores.native.codec import RATE_KEY, key_of
from tests.checks import Need

FOREIGN = ("simple", "redisson")
SURVIVOR = "survivor"  # The name with which one client stays in use after all others have gone.
ONCE, RETRIED, LEADER, LATCH = "once", "retried", "leader", "latch"  # Names.
POOL = "pool"  # The name on which it is items that conflict, and not their number.
SHARED, TENANT = RATES = ("shared", "tenant")  # Those of rate limiters.
RAN, DETACHED = b".ran", b".detached"  # After a claim's id: the lease that its release has left.
_SUFFIXES = {SHARED: RATE_KEY, TENANT: RATE_KEY, LATCH: OWN_HASH["latch"].suffix}


def key_for(name):
    """A name says which format it is in."""
    if name in FOREIGN:
        return name.encode()
    return key_of(b"redlock", name.encode()) + _SUFFIXES.get(name, b"")


def is_left_behind(id):
    return id.endswith((RAN, DETACHED))


def claim_behind(id):
    """The id of the claim that has left this lease, or else the id itself."""
    return id.partition(b".")[0]


class Window(NamedTuple):
    """One rate limiter."""

    name: str
    per: float
    limit: int

    def __repr__(self):
        return f"{self.name} {self.limit}/{self.per:g}s"


@dataclass(eq=False)
class Call:
    """One task, from its acquire to its release. It is one owner."""

    label: str
    process: Any
    names: tuple[str, ...]
    need: Need
    ttl: float
    fixed: bool
    began: float
    longest_ttl: float = 0.0  # That it has asked for, also with `extend`.
    waiting_for: str | None = None  # A name, while its acquire runs.
    asked_at: float = 0.0  # When the latest acquire request to reach a server was sent.
    brief: bool = False  # It does no work inside the lock.
    gives_up_at: float = math.inf
    cancelled: bool = False
    claims: dict[bytes, str] = field(default_factory=dict)  # The name for each id.
    use: str = ""  # What it does, if it is of the second workload.
    period: float = 0.0  # Its `within` or `per`, or the `ttl` of its latch or its `detach`.
    adopts: "Transfer | None" = None
    waits: bool = False  # It is a `once` with `wait`, or spends with a timeout.
    costs: dict[Window, int] = field(default_factory=dict)  # What it wants to spend.
    behind: list["Call"] = field(default_factory=list)  # Its client's spenders that were waiting.

    def __repr__(self):
        return f"{self.process}/{self.label}"


class Part(NamedTuple):
    """One name of a hold."""

    name: str
    id: bytes
    token: int


@dataclass(eq=False)
class Tenure:
    """A hold, from the return of its acquire."""

    call: Call
    hold: Any
    need: Need
    asked: float
    entered: float
    parts: list[Part]
    promised: float  # On the process's clock: until when even a fixed lease must be trusted.
    left: float | None = None  # When the release was called.
    lost_before: bool = False  # What `hold.lost` said then.
    absent: dict[Part, float] = field(default_factory=dict)  # When the servers last lacked it.
    told: list[float] = field(default_factory=list)  # When `on_lost` was called.
    refused: bool = False  # A call inside the hold raised `LockLost`.

    def __repr__(self):
        return f"{self.call} ({', '.join(part.id.decode() for part in self.parts)})"

    @classmethod
    def of(cls, call, hold, need, asked, now):
        parts = [Part(c.target.name, _stored_id(c), c.lease.token) for c in hold._claims]
        tenure = cls(call, hold, need, asked, now, parts, 0.0)
        tenure.promise(call.ttl, asked)
        return tenure

    def promise(self, ttl, asked):
        reading = self.call.process.reading_at(asked)
        self.promised = max(self.promised, reading + ttl * 0.99 - 0.002)

    @property
    def deadline(self):
        """On the process's clock: when the library stops trusting the lease."""
        return min(claim.lease.deadline for claim in self.hold._claims)


def _stored_id(claim):
    votes = claim.entry.votes
    return next(iter(votes.entries.values())).id if votes else claim.entry.id


@dataclass(eq=False)
class Write:
    """One fenced write. It sets the field `id` of the hash `data`."""

    id: bytes
    tenure: Tenure
    number: int
    applied: bool = False
    refused: bool = False  # The caller was told that nothing was applied.


@dataclass(eq=False)
class Transfer:
    """One call of `detach`."""

    tenure: Tenure
    text: str | None = None  # What it returned.

    def __repr__(self):
        return f"the transfer of {self.tenure}"

    @property
    def part(self):
        return self.tenure.parts[0]


@dataclass(eq=False)
class Force:
    """One call of `force_release`."""

    process: Any
    name: str
    began: float
    ended: float | None = None
