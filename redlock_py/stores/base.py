"""The interface between the core, which waits and renews, and a store, which knows a format.

A store reads the claims that it is given, writes only to their `Entry`, and returns a result.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from redlock_py.info import Kind, Mode
from redlock_py.runtime import REQUEST_TIMEOUT
from redlock_py.stores.results import (
    ASK_NOW,
    AcquireResult,
    Busy,
    Heartbeat,
    Provisional,
    ReleaseResult,
    RenewalResult,
)
from redlock_py.transport.policies import Policy

LOCK, FAIR, WRITE, READ, PERMIT = b"l", b"f", b"w", b"r", b"s"
"""The kinds of claim. The first three are exclusive."""

ONCE, LEADER = b"o", b"e"
"""Exclusive too, and never re-entered."""

RESERVED = b"c"
"""What a claim of `once` is on the server until its run begins."""

RATE, LATCH = b"t", b"d"
"""These are no locks, and each has a hash of its own."""


class KindOf(NamedTuple):
    """What a letter stands for. All but the first two are for a kind with a hash of its own."""

    name: Kind
    mode: Mode = "exclusive"
    suffix: bytes = b""  # What its key has after that of the name's locks.
    verb: str = ""  # What `redlock ls` says of its holder's record, which no owner holds.
    counts_down: bool = False  # That record shows its limit less its `seq` as its permits.


KINDS = {
    LOCK: KindOf("lock"),
    FAIR: KindOf("fair_lock"),
    WRITE: KindOf("rw_lock"),
    READ: KindOf("rw_lock", "read"),
    PERMIT: KindOf("semaphore", "permit"),
    ONCE: KindOf("once"),
    RESERVED: KindOf("once"),
    LEADER: KindOf("election"),
    RATE: KindOf("rate_limiter", "permit", b":rate", "spent"),
    LATCH: KindOf("latch", "permit", b":latch", "awaits", counts_down=True),
}
OWN_HASH = {kind.name: kind for kind in KINDS.values() if kind.suffix}

NOBODY = b"-"
BEFORE_ITEM = b"\t"  # In the terms of a pool's claim, even before it has an item.


class Keep(NamedTuple):
    """What a release leaves behind: see `lua/native/keep.lua`."""

    how: Literal["done", "failed", "undo run", "detach", "undo detach"]
    seconds: float  # For how long it may last.
    patience: float = 0.0  # For how long the caller of the release rides out an outage.


class Entry:
    """A store's record of one claim, and of what has become of its requests.

    Its id is chosen before anything is sent, so that a resent request finds what the first made.
    """

    details: Any = None  # Its target's, for a store that needs more than the terms.
    item: Any = None  # What a pool has given it.
    keep: Keep | None = None
    seq: int = 0  # The number of its latest request.
    sent: bool = False  # The server may know of it.
    sent_at: float = 0.0  # When its latest acquire left. A lease that it wins begins then.
    deadline: float = math.inf  # The end of its wait. A single try has none.
    posted: Any = None  # Its request for the full lease, if it entered on a provisional hold.
    takes_grant: bool = False  # Its lease is such that a provisional hold will do to begin with.
    in_doubt: bool = False  # A copy of one of its requests may still be on the way.
    receipt: int = 0  # The number of the one that it leaves, if its retries must all find that.
    release_resent: bool = False
    withdrawn: bool = False  # No more acquires may be sent.
    subscribed: bool = False  # Its last acquire was sent with the subscription in place.
    doubt: str = ""  # What its caller has to be told if the acquire fails from now on.
    writing: tuple[int, ...] = ()  # The numbers of its fenced writes that are under way.
    abandoned: int = 0  # The number of the last fenced write whose outcome is unknown.
    fenced: bool = False  # It has made a fenced write.
    votes: Any = None  # In a quorum.

    def __init__(
        self, id: bytes, key: bytes, terms: bytes, ttl: float, parent: bytes, ticket: int
    ) -> None:
        self.id = id
        self.key = key
        self.terms = terms  # What it asks for, and who does: see docs/format.md.
        self.ttl = ttl
        self.parent = parent  # The same owner's write hold, which lets a reader in.
        self.ticket = ticket  # Its place among the waiters, or 0.


class LeaseView(Protocol):
    """All three are 0 before the grant."""

    token: int
    since: float
    depth: int


class ClaimView(Protocol):
    """What a store may read of a claim."""

    @property
    def entry(self) -> Entry: ...

    @property
    def lease(self) -> LeaseView: ...


class Listener(Protocol):
    """Where a store passes on the server's messages."""

    def on_offer(self, claim_id: bytes, provisional: Provisional | None) -> None: ...

    def on_chance(self, claim_id: bytes, delay: float) -> None:
        """The lock that this claim waits for may come free after `delay`."""

    def on_release(self, channel: bytes) -> None:
        """A lock that has no queue has come free, or a watched one has changed hands."""

    def on_force(self, key: bytes) -> None:
        """A hold of this client has been forced."""

    def on_subscription(self, channel: bytes, in_place: bool) -> None:
        """A subscription began or ended, so messages may have been missed."""


