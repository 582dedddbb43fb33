"""What the formats that keep a name on a single primary have in common."""

from __future__ import annotations

import contextlib
import heapq
import itertools
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from redlock_py.errors import LockError, Outage, Unavailable
from redlock_py.protocols.store import RELEASED, Answer, Busy, Claim, Ended, Parting, Store
from redlock_py.transport.inbox import Channel
from redlock_py.transport.request import Request, Script, always, pack
from redlock_py.transport.server import Server

RENEWALS_PER_SCRIPT = 200  # Keeps the server's pause to a few milliseconds.
FENCE_TIME = 5.0
OVERTAKEN = 2  # A renewal's reply: a later request of the same claim got there first.


def is_grant(reply: Any) -> bool:
    return type(reply) is int


def _any_lost(replies: Any) -> bool:
    return not all(replies)


class SingleStore(Store):
    """Subclasses build requests and read replies. The sending is done here."""

    RENEW: Script
    FENCE: Script

    def __init__(self, server: Server, prefix: bytes, client_id: bytes) -> None:
        self.server = server
        self._prefix = prefix
        self._client_id = client_id
        self._free_receipts: list[int] = []  # A heap.
        self._new_receipts = itertools.count(1)
        options = server.settings.address.options
        self.encoding = (options.get("encoding", "utf-8"), options.get("encoding_errors", "strict"))

    @abstractmethod
    def acquire_request(self, claim: Claim, waits: bool) -> Request: ...

    @abstractmethod
    def read_busy(self, claim: Claim, reply: Any) -> Busy: ...

    @abstractmethod
    def release_request(self, claim: Claim) -> Request: ...

    @abstractmethod
    def read_absence(self, claim: Claim, reply: Any) -> Ended | Busy: ...

    def keys_of(self, claims: Sequence[Claim]) -> list[bytes]:
        """The keys that a renewal or fenced write of these holds uses."""
        return [claim.key for claim in claims]

    @abstractmethod
    def subscriptions(self, key: bytes) -> Sequence[Channel]: ...

    async def start(self) -> None:
        await self.server.start()

    async def close(self) -> None:
        await self.server.close()

    async def acquire(self, claim: Claim, waits: bool, likely: bool, timeout: float) -> Answer:
        server = self.server
        if not server.started:
            try:
                await server.start()
            except LockError as error:
                return error
        request = self.acquire_request(claim, waits)
        request.expected = likely
        if not waits:
            # A last "busy" too: the holder may be a grant that no replica will confirm.
            request.confirm = always
        before = claim.sent, claim.doubt
        claim.sent = claim.doubt = True  # An interrupt at any point leaves it so.
        reply = await server.send(request, timeout)
        claim.sent, claim.doubt = before[0] or request.sent, before[1] or request.unanswered > 0
        return reply if isinstance(reply, (int, LockError)) else self.read_busy(claim, reply)

    async def release(self, claim: Claim, timeout: float) -> Parting:
        request = self.release_request(claim)
        request.hurried = True
        return self.read_parting(claim, request, await self.server.send(request, timeout))

    async def release_many(
        self, claims: Sequence[Claim], timeout: float, background: bool
    ) -> Sequence[Parting]:
        requests = [self.release_request(claim) for claim in claims]
        for request in requests:
            request.hurried = not background
        replies = await self.server.call(requests, timeout, background)
        return list(map(self.read_parting, claims, requests, replies))

    def take_receipt(self, claim: Claim) -> bytes:
        """Name the receipt by which a resent release will know the work of its first copy.

        Each release overwrites an earlier one's receipt, so they do not pile up on a busy name.
        """
        try:
            claim.receipt = heapq.heappop(self._free_receipts)
        except IndexError:
            claim.receipt = next(self._new_receipts)
        return b"%b.%d" % (self._client_id, claim.receipt)

    def read_parting(self, claim: Claim, request: Request, reply: Any) -> Parting:
        receipt, claim.receipt = claim.receipt, 0
        if receipt and not request.unanswered:  # Else a late copy could overwrite the next one.
            heapq.heappush(self._free_receipts, receipt)
        if reply == 1:
            return RELEASED
        if isinstance(reply, LockError):
            # This is the last chance to tell of a loss, so only a deposed server's word is void.
            if not claim.since or request.unconfirmed not in (0, 2):
                return reply
            reply = request.unconfirmed
        absence = self.read_absence(claim, reply)
        restarted = self.server.topology.node_for(claim.key).restart_seen > claim.since
        return Ended.GONE if absence is Ended.ABSENT and restarted else absence

    def renew_request(self, leases: Sequence[tuple[Claim, float]]) -> Request:
        with self.server.runtime.mutex:
            entries = [self._entry(claim, ttl, claim.doubt) for claim, ttl in leases]
        keys = self.keys_of([claim for claim, _ in leases])
        request = Request(keys[0], self.RENEW.pack(keys, entries), always)
        if not any(ttl for _, ttl in leases):  # It only records a depth, which needs no replica.
            request.confirm, request.expected, request.hurried = _any_lost, False, True
        return request

    def _entry(self, claim: Claim, ttl: float, supersedes: bool) -> bytes:
        """With `supersedes`, it voids all earlier requests but the writes still being awaited."""
        seq = claim.seq = claim.seq + 1
        floor = max(min(claim.writing, default=seq + 1) - 1, claim.abandoned) if supersedes else 0
        numbers = (claim.token, ttl * 1e6, seq, claim.depth or 1, floor)
        return b"%b %d %d %d %d %d" % (claim.id, *numbers)

    @contextlib.contextmanager
    def _writing(self, claims: Sequence[Claim]) -> Iterator[list[bytes]]:
        """Number a fenced write. It is abandoned if the block raises."""
        with self.server.runtime.mutex:
            entries = [self._entry(claim, 0, True) for claim in claims]
            numbers = [claim.seq for claim in claims]
            for claim in claims:
                claim.writing, claim.fenced = (*claim.writing, claim.seq), True
        answered = False
        try:
            yield entries
            answered = True
        finally:
            with self.server.runtime.mutex:
                for claim, seq in zip(claims, numbers, strict=True):
                    claim.writing = tuple(each for each in claim.writing if each != seq)
                    claim.abandoned = claim.abandoned if answered else max(claim.abandoned, seq)

    async def renew(
        self, leases: Sequence[tuple[Claim, float]], timeout: float, background: bool = False
    ) -> Sequence[bool | LockError]:
        # On Cluster a script with several keys fails while their slot migrates.
        size = 1 if self.server.topology.sharded else RENEWALS_PER_SCRIPT
        results: list[bool | LockError] = [False] * len(leases)
        pending = list(range(len(leases)))
        while pending:
            batches = [pending[start : start + size] for start in range(0, len(pending), size)]
            requests = [self.renew_request([leases[n] for n in batch]) for batch in batches]
            replies = await self.server.call(requests, timeout, background)
            pending = []
            for batch, request, reply in zip(batches, requests, replies, strict=True):
                failed = isinstance(reply, LockError)
                for n, verdict in zip(
                    batch, [reply] * len(batch) if failed else reply, strict=True
                ):
                    claim, ttl = leases[n]
                    claim.note(request)
                    results[n] = verdict if failed else bool(verdict)
                    if verdict == OVERTAKEN and ttl:
                        pending.append(n)
        return results

    def channel(self, key: bytes) -> bytes:
        channels = self.subscriptions(key)
        return channels[0].name if channels else b""

    async def listen(self, claim: Claim) -> bool:
        channels = self.subscriptions(claim.key)
        if self.hears(claim.key, channels):
            return True
        for channel in channels:
            await self.server.inbox(claim.key).listen(channel)
        return False

    def hears(self, key: bytes, channels: Sequence[Channel]) -> bool:
        return bool(channels) and all(self.server.hears(key, each) for each in channels)

    @property
    def reached(self) -> bool:
        return self.server.started

    def shard(self, key: bytes) -> Hashable:
        topology = self.server.topology
        return topology.node_for(key) if topology.sharded else None

    def fence_refusal(self) -> str | None:
        return "on Cluster its keys may be on other nodes" if self.server.topology.sharded else None

    async def fence(self, claims: Sequence[Claim], words: Sequence[bytes]) -> int | list[Any]:
        keys = self.keys_of(claims)
        request = Request.reading(keys[0], pack(b"PING"))
        applied = False  # Whether it may have been.
        try:
            # A write cannot be resent, so let this find any stale connection or deposed primary.
            await self.server.ask(request)
            while True:
                with self._writing(claims) as holds:
                    data = self.FENCE.pack(keys, [b"%d" % len(holds), *holds, *words])
                    request = Request(keys[0], data, always)
                    request.once = True
                    try:
                        reply: int | list[Any] = await self.server.ask(request, FENCE_TIME)
                    finally:
                        refused = isinstance(request.unconfirmed, int)
                        applied = request.unanswered > 0 and not refused
                if reply != 0:  # Else it was voided along with a later, abandoned one.
                    return reply
        except LockError as error:
            kind = Unavailable if isinstance(error, Outage) else type(error)
            outcome = "the outcome is unknown" if applied else "nothing was applied"
            raise kind(f"the pipeline was not confirmed, and {outcome}: {error}") from None
