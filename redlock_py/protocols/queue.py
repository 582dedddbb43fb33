"""The native format: one hash for each name, with its holders and its queue of waiters."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote_to_bytes

from redlock_py.errors import LockError, Outage
from redlock_py.info import LockInfo
from redlock_py.protocols.reports import read_info, read_obstacle
from redlock_py.protocols.scripts import script
from redlock_py.protocols.single import SingleStore, is_grant
from redlock_py.protocols.store import READ, WRITE, Busy, Claim, Ended, Parting
from redlock_py.protocols.strays import Claimants, Strays
from redlock_py.runtime import Job, clock
from redlock_py.transport.faults import Deposed
from redlock_py.transport.inbox import Channel
from redlock_py.transport.request import Request, always
from redlock_py.transport.server import Server

ACQUIRE = script("queue/acquire")
RELEASE = script("queue/release")
LOCKED = script("queue/locked")
INSPECT = script("queue/inspect")
FORCE = script("queue/force")

INSPECTIONS_PER_TRIP = 200
INBOX_FLAGS = ((b"pn", b"py"), (b"sn", b"sy"))  # By whether sharded, then whether subscribed.


class QueueStore(SingleStore):
    RENEW = script("queue/renew")
    FENCE = script("fence", "parts/queue_held")

    def __init__(
        self, server: Server, prefix: bytes, client_id: bytes, claimants: Claimants
    ) -> None:
        super().__init__(server, prefix, client_id)
        self._claimants = claimants
        self._strays = Strays(server, client_id, claimants)
        self._channel = Channel(b"%b:inbox:%b" % (prefix, client_id))

    def key(self, name: bytes) -> bytes:
        # Without braces of its own, the whole name is the hash tag that its channels share.
        escaped = name.replace(b"%", b"%25").replace(b"{", b"%7B").replace(b"}", b"%7D")
        return b"%b:{%b}" % (self._prefix, escaped)

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        if self.server.topology.sharded:
            return (Channel(b"%b:%b" % (key, self._client_id), True),)
        return (self._channel,)

    def acquire_request(self, claim: Claim, waits: bool) -> Request:
        key, inbox = claim.key, b""
        if waits:
            (channel,) = self.subscriptions(key)
            claim.heard = self.server.hears(key, channel)
            inbox = INBOX_FLAGS[channel.sharded][claim.heard] + channel.name
        claim.seq += 1
        line = b"%d %d %d %b %b" % (claim.ttl * 1e6, claim.seq, claim.ticket, claim.parent, inbox)
        return Request(key, ACQUIRE.pack_quickly(key, claim.id, claim.terms, line), is_grant)

    def read_busy(self, claim: Claim, reply: Any) -> Busy:
        match reply:
            case [ticket, delay, requeued, ahead]:
                claim.ticket = ticket
                if ahead and not self._claimants.knows(ahead):
                    self.drop_strays(claim.key)
                return Busy(delay / 1e6, bool(requeued))
            case [_, obstacle]:
                return Busy(0, obstacle=read_obstacle(obstacle))
        raise Outage("the server took the request for a late copy")

    def drop_strays(self, key: bytes) -> None:
        self._strays.suspect(key)

    def release_request(self, claim: Claim, bequest: bytes = b"") -> Request:
        hold = b"%d %b" % (claim.token, self.take_receipt(claim)) if claim.token else b"0"
        data = RELEASE.pack_quickly(claim.key, claim.id, hold, b"%d%b" % (claim.doubt, bequest))
        return Request(claim.key, data, always)

    def release(self, claim: Claim, timeout: float) -> Job[Parting]:
        if claim.heir is None:
            return super().release(claim, timeout)
        return self._bequeath(claim, claim.heir, timeout)

    async def _bequeath(self, claim: Claim, heir: Claim, timeout: float) -> Parting:
        run_began = claim.run_began or claim.token
        request = self.release_request(claim, b" %b %d %d" % (heir.id, heir.ttl * 1e6, run_began))
        request.hurried = True
        sent = clock()
        reply = await self.server.send(request, timeout)
        if type(reply) is int and reply > 2:  # The heir's token.
            heir.run_began = run_began
            heir.inherit(reply, sent)
            reply = 1
        return self.read_parting(claim, request, reply)

    def read_absence(self, claim: Claim, reply: Any) -> Ended | Busy:
        return Ended(reply) if claim.token else Busy(0, obstacle=read_obstacle(reply))

    def locked_request(self, key: bytes) -> Request:
        return Request.reading(key, LOCKED.pack((key,), ()))

    async def locked(self, key: bytes, kind: bytes) -> bool:
        writers, readers, permits, *_ = await self.server.ask(self.locked_request(key))
        return bool({READ: readers, WRITE: writers}.get(kind, writers + readers + permits))

    async def force_release(self, name: str) -> bool:
        key = self.key(name.encode())
        try:
            return await self._force(key)
        except Deposed:  # It found nothing, or its effect is about to be thrown away.
            return await self._force(key)

    async def _force(self, key: bytes) -> bool:
        """A copy that arrives after this call has ended spares the holds that began since."""
        await self.server.start()
        began = clock()
        *_, last_token, now = await self.server.ask(self.locked_request(key))
        window = min(3 * (clock() - began), 1.0) + 0.05  # In which to end whatever it finds.
        window_ends = clock() + window
        arguments = (b"%d" % last_token, b"%d" % (now + window * 1e6))
        request = Request(key, FORCE.pack((key,), arguments), always)
        request.once = True  # A second copy could not tell what the first had ended.
        try:
            return bool(await self.server.ask(request))
        except LockError:
            while (left := window_ends - clock()) > 0:
                await self.server.runtime.signal().wait(left)
            raise

    async def inspect(self, names: Sequence[str]) -> list[LockInfo]:
        """Those of the names that anyone holds or waits for."""
        await self.server.start()
        found = []
        for start in range(0, len(names), INSPECTIONS_PER_TRIP):
            batch = names[start : start + INSPECTIONS_PER_TRIP]
            keys = [self.key(name.encode()) for name in batch]
            requests = [Request.reading(key, INSPECT.pack((key,), ())) for key in keys]
            for name, reply in zip(batch, await self.server.call(requests), strict=True):
                if isinstance(reply, LockError):
                    raise reply
                if any(reply):
                    found.append(read_info(name, *reply))
        return found

    async def names(self, pattern: str) -> list[str]:
        """The names that have a hash and match a shell-style pattern, sorted."""
        literal = re.sub(rb"[][*?\\]", rb"\\\g<0>", self._prefix)
        keys = await self.server.scan(literal + b":{*}")
        escaped = (key[len(self._prefix) + 2 : -1] for key in keys)
        names = {unquote_to_bytes(name).decode(errors="replace") for name in escaped}
        return sorted(name for name in names if fnmatch.fnmatchcase(name, pattern))