class Store(ABC):
    """Requests about claims return their errors, as those are results to weigh. Others raise."""

    heartbeat = 1.0  # The longest that a waiting client goes without asking.
    timeout = REQUEST_TIMEOUT  # How long the server has to answer. Its URL may ask for longer.
    queued = True  # Whether the server keeps the waiters, and picks the one to wake.
    home: "Store | None" = None  # Another store, if its claims are of that one's names.
    reentrant = True
    primitive = ""  # What events call its locks, if their kind does not say.
    encoding = ("utf-8", "strict")  # How the user's client writes text, for fenced writes.

    @abstractmethod
    async def start(self, timeout: float = REQUEST_TIMEOUT, deadline: float = math.inf) -> None: ...

    @abstractmethod
    async def ping(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @property
    @abstractmethod
    def reached(self) -> bool:
        """Whether the deployment has ever answered. Until then, a refusal is final."""

    @abstractmethod
    def may_have_evicted(self, entry: Entry) -> bool:
        """Whether eviction can be why the server knows nothing of a hold."""

    @abstractmethod
    def on_new_policy(self, callback: Callable[[], None]) -> None:
        """Have it called if the eviction policy changes, as a renewal then protects a hold."""

    @abstractmethod
    def key(self, name: bytes) -> bytes: ...

    @abstractmethod
    async def acquire(self, claim: ClaimView, policy: Policy, timeout: float) -> AcquireResult:
        """Ask once. Unless the policy is TRY, a claim that is refused joins the queue."""

    async def acquire_many(self, claims: Sequence[ClaimView]) -> Sequence[AcquireResult]:
        """Try for claims with the same terms in order, in one request, until one is not granted.

        Gives a result for as many as it has one for: none, if the store cannot do this.
        """
        return ()

    async def extend_provisional(self, entry: Entry, token: int) -> Callable[[], bool] | None:
        """Ask for a provisional hold's full lease, without waiting. `None` if it cannot.

        What it returns says whether the lease has been given, and never waits either.
        """
        return None

    async def send_heartbeats(self, waiters: Sequence[tuple[bytes, bytes]]) -> Sequence[Heartbeat]:
        """For each key and waiter's id. In a store that has no such request, an acquire serves."""
        return [ASK_NOW] * len(waiters)

    def withdraw(self, entry: Entry) -> bool:
        """Send no more acquires for a claim, from any thread. True if it needs a release."""
        entry.withdrawn = True
        return entry.sent

    @abstractmethod
    async def release(
        self, claims: Sequence[ClaimView], policy: Policy, timeout: float, successor: Entry | None
    ) -> Sequence[ReleaseResult]:
        """End claims in any state. A sole hold may be handed off to this client's `successor`."""

    @abstractmethod
    async def renew(
        self, holds: Sequence[tuple[ClaimView, float]], policy: Policy, timeout: float
    ) -> Sequence[RenewalResult]:
        """Record each hold's depth, and make it last at least the time given."""

    @abstractmethod
    async def locked(self, key: bytes, kind: bytes) -> bool: ...

    async def obstacle(self, key: bytes) -> Busy:
        """Who holds a name, as far as the format shows."""
        return Busy()

    @abstractmethod
    def channel(self, key: bytes) -> bytes:
        """Where wake-ups for this key arrive."""

    @abstractmethod
    async def listen(self, key: bytes) -> bool:
        """Subscribe, without waiting for it. True if the subscription is in place."""

    async def remove_waiters(
        self, ids: Mapping[bytes, Sequence[bytes]]
    ) -> Mapping[bytes, Sequence[bytes]]:
        """Remove these of the client's waiters, by key. Returns its others, where it can tell."""
        return {}

    def shard(self, key: bytes) -> Hashable:
        """Keys of different shards fail independently, so they are renewed independently."""
        return None
