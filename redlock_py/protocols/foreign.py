"""Two formats that other libraries define. They live at exactly the name, and have no queue."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from redis.crc import key_slot

from redlock_py.errors import Outage
from redlock_py.protocols.scripts import script
from redlock_py.protocols.single import SingleStore, is_grant
from redlock_py.protocols.store import Answer, Busy, Claim, Ended, Parting
from redlock_py.transport.cluster import tag_for
from redlock_py.transport.inbox import Channel
from redlock_py.transport.request import Request, Script, always

SUPERSEDE = script("foreign/supersede")

_tickets = itertools.count(1)  # Orders the waiters within this process.


class ForeignStore(SingleStore):
    queued = False
    ACQUIRE: Script
    RELEASE: Script
    LOCKED: Script

    def __init_subclass__(cls, part: str) -> None:
        cls.ACQUIRE = script("foreign/acquire", part)
        cls.RELEASE = script("foreign/release", part)
        cls.LOCKED = script("foreign/locked", part)
        cls.RENEW = script("foreign/renew", part)
        cls.FENCE = script("fence", part)

    def key(self, name: bytes) -> bytes:
        return name

    def _beside(self, key: bytes, name: bytes) -> bytes:
        """A key for what the format has no room for: a claim's tombstone, or a receipt."""
        tag = tag_for(key) if self.server.topology.sharded else b""
        return b"%b:undone:%b%b" % (self._prefix, tag, name)

    def keys_of(self, claims: Sequence[Claim]) -> list[bytes]:
        keys = super().keys_of(claims)
        if self.server.topology.sharded:  # A second key would stop renewal while the slot migrates.
            return keys
        return keys + [self._beside(claim.key, claim.id) for claim in claims]

    def acquire_request(self, claim: Claim, waits: bool) -> Request:
        claim.heard = self.hears(claim.key, self.subscriptions(claim.key))
        claim.seq += 1
        keys = (claim.key, self._beside(claim.key, claim.id))
        numbers = (b"%d" % each for each in (claim.ttl * 1e6, claim.seq, waits))
        data = self.ACQUIRE.pack(keys, (claim.id, *numbers))
        return Request(claim.key, data, is_grant)

    async def acquire(self, claim: Claim, waits: bool, likely: bool, timeout: float) -> Answer:
        answer = await super().acquire(claim, waits, likely, timeout)
        if is_grant(answer) and claim.doubt:
            # With no token to tell them apart, a late copy could pass a new hold off as this one.
            keys = (self._beside(claim.key, claim.id),)
            request = Request(claim.key, SUPERSEDE.pack(keys, (b"%d" % claim.seq,)))
            await self.server.send(request, timeout)
        return answer

    def read_busy(self, claim: Claim, reply: Any) -> Busy:
        claim.ticket = claim.ticket or next(_tickets)
        (milliseconds,) = reply
        return Busy((milliseconds + 1) / 1000 if milliseconds >= 0 else math.inf)

    def release_request(self, claim: Claim, receipt: bool = False) -> Request:
        keys = [claim.key]
        if claim.doubt or claim.fenced:
            keys.append(self._beside(claim.key, claim.id))
        if receipt:
            keys.append(self._beside(claim.key, self.take_receipt(claim)))
        flags = b"%d%d%d%d" % (self.server.topology.sharded, claim.doubt, claim.fenced, receipt)
        data = self.RELEASE.pack(keys, (claim.id, self.channel(claim.key), flags))
        return Request(claim.key, data, always)

    async def release(self, claim: Claim, timeout: float) -> Parting:
        request = self.release_request(claim, receipt=bool(claim.since))
        request.hurried = True
        reply = await self.server.send(request, timeout)
        parting = self.read_parting(claim, request, reply)
        if isinstance(reply, Outage) and "TRYAGAIN" in str(reply) and not request.unanswered:
            return await super().release(claim, timeout)  # A migrating slot allows only one key.
        return parting

    def read_absence(self, claim: Claim, reply: Any) -> Ended:
        return Ended.ABSENT

    async def locked(self, key: bytes, kind: bytes) -> bool:
        return bool(await self.server.ask(Request.reading(key, self.LOCKED.pack((key,), ()))))


class SimpleStore(ForeignStore, part="parts/simple"):
    """`SET name id NX PX`. Its other users announce nothing, so one waiter per client polls."""

    check_in = 0.05

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        return ()


class RedissonStore(ForeignStore, part="parts/redisson"):
    """Redisson's `RLock`."""

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        name = b"redisson_lock__channel:" + (key if b"{" in key else b"{%b}" % key)
        if self.server.topology.sharded and key_slot(name) == key_slot(key):
            return (Channel(name), Channel(name, True))
        return (Channel(name),)
