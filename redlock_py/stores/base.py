"""The interface between the core, which waits and renews, and a store, which knows a format.

A store reads the claims that it is given, writes only to their `Entry`, and returns a result.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol

from redlock_py.stores.results import AcquireResult, ReleaseResult, RenewalResult

LOCK, FAIR, WRITE, READ, PERMIT = b"l", b"f", b"w", b"r", b"s"
"""The kinds of claim. The first three are exclusive."""

NOBODY = b"-"


class Entry:
    """A store's record of one claim, and of what has become of its requests.

    Its id is chosen before anything is sent, so that a resent request finds what the first made.
    """

    seq = 0  # The number of its latest request.
    sent = False  # The server may know of it.
    in_doubt = False  # A copy of one of its requests may still be on the way.
    withdrawn = False  # No more acquires may be sent.
    subscribed = False  # Its last acquire was sent with the subscription in place.
    run_began = 0  # The first token in the run of hand-offs that led to it.
    writing: tuple[int, ...] = ()  # The numbers of its fenced writes that are under way.
    abandoned = 0  # The number of the last fenced write whose outcome is unknown.
    fenced = False  # It has made a fenced write.
    votes: Any = None  # In a quorum.

    def __init__(
        self, id: bytes, key: bytes, terms: bytes, ttl: float, parent: bytes, ticket: int
    ) -> None:
        self.id = id
        self.key = key
        self.terms = terms  # "kind permits limit pid host owner"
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

    def on_offer(self, claim_id: bytes) -> None: ...

    def on_chance(self, claim_id: bytes, delay: float) -> None:
        """The lock that this claim waits for may come free after `delay`."""

    def on_release(self, channel: bytes) -> None:
        """A lock that has no queue has come free."""

    def on_subscription(self, channel: bytes, in_place: bool) -> None:
        """A subscription began or ended, so messages may have been missed."""


class Store(ABC):
    """Requests about claims return their errors, as those are results to weigh. Others raise."""

    heartbeat = 1.0  # The longest that a waiting client goes without asking.
    queued = True  # Whether the server keeps the waiters, and picks the one to wake.
    encoding = ("utf-8", "strict")  # How the user's client writes text, for fenced writes.

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @property
    @abstractmethod
    def reached(self) -> bool:
        """Whether the deployment has ever answered. Outages are ridden out only if so."""

    @abstractmethod
    def key(self, name: bytes) -> bytes: ...

    @abstractmethod
    async def acquire(
        self, claim: ClaimView, waits: bool, likely: bool, timeout: float
    ) -> AcquireResult:
        """Ask once. If a grant is `likely`, the WAIT for replicas goes with the request."""

    def withdraw(self, entry: Entry) -> bool:
        """Send no more acquires for a claim, from any thread. True if it needs a release."""
        entry.withdrawn = True
        return entry.sent

    @abstractmethod
    async def release(
        self, claims: Sequence[ClaimView], timeout: float, background: bool, successor: Entry | None
    ) -> Sequence[ReleaseResult]:
        """End claims in any state. A sole hold may be handed off to this client's `successor`."""

    @abstractmethod
    async def renew(
        self, holds: Sequence[tuple[ClaimView, float]], timeout: float, background: bool = False
    ) -> Sequence[RenewalResult]:
        """Record each hold's depth, and make it last at least the time given."""

    @abstractmethod
    async def locked(self, key: bytes, kind: bytes) -> bool: ...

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
