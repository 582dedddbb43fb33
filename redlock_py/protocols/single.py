"""What the formats that keep a name on a single primary have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from redlock_py.errors import LockError, Outage, Unavailable
from redlock_py.protocols.store import RELEASED, Answer, Busy, Claim, Ended, Parting, Store
from redlock_py.transport.inbox import Channel
from redlock_py.transport.request import Request, Script, pack
from redlock_py.transport.server import Server

RENEWALS_PER_SCRIPT = 200  # Keeps the server's pause to a few milliseconds.
FENCE_TIME = 5.0


def is_grant(reply: Any) -> bool:
    return type(reply) is int


def final(reply: Any) -> bool:
    """A last "busy" is confirmed too: the holder may be a grant that no replica will confirm."""
    return True


class SingleStore(Store):
    """Subclasses build requests and read replies. The sending is done here."""

    RENEW: Script
    FENCE: Script

    def __init__(self, server: Server, prefix: bytes, client_id: bytes) -> None:
        self.server = server
        self._prefix = prefix
        self._client_id = client_id
        options = server.settings.address.options
        self.encoding = (options.get("encoding", "utf-8"), options.get("encoding_errors", "strict"))

    @abstractmethod
    def acquire_request(self, claim: Claim, waits: bool) -> Request: ...

    @abstractmethod
    def read_busy(self, claim: Claim, reply: Any) -> Busy: ...

    @abstractmethod
    def release_request(self, claim: Claim) -> Request: ...

    @abstractmethod
    def read_absence(self, claim: Claim, request: Request, reply: Any) -> Ended | Busy: ...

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
            request.confirm = final
        try:
            reply = await server.send(request, timeout)
        finally:
            claim.note(request)
        return reply if isinstance(reply, (int, LockError)) else self.read_busy(claim, reply)

    async def release(self, claim: Claim, timeout: float) -> Parting:
        request = self.release_request(claim)
        request.hurried = True
        if not claim.since:
            request.confirm = final
        reply = await self.server.send(request, timeout)
        return RELEASED if reply == 1 else self.read_parting(claim, request, reply)

    async def release_many(
        self, claims: Sequence[Claim], timeout: float, background: bool
    ) -> Sequence[Parting]:
        requests = [self.release_request(claim) for claim in claims]
        for request in requests:
            request.hurried = not background
        replies = await self.server.call(requests, timeout, background)
        return list(map(self.read_parting, claims, requests, replies))

    def read_parting(self, claim: Claim, request: Request, reply: Any) -> Parting:
        if isinstance(reply, LockError):
            return reply
        return RELEASED if reply == 1 else self.read_absence(claim, request, reply)

    def renew_request(self, leases: Sequence[tuple[Claim, float]]) -> Request:
        entries = []
        for claim, ttl in leases:
            claim.seq += 1
            numbers = (claim.token, ttl * 1e6, claim.seq, claim.depth or 1)
            entries.append(b"%b %d %d %d %d" % (claim.id, *numbers))
        keys = [claim.key for claim, _ in leases]
        # With no time to add it only records a depth, which replicas need not confirm.
        lengthens = any(ttl for _, ttl in leases)
        request = Request(keys[0], self.RENEW.pack(keys, entries), any if lengthens else None)
        request.hurried = not lengthens
        return request

    async def renew(
        self, leases: Sequence[tuple[Claim, float]], timeout: float, background: bool = False
    ) -> Sequence[bool | LockError]:
        # On Cluster a script with several keys fails while their slot migrates.
        size = 1 if self.server.topology.sharded else RENEWALS_PER_SCRIPT
        batches = [leases[start : start + size] for start in range(0, len(leases), size)]
        requests = [self.renew_request(batch) for batch in batches]
        replies = await self.server.call(requests, timeout, background)
        results: list[bool | LockError] = []
        for batch, reply in zip(batches, replies, strict=True):
            results += [reply] * len(batch) if isinstance(reply, LockError) else map(bool, reply)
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
        keys = [claim.key for claim in claims]
        holds = [b"%b %d" % (claim.id, claim.token) for claim in claims]
        # The request cannot be resent, so let a harmless one find any stale connection first.
        await self.server.ask(Request(keys[0], pack(b"PING")))
        request = Request(keys[0], self.FENCE.pack(keys, [*holds, *words]))
        request.once = True
        # A write that only a cut-off primary has is about to be discarded.
        request.confirm = lambda reply: isinstance(reply, list)
        try:
            reply: int | list[Any] = await self.server.ask(request, FENCE_TIME)
        except Outage as error:
            outcome = "the outcome is unknown" if request.unanswered else "nothing was applied"
            raise Unavailable(f"the pipeline was not confirmed, and {outcome}: {error}") from None
        return reply
