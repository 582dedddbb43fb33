"""The interface between the core, which waits and renews, and a format, which stores."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from redlock_py.errors import LockError
from redlock_py.transport.request import Request

LOCK, FAIR, WRITE, READ, PERMIT = b"l", b"f", b"w", b"r", b"s"
"""The kinds of claim. The first three are exclusive."""

CANDIDATE = b"q"
"""A quorum vote that has not won yet. It becomes `FAIR` when it does."""


class Claim:
    """One attempt to hold a name, from its first request to its release.

    Its id is chosen before anything is sent, so that a resent request finds what the first made.
    """

    id: bytes
    key: bytes
    terms: bytes  # "kind permits limit pid host owner"
    ttl: float
    parent = b"-"  # The same owner's write hold, which lets a reader in.
    seq = 0
    ticket = 0  # Its place among the waiters.
    token = 0
    depth = 0
    since = 0.0  # When it was granted.
    receipt = 0  # The number of the receipt that its release leaves, while that is under way.
    writing: tuple[int, ...] = ()  # The numbers of its fenced writes that are under way.
    abandoned = 0  # The number of the last one whose outcome is unknown.
    fenced = False
    sent = False  # The server may know of it.
    doubt = False  # A copy of one of its requests may still be on the way.
    withdrawn = False  # The client was closed while it was being acquired.
    heard = False  # Its last acquire was sent with the subscription in place.
    heir: Claim | None = None  # This client's first waiter, which a release may hand the lock to.
    run_began = 0  # The first token of the run of such hand-overs that led to it.
    ballot: Any = None  # In a quorum, its votes.

    def __init__(self, claim_id: bytes, key: bytes, terms: bytes, ttl: float) -> None:
        self.id, self.key, self.terms, self.ttl = claim_id, key, terms, ttl

    def inherit(self, token: int, sent: float) -> None:
        """It was granted by another claim's release, which was sent at that time."""

    def note(self, acquire: Request) -> None:
        self.sent |= acquire.sent
        self.doubt |= acquire.unanswered > 0


class Busy(NamedTuple):
    retry_in: float  # When the lock may come free unannounced.
    requeued: bool = False  # The waiter had been dropped, so its neighbours may have been too.
    obstacle: str = "held by another client"


class Ended(enum.Enum):
    """What a release found."""

    GONE = 0  # The server has forgotten the hold, or it was forced.
    RELEASED = 1
    ABSENT = 2  # Not there, with no sign of why.


RELEASED = Ended.RELEASED
Answer = int | Busy | LockError
Parting = Ended | Busy | LockError


class Store(ABC):
    """Requests about claims return their errors, as those are outcomes to weigh. Others raise."""

    check_in = 1.0  # The longest that a waiting client goes without asking.
    queued = True  # Whether the server keeps the waiters, and picks the one to wake.
    encoding = ("utf-8", "strict")  # How the user's client writes text, for fenced writes.

    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def key(self, name: bytes) -> bytes: ...

    @abstractmethod
    async def acquire(self, claim: Claim, waits: bool, likely: bool, timeout: float) -> Answer:
        """Ask once. A grant is its token, or 0 if the format has none. `likely` is a hint."""

    @abstractmethod
    async def release(self, claim: Claim, timeout: float) -> Parting:
        """End a claim. One that was never granted may learn what was in its way."""

    @abstractmethod
    async def release_many(
        self, claims: Sequence[Claim], timeout: float, background: bool
    ) -> Sequence[Parting]: ...

    @abstractmethod
    async def renew(
        self, leases: Sequence[tuple[Claim, float]], timeout: float, background: bool = False
    ) -> Sequence[bool | LockError]:
        """Record each claim's depth and make it last at least the time given, if it stands."""

    @abstractmethod
    async def locked(self, key: bytes, kind: bytes) -> bool: ...

    @abstractmethod
    def channel(self, key: bytes) -> bytes:
        """Where wake-ups for this key arrive."""

    @abstractmethod
    async def listen(self, claim: Claim) -> bool:
        """Subscribe, without waiting for it. True if the subscription is in place."""

    @property
    @abstractmethod
    def reached(self) -> bool:
        """Whether the deployment has ever answered. Outages are ridden out only if so."""

    def drop_strays(self, key: bytes) -> None:  # noqa: B027
        """Soon, remove this client's waiters that the server has and the client does not."""

    def shard(self, key: bytes) -> Hashable:
        """Keys of different shards fail independently, so they are renewed independently."""
        return None

    def fence_refusal(self) -> str | None:
        """Why fenced writes cannot work here, if they cannot."""
        return "a quorum has no one server to write to"

    async def fence(self, claims: Sequence[Claim], words: Sequence[bytes]) -> int | list[Any]:
        """Run `fence.lua`."""
        raise NotImplementedError
