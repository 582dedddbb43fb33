"""The stores whose claims hold nothing: a grant only means that the caller may go on."""

import heapq
from collections.abc import Mapping, Sequence
from typing import Any

from redlock_py.errors import CountDiffers, LockError, LockLost
from redlock_py.stores.base import NOBODY, ClaimView, Entry
from redlock_py.stores.native import codec
from redlock_py.stores.native.store import NativeStore
from redlock_py.stores.results import ASK_NOW, AcquireResult, Busy, Granted, Heartbeat, Sight
from redlock_py.stores.scripts import script
from redlock_py.transport.request import Request, always
from redlock_py.transport.subscriber import Channel

FORGOTTEN = (
    "the server no longer has the latch, or all of its count-downs "
    "(forced release, deleted key, restart or failover)"
)


class CountDownStore(NativeStore):
    """A count-down is a claim, so that it is sent again and withdrawn as an acquire is."""

    ACQUIRE = script("native/count_down")
    holds = False
    suffix = codec.LATCH_KEY

    def acquire_request(self, entry: Entry, waits: bool) -> Request:
        ttl = b"%d" % (entry.extras.first_lease * 1e6)
        entry.receipt = entry.receipt or self.take_receipt()
        receipt = b"=%b.%d" % (self.client_id, entry.receipt)
        arguments = (entry.id, entry.terms, ttl, entry.extras.counts_as, receipt, entry.resume)
        return Request(entry.key, self.pack(self.ACQUIRE, (entry.key,), arguments), always)

    def read_acquire(self, entry: Entry, reply: Any) -> AcquireResult:
        if not entry.in_doubt:  # Else a late copy still needs its receipt.
            heapq.heappush(self._free_receipts, entry.receipt)
        if reply[0] == b"differs":
            return _count_differs(reply[1])
        entry.sight = Sight(opened=bool(reply[1]))
        return Granted(0)


class WatchStore(NativeStore):
    """Waits for holds to end. The head of a client's line asks, and its answer serves them all."""

    ACQUIRE = script("native/watch")
    UNWATCH = script("native/unwatch")
    holds = queued = False

    def condition(self, entry: Entry) -> tuple[bytes, ...]:
        """The script's own arguments."""
        return b"ended", entry.sight.awaited if entry.sight else NOBODY

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        return (Channel(key + b":watch", self.server.topology.sharded),)

    def acquire_request(self, entry: Entry, waits: bool) -> Request:
        entry.subscribed = waits and self.is_subscribed(entry.key)
        channel = (b"s" if self.server.topology.sharded else b"p") if waits else b""
        arguments: tuple[bytes, ...] = (entry.id, entry.terms, b"%d" % entry.ticket, channel)
        arguments += (*self.condition(entry), entry.resume)
        known = (entry.ticket, entry.sight.counted if entry.sight else 0)

        def is_news(reply: Any) -> bool:
            """If a failover undid what a waiter had been told, it would take that for a loss."""
            return bool(reply[0] != b"watching" or (reply[1], reply[3]) != known)

        return Request(entry.key, self.pack(self.ACQUIRE, (entry.key,), arguments), is_news)

    def read_acquire(self, entry: Entry, reply: Any) -> AcquireResult:
        match reply:
            case [b"passed", first, last, token, terms]:
                entry.sight = Sight(range(first, last + 1), token, terms)
                return Granted(0)
            case [b"watching", ticket, delay, counted, awaited]:
                entry.ticket, entry.sight = ticket, Sight(counted=counted, awaited=awaited)
                return Busy(delay / 1e6, arrived=ticket, counted=counted)
            case [b"differs", count]:
                return _count_differs(count)
        return LockLost(FORGOTTEN, reason=FORGOTTEN)

    def pack_release(self, claim: ClaimView, receipt: bytes, successor: Entry | None) -> bytes:
        return self.UNWATCH.pack((claim.entry.key,), (claim.entry.id,))

    async def send_heartbeats(self, waiters: Sequence[tuple[bytes, bytes]]) -> Sequence[Heartbeat]:
        return [ASK_NOW] * len(waiters)

    async def remove_waiters(
        self, ids: Mapping[bytes, Sequence[bytes]]
    ) -> Mapping[bytes, Sequence[bytes]]:
        return {}


class BegunStore(WatchStore):
    """Waits for a hold to begin."""

    def condition(self, entry: Entry) -> tuple[bytes, ...]:
        return b"begun", NOBODY


class ReservedStore(WatchStore):
    """Waits for a reservation of `once` to become a run, or to end."""

    def condition(self, entry: Entry) -> tuple[bytes, ...]:
        return b"reserved", NOBODY


class LatchStore(WatchStore):
    """Waits for a latch to open."""

    ACQUIRE = script("native/latch_wait")
    suffix = codec.LATCH_KEY

    def condition(self, entry: Entry) -> tuple[bytes, ...]:
        counted = entry.sight.counted if entry.sight else 0
        return b"%d" % (entry.extras.first_lease * 1e6), b"%d" % counted


def _count_differs(count: int) -> LockError:
    return CountDiffers(f"this latch is in use with a count of {count}: give all callers the same")
