"""What the formats that keep a name on a single primary have in common."""

import heapq
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from redlock_py.errors import ClientClosed, LockError, Stalled
from redlock_py.runtime import REQUEST_TIMEOUT
from redlock_py.stores.base import ClaimView, Entry, Store
from redlock_py.stores.results import (
    RELEASED,
    AcquireResult,
    Busy,
    HandOff,
    Release,
    ReleaseResult,
    Renewal,
    RenewalResult,
)
from redlock_py.stores.scripts import script
from redlock_py.transport.faults import JustRestarted, SlotMigrating
from redlock_py.transport.policies import DEPTHS, READ, TRY, Policy
from redlock_py.transport.request import Request, Script
from redlock_py.transport.server import Server
from redlock_py.transport.subscriber import Channel

PING = script("ping")
RENEWALS_PER_SCRIPT = 200  # Keeps the server's pause to a few milliseconds.
CLOSE_CHECK = 0.1  # How often a call that sleeps here looks whether its client has closed.
AGAIN = b"again"  # A reply: the script has done what it had time for, and needs another turn.
OVERTAKEN = b"overtaken"  # A reply: a later request of the same claim got there first.


def hold_words(claim: ClaimView, ttl: float, seq: int, floor: int) -> list[bytes]:
    """A hold, as `lua/lib/holds.lua` reads it."""
    numbers = (claim.lease.token, ttl * 1e6, seq, claim.lease.depth or 1, floor)
    return [claim.entry.id, *(b"%d" % each for each in numbers)]


def next_request(claim: ClaimView, ttl: float, supersedes: bool) -> list[bytes]:
    """Number a request about a hold. Needs the mutex.

    If it `supersedes`, it voids all earlier ones but the fenced writes that are still awaited.
    """
    entry = claim.entry
    entry.seq += 1
    floor = max(min(entry.writing, default=entry.seq + 1) - 1, entry.abandoned)
    return hold_words(claim, ttl, entry.seq, floor if supersedes else 0)


class ReleaseRequest(Request):
    """A release, with the number of the receipt that it leaves."""

    receipt = 0


class Sender:
    """One client, as its stores all know it."""

    def __init__(self, prefix: bytes, id: bytes) -> None:
        self.prefix = prefix
        self.id = id
        # One supply of receipts, as two stores may write to the same key.
        self._free_receipts: list[int] = []  # A heap.
        self._new_receipts = itertools.count(1)

    def take_receipt(self) -> int:
        try:
            return heapq.heappop(self._free_receipts)
        except IndexError:
            return next(self._new_receipts)

    def free_receipt(self, number: int) -> None:
        heapq.heappush(self._free_receipts, number)


class Subscriptions(ABC):
    """The channels on which the wake-ups for a key arrive."""

    server: Server

    @abstractmethod
    def subscriptions(self, key: bytes) -> Sequence[Channel]: ...

    def channel(self, key: bytes) -> bytes:
        channels = self.subscriptions(key)
        return channels[0].name if channels else b""

    async def listen(self, key: bytes) -> bool:
        if self.is_subscribed(key):
            return True
        for channel in self.subscriptions(key):
            await self.server.subscriber(key).listen(channel)
        return False

    def is_subscribed(self, key: bytes) -> bool:
        channels = self.subscriptions(key)
        return bool(channels) and all(self.server.is_subscribed(key, each) for each in channels)


