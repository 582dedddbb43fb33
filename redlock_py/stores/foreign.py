"""Two formats that other libraries define. They live at exactly the name, and have no queue."""

import itertools
import math
import zlib
from collections.abc import Sequence
from typing import Any

from redlock_py.errors import LockError, UnsafeServer
from redlock_py.stores.base import ClaimView, Entry, Store
from redlock_py.stores.primary import PrimaryStore
from redlock_py.stores.questions import Question, Sight
from redlock_py.stores.results import (
    AcquireResult,
    Busy,
    Granted,
    Release,
)
from redlock_py.stores.scripts import script
from redlock_py.transport.cluster import tag_for
from redlock_py.transport.compat import key_slot
from redlock_py.transport.policies import READ, Policy, is_grant
from redlock_py.transport.request import Request, Script
from redlock_py.transport.subscriber import Channel

_tickets = itertools.count(1)  # Orders the waiters within this process.


def _time_left(pttl: int) -> float:
    return (pttl + 1) / 1000 if pttl >= 0 else math.inf


class ForeignStore(PrimaryStore):
    """A subclass names its `format`, whose functions are in `lua/lib/FORMAT_format.lua`.

    A claim's `details`, if any, name the list that python-redis-lock's waiters block on.
    """

    queued = False
    ACQUIRE: Script
    RELEASE: Script
    HOLDER: Script
    SUPERSEDE: Script

    def __init_subclass__(cls, format: str) -> None:
        cls.primitive = f"{format}_lock"
        for name in ("acquire", "release", "holder", "renew", "fence", "supersede"):
            setattr(cls, name.upper(), script(f"foreign/{name}", format))

    def __init__(self, native: Store) -> None:
        assert isinstance(native, PrimaryStore), "a quorum has only its own lock"
        super().__init__(native.server, native.sender)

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

    def pack_acquire(self, entry: Entry, waits: bool) -> bytes:
        entry.subscribed = self.is_subscribed(entry.key)
        entry.seq += 1
        numbers = (b"%d" % each for each in (entry.ttl * 1e6, entry.seq, waits))
        return self.ACQUIRE.pack((entry.key, self._tombstone(entry)), (entry.id, *numbers))

    def objection(self) -> LockError | None:
        if self.server.traits.evicts_expiring and not self.server.requirements.allow_eviction:
            return UnsafeServer(
                "the server may evict keys that have an expiry, and in this format the expiry is "
                "the lease: use lock(), set maxmemory-policy to noeviction, or accept the risk "
                "with allow_eviction=True"
            )
        return None

    async def acquire(self, claim: ClaimView, policy: Policy, timeout: float) -> AcquireResult:
        if objection := self.objection():
            return objection
        entry, signal = claim.entry, claim.entry.details
        if signal and self.server.traits.one_slot and key_slot(signal) != key_slot(entry.key):
            return LockError(
                "python-redis-lock's two keys must be in one slot on a sharded server: put a hash "
                "tag in the name, as in '{job}'"
            )
        result = await super().acquire(claim, policy, timeout)
        if isinstance(result, Granted) and entry.in_doubt:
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
        if entry.details:
            keys.append(entry.details)
        if receipt:
            keys.append(self._beside(entry.key, receipt))
        flags = (self.server.topology.sharded, entry.in_doubt, entry.fenced, bool(receipt))
        wake_by = entry.details or self.channel(entry.key)
        arguments = (entry.id, wake_by, *(b"%d" % each for each in flags))
        return self.RELEASE.pack(keys, arguments)

    def decode_release(self, reply: Any) -> Release:
        return Release(reply[0].decode())

    async def locked(self, key: bytes, kind: bytes) -> bool:
        reply = await self.server.request(Request(key, self.HOLDER.pack((key,), ()), READ))
        return bool(reply[0] == b"taken")


class SimpleStore(ForeignStore, format="simple"):
    """`SET name id NX PX`. Its other users announce nothing, so one waiter per client polls."""

    heartbeat = 0.05
    reentrant = False

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        return ()


class RedissonStore(ForeignStore, format="redisson"):
    """Redisson's `RLock`."""

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        name = b"redisson_lock__channel:" + (key if b"{" in key else b"{%b}" % key)
        if self.server.topology.sharded and key_slot(name) == key_slot(key):
            return (Channel(name), Channel(name, True))
        return (Channel(name),)


class HolderGone(Question):
    """Has the hold ended? With no token to know it by, the ticket is a hash of its id."""

    rank = 0  # Hashes have no order, but an earlier caller has seen no later hold.
    _store: ForeignStore
    _holder = b""

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        return self._store.subscriptions(key)

    def _pack(self, id: bytes, waits: bool, resume: bytes) -> bytes:
        return self._store.HOLDER.pack((self.key,), (self._holder,))

    def _is_news(self, reply: Any) -> bool:
        return bool(reply[:2] != [b"taken", self._holder])

    def _read(self, reply: Any) -> Sight | LockError:
        if objection := self._store.objection():
            return objection
        if reply[0] == b"taken" and self._holder in (b"", reply[1]):
            self._holder, self.ticket = reply[1], zlib.crc32(reply[1]) + 1
            return Sight(False, retry_in=_time_left(reply[2]))
        return Sight(True, range(self.ticket, self.ticket + 1))
