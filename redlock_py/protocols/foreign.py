"""Two formats that other libraries define. They live at exactly the name, and have no queue."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from redis.crc import key_slot

from redlock_py.protocols.scripts import script
from redlock_py.protocols.single import SingleStore, is_grant
from redlock_py.protocols.store import Busy, Claim, Ended
from redlock_py.transport.cluster import tag_for
from redlock_py.transport.inbox import Channel
from redlock_py.transport.request import Request, Script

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

    def _tombstone(self, claim: Claim) -> bytes:
        tag = tag_for(claim.key) if self.server.topology.sharded else b""
        return b"%b:undone:%b%b" % (self._prefix, tag, claim.id)

    def acquire_request(self, claim: Claim, waits: bool) -> Request:
        claim.heard = self.hears(claim.key, self.subscriptions(claim.key))
        keys = (claim.key, self._tombstone(claim))
        data = self.ACQUIRE.pack(keys, (claim.id, b"%d" % (claim.ttl * 1e6)))
        return Request(claim.key, data, is_grant)

    def read_busy(self, claim: Claim, reply: Any) -> Busy:
        claim.ticket = claim.ticket or next(_tickets)
        (milliseconds,) = reply
        return Busy((milliseconds + 1) / 1000 if milliseconds >= 0 else math.inf)

    def release_request(self, claim: Claim) -> Request:
        keys = (claim.key, self._tombstone(claim)) if claim.doubt else (claim.key,)
        arguments = (claim.id, self.channel(claim.key), b"%d" % self.server.topology.sharded)
        return Request(claim.key, self.RELEASE.pack(keys, arguments))

    def read_absence(self, claim: Claim, request: Request, reply: Any) -> Ended:
        if self.server.topology.node_for(claim.key).restart_seen > claim.since:
            return Ended.GONE
        return Ended.RELEASED if request.unanswered else Ended.ABSENT

    async def locked(self, key: bytes, kind: bytes) -> bool:
        return bool(await self.server.ask(Request(key, self.LOCKED.pack((key,), ()))))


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