class PrimaryStore(Subscriptions, Store):
    """Subclasses build requests and read replies. The sending is done here."""

    RENEW: Script
    FENCE: Script

    def __init__(self, server: Server, sender: Sender) -> None:
        self.server = server
        self.sender, self.prefix = sender, sender.prefix
        self.timeout = max(server.settings.address.reply_timeout, REQUEST_TIMEOUT)
        options = server.settings.address.options
        self.encoding = (options.get("encoding", "utf-8"), options.get("encoding_errors", "strict"))

    @abstractmethod
    def pack_acquire(self, entry: Entry, waits: bool) -> bytes: ...

    def rejoin_request(self, entry: Entry, until: float) -> Request | None:
        """One that takes a place in the queue and grants nothing, if the claim can have a place."""
        return None

    @abstractmethod
    def read_acquire(self, entry: Entry, reply: Any) -> AcquireResult: ...

    @abstractmethod
    def pack_release(self, claim: ClaimView, receipt: bytes, successor: Entry | None) -> bytes: ...

    @abstractmethod
    def decode_release(self, reply: Any) -> Release | HandOff | Busy: ...

    @abstractmethod
    def pack_renewal(self, claims: Sequence[ClaimView], words: Sequence[bytes]) -> bytes: ...

    def keys_of(self, claims: Sequence[ClaimView]) -> list[bytes]:
        """The keys that a fenced write of these holds uses."""
        return [claim.entry.key for claim in claims]

    async def start(self, timeout: float = REQUEST_TIMEOUT, deadline: float = math.inf) -> None:
        await self.server.start(timeout, deadline)

    async def ping(self) -> None:
        topology = self.server.topology
        keys = [b"%b:ping%b" % (self.prefix, topology.tag_at(n)) for n in topology.primaries()]
        pings = [Request(key, PING.pack((key,), ()), READ) for key in keys]
        for reply in await self.server.call(pings, REQUEST_TIMEOUT):
            if isinstance(reply, LockError):
                raise reply

    async def close(self) -> None:
        await self.server.close()

    def on_new_policy(self, callback: Callable[[], None]) -> None:
        self.server.traits.on_new_policy = callback

    @property
    def reached(self) -> bool:
        return self.server.started

    async def acquire(self, claim: ClaimView, policy: Policy, timeout: float) -> AcquireResult:
        entry, waits = claim.entry, policy is not TRY
        rejoin: Request | None = None
        while True:
            request = rejoin or Request(entry.key, self.pack_acquire(entry, waits), policy)
            request.deadline, rejoin = entry.deadline, None
            in_doubt = entry.in_doubt
            # Set first, so that an interrupt or a `withdraw` from now on leads to a tombstone.
            entry.sent = entry.in_doubt = True
            if entry.withdrawn:
                return ClientClosed("the client is closed")
            reply = await self.server.send(request, timeout)
            entry.sent_at = request.sent_at or entry.sent_at
            entry.sent, entry.in_doubt = entry.sent_at != 0, in_doubt or request.unanswered > 0
            if not isinstance(reply, LockError):
                if reply[0] != AGAIN:
                    return self.read_acquire(entry, reply)
            elif not isinstance(reply, JustRestarted):
                return reply
            elif reply.until >= entry.deadline:
                await self._sleep_until(entry.deadline, entry)
                return Stalled(str(reply))  # Not "busy", as nobody may hold the lock.
            elif not (waits and (rejoin := self.rejoin_request(entry, reply.until))):
                await self._sleep_until(reply.until, entry)

    async def _sleep_until(self, when: float, entry: Entry) -> None:
        runtime = self.server.runtime
        while (left := when - runtime.clock()) > 0 and not entry.withdrawn:
            await runtime.signal().wait(min(left, CLOSE_CHECK))

    async def release(
        self, claims: Sequence[ClaimView], policy: Policy, timeout: float, successor: Entry | None
    ) -> Sequence[ReleaseResult]:
        if len(claims) == 1 and not policy.background:
            request = self.release_request(claims[0], policy, True, successor)
            result = self.read_release(claims[0], request, await self.server.send(request, timeout))
            if result is not RELEASED:
                return [await self._follow_up(claims[0], result, policy, timeout, successor)]
            return [result]
        requests = [self.release_request(each, policy, not policy.background) for each in claims]
        replies = await self.server.call(requests, timeout)
        results = list(map(self.read_release, claims, requests, replies))
        if policy.background:
            return results
        pairs = zip(claims, results, strict=True)
        return [await self._follow_up(*pair, policy, timeout, None) for pair in pairs]

    async def _follow_up(
        self,
        claim: ClaimView,
        result: ReleaseResult,
        policy: Policy,
        timeout: float,
        successor: Entry | None,
    ) -> ReleaseResult:
        if successor is not None and isinstance(result, HandOff):
            if self.server.topology.node_for(claim.entry.key).just_restarted:
                return RELEASED  # The successor finds its hold when it may ask again.
        elif isinstance(result, SlotMigrating):
            # A foreign format's receipt is a second key, which a migrating slot does not allow.
            again = self.release_request(claim, policy, receipt=False)
            return self.read_release(claim, again, await self.server.send(again, timeout))
        return result

    def release_request(
        self, claim: ClaimView, policy: Policy, receipt: bool = True, successor: Entry | None = None
    ) -> ReleaseRequest:
        """A hold's release leaves a receipt, by which a second copy knows that the first ran.

        Its name is used again once the reply is in, so receipts do not pile up on a busy name.
        """
        number, name = claim.entry.receipt, b""
        if claim.lease.since and (receipt or number):
            number = number or self.sender.take_receipt()
            name = b"%b.%d" % (self.sender.id, number)
        request = ReleaseRequest(claim.entry.key, self.pack_release(claim, name, successor), policy)
        request.receipt = number
        return request

    def read_release(self, claim: ClaimView, request: ReleaseRequest, reply: Any) -> ReleaseResult:
        if isinstance(reply, LockError) and (keep := claim.entry.keep) and keep.patience:
            claim.entry.receipt = request.receipt  # Its caller goes on asking, and wants the truth.
        if request.unanswered:  # Its receipt is not used again, as a late copy could overwrite it.
            claim.entry.release_resent = True
        elif request.receipt and not claim.entry.receipt:
            self.sender.free_receipt(request.receipt)
        if isinstance(reply, LockError):
            # If the primary said that the hold was missing, report that loss, though unconfirmed.
            result = request.unconfirmed and self.decode_release(request.unconfirmed)
            if not claim.lease.since or result not in (Release.ABSENT, Release.GONE):
                return reply
            reply = request.unconfirmed
        result = self.decode_release(reply)
        if result is Release.ABSENT:
            topology = self.server.topology
            changed_at = max(topology.node_for(claim.entry.key).restart_seen, topology.moved_at)
            return Release.GONE if changed_at > claim.lease.since else result
        return result

    async def renew(
        self, holds: Sequence[tuple[ClaimView, float]], policy: Policy, timeout: float
    ) -> Sequence[RenewalResult]:
        # Not even keys of one slot go together, as such a script fails while the slot migrates.
        size = 1 if self.server.traits.one_slot else RENEWALS_PER_SCRIPT
        results: list[RenewalResult] = [Renewal.LOST] * len(holds)
        pending = list(range(len(holds)))
        while pending:
            batches = [pending[start : start + size] for start in range(0, len(pending), size)]
            requests = [self.renew_request([holds[n] for n in each], policy) for each in batches]
            replies = await self.server.call(requests, timeout)
            pending = []
            for batch, request, reply in zip(batches, requests, replies, strict=True):
                for position, n in enumerate(batch):
                    claim, ttl = holds[n]
                    claim.entry.in_doubt |= request.unanswered > 0
                    if isinstance(reply, LockError):
                        results[n] = reply
                    elif reply[position] == OVERTAKEN and ttl:
                        pending.append(n)
                    else:
                        results[n] = Renewal.LOST if reply[position] == b"lost" else Renewal.RENEWED
        return results

    def renew_request(self, holds: Sequence[tuple[ClaimView, float]], policy: Policy) -> Request:
        with self.server.runtime.mutex:
            words = [next_request(claim, ttl, claim.entry.in_doubt) for claim, ttl in holds]
        claims = [claim for claim, _ in holds]
        data = self.pack_renewal(claims, [*itertools.chain(*words)])
        only_depths = policy.background and not any(ttl for _, ttl in holds)
        return Request(claims[0].entry.key, data, DEPTHS if only_depths else policy)

    async def has_hold(self, claim: ClaimView) -> bool:
        """Whether this server has a hold, which may be another client's. Changes nothing."""
        data = self.pack_renewal([claim], hold_words(claim, ttl=0, seq=0, floor=0))
        reply = await self.server.send(Request(claim.entry.key, data))
        return not isinstance(reply, LockError) and reply != [b"lost"]

    def shard(self, key: bytes) -> Hashable:
        topology = self.server.topology
        return topology.node_for(key) if topology.sharded else None
