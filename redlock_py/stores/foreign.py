"""Two formats that other libraries define. They live at exactly the name, and have no queue."""

import itertools
import math
import zlib
from collections.abc import Sequence
from typing import Any

from redlock_py.errors import LockError, UnsafeServer
from redlock_py.stores.base import ClaimView, Entry
from redlock_py.stores.primary import PrimaryStore, is_grant
from redlock_py.stores.results import (
    RELEASED,
    AcquireResult,
    Busy,
    Granted,
    Release,
    ReleaseResult,
    Sight,
)
from redlock_py.stores.scripts import script
from redlock_py.transport.cluster import tag_for
from redlock_py.transport.compat import key_slot
from redlock_py.transport.request import Request, Script
from redlock_py.transport.subscriber import Channel

_tickets = itertools.count(1)  # Orders the waiters within this process.


def _time_left(pttl: int) -> float:
    return (pttl + 1) / 1000 if pttl >= 0 else math.inf


class ForeignStore(PrimaryStore):
    """A subclass names its `format`, whose functions are in `lua/lib/FORMAT_format.lua`."""

    queued = False
    ACQUIRE: Script
    RELEASE: Script
    HOLDER: Script
    SUPERSEDE: Script

    def __init_subclass__(cls, format: str = "") -> None:
        for name in ("acquire", "release", "holder", "renew", "fence", "supersede"):
            if format:
                setattr(cls, name.upper(), script(f"foreign/{name}", format))

    def key(self, name: bytes) -> bytes:
        return name

    def _beside(self, key: bytes, name: bytes) -> bytes:
        """A key for what the format has no room for: a claim's tombstone, or a receipt."""
        tag = tag_for(key) if self.server.traits.one_slot else b""
        return b"%b:undone:%b%b" % (self.prefix, tag, name)

    def _tombstone(self, entry: Entry) -> bytes:
        return self._beside(entry.key, entry.id)

    def keys_of(self, claims: Sequence[ClaimView]) -> list[bytes]:
        return super().keys_of(claims) + [self._tombstone(claim.entry) for claim in claims]

    def pack_renewal(self, claims: Sequence[ClaimView], words: Sequence[bytes]) -> bytes:
        # A second key would stop renewal while a slot migrates.
        sole_keys = self.server.topology.sharded
        return self.RENEW.pack(self.keys_of(claims)[: len(claims) if sole_keys else None], words)

    def may_have_evicted(self, entry: Entry) -> bool:
        return self.server.traits.evicts_expiring

    def acquire_request(self, entry: Entry, waits: bool) -> Request:
        entry.subscribed = self.is_subscribed(entry.key)
        entry.seq += 1
        numbers = (b"%d" % each for each in (entry.ttl * 1e6, entry.seq, waits))
        data = self.ACQUIRE.pack((entry.key, self._tombstone(entry)), (entry.id, *numbers))
        return Request(entry.key, data, is_grant)

    async def acquire(
        self, claim: ClaimView, waits: bool, likely: bool, timeout: float
    ) -> AcquireResult:
        if self.server.traits.evicts_expiring and not self.server.policy.allow_eviction:
            return UnsafeServer(
                "the server may evict keys that have an expiry, and in this format the expiry is "
                "the lease: use lock(), set maxmemory-policy to noeviction, or accept the risk "
                "with allow_eviction=True"
            )
        entry, signal = claim.entry, claim.entry.extras.signal
        if signal and self.server.traits.one_slot and key_slot(signal) != key_slot(entry.key):
            return LockError(
                "python-redis-lock's two keys must be in one slot on a sharded server: put a hash "
                "tag in the name, as in '{job}'"
            )
        result = await super().acquire(claim, waits, likely, timeout)
        if isinstance(result, Granted) and entry.in_doubt and self.holds:
            # With no token to tell them apart, a late copy could pass a new hold off as this one.
            data = self.SUPERSEDE.pack((self._tombstone(entry),), (b"%d" % entry.seq,))
            await self.server.send(Request(entry.key, data), timeout)
        return result

    def read_acquire(self, entry: Entry, reply: Any) -> AcquireResult:
        if is_grant(reply):
            return Granted(0)
        entry.ticket = entry.ticket or next(_tickets)
        return Busy(_time_left(reply[1]))

    def pack_release(self, claim: ClaimView, receipt: bytes, successor: Entry | None) -> bytes:
        entry = claim.entry
        keys = [entry.key]
        if entry.in_doubt or entry.fenced:
            keys.append(self._tombstone(entry))
        if entry.extras.signal:
            keys.append(entry.extras.signal)
        if receipt:
            keys.append(self._beside(entry.key, receipt))
        flags = (self.server.topology.sharded, entry.in_doubt, entry.fenced, bool(receipt))
        wake_by = entry.extras.signal or self.channel(entry.key)
        arguments = (entry.id, wake_by, *(b"%d" % each for each in flags))
        return self.RELEASE.pack(keys, arguments)

    def decode_release(self, reply: Any) -> Release:
        return Release(reply[0].decode())

    async def locked(self, key: bytes, kind: bytes) -> bool:
        reply = await self.server.request(Request.reading(key, self.HOLDER.pack((key,), ())))
        return bool(reply[0] == b"taken")


class SimpleStore(ForeignStore, format="simple"):
    """`SET name id NX PX`. Its other users announce nothing, so one waiter per client polls."""

    heartbeat = 0.05

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        return ()


class RedissonStore(ForeignStore, format="redisson"):
    """Redisson's `RLock`."""

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        name = b"redisson_lock__channel:" + (key if b"{" in key else b"{%b}" % key)
        if self.server.topology.sharded and key_slot(name) == key_slot(key):
            return (Channel(name), Channel(name, True))
        return (Channel(name),)


class ForeignWatch(ForeignStore):
    """Waits for a hold to end. With no token to know it by, the ticket is a hash of its id."""

    holds = False

    def acquire_request(self, entry: Entry, waits: bool) -> Request:
        entry.subscribed = self.is_subscribed(entry.key)
        known = entry.sight.awaited if entry.sight else b""

        def is_news(reply: Any) -> bool:
            return bool(reply[:2] != [b"taken", known])

        return Request(entry.key, self.HOLDER.pack((entry.key,), (known,)), is_news)

    def read_acquire(self, entry: Entry, reply: Any) -> AcquireResult:
        holder = reply[0] == b"taken" and zlib.crc32(reply[1]) + 1
        if holder and entry.ticket in (0, holder):
            entry.ticket, entry.sight = holder, Sight(awaited=reply[1])
            return Busy(_time_left(reply[2]), arrived=holder)
        entry.sight = Sight(range(entry.ticket, entry.ticket + 1))
        return Granted(0)

    async def release(
        self, claims: Sequence[ClaimView], timeout: float, background: bool, successor: Entry | None
    ) -> Sequence[ReleaseResult]:
        return [RELEASED] * len(claims)  # The server knows nothing of them.


class SimpleWatch(ForeignWatch, SimpleStore):
    """For `simple_lock(name).wait_free()`."""


class RedissonWatch(ForeignWatch, RedissonStore):
    """For `redisson_lock(name).wait_free()`."""
