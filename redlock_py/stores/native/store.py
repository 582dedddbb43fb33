"""One hash for each name, with its holders and its queue of waiters."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any

from redlock_py.errors import LockError
from redlock_py.info import LockInfo
from redlock_py.runtime import REQUEST_TIMEOUT
from redlock_py.stores.base import ClaimView, Entry
from redlock_py.stores.native import codec
from redlock_py.stores.primary import PrimaryStore, is_grant
from redlock_py.stores.results import AcquireResult, Busy
from redlock_py.stores.scripts import script
from redlock_py.transport.faults import Deposed
from redlock_py.transport.request import Request, always
from redlock_py.transport.server import Server
from redlock_py.transport.subscriber import Channel

INSPECTIONS_PER_TRIP = 200


class NativeStore(PrimaryStore):
    """The format of every lock but `simple_lock` and `redisson_lock`."""

    ACQUIRE = script("native/acquire")
    RELEASE = script("native/release")
    RENEW = script("native/renew")
    FENCE = script("native/fence")
    LOCKED = script("native/locked")
    INSPECT = script("native/inspect")
    FORCE = script("native/force")
    STRAYS = script("native/strays")
    decode_release = staticmethod(codec.decode_release)

    def __init__(self, server: Server, prefix: bytes, client_id: bytes) -> None:
        super().__init__(server, prefix, client_id)
        self._channel = Channel(b"%b:inbox:%b" % (prefix, client_id))

    def key(self, name: bytes) -> bytes:
        return codec.key_of(self._prefix, name)

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        if self.server.topology.sharded:
            return (Channel(b"%b:%b" % (key, self._client_id), True),)
        return (self._channel,)

    def acquire_request(self, entry: Entry, waits: bool) -> Request:
        key, channel = entry.key, None
        if waits:
            (channel,) = self.subscriptions(key)
            entry.subscribed = self.server.is_subscribed(key, channel)
        entry.seq += 1
        data = self.ACQUIRE.pack((key,), codec.acquire_arguments(entry, channel))
        return Request(key, data, is_grant)

    def read_acquire(self, entry: Entry, reply: Any) -> AcquireResult:
        result = codec.decode_acquire(reply)
        if reply[0] == b"queued" and isinstance(result, Busy):
            entry.ticket = result.arrived
        return result

    def pack_release(self, claim: ClaimView, receipt: bytes, successor: Entry | None) -> bytes:
        arguments = codec.release_arguments(claim, receipt, successor)
        return self.RELEASE.pack((claim.entry.key,), arguments)

    async def remove_waiters(
        self, ids: Mapping[bytes, Sequence[bytes]]
    ) -> Mapping[bytes, Sequence[bytes]]:
        requests = [
            Request(key, self.STRAYS.pack((key,), (self._client_id, *ids[key]))) for key in ids
        ]
        replies = zip(ids, await self.server.call(requests, REQUEST_TIMEOUT), strict=True)
        return {key: reply[1] for key, reply in replies if not isinstance(reply, LockError)}

    def locked_request(self, key: bytes) -> Request:
        return Request.reading(key, self.LOCKED.pack((key,), ()))

    async def locked(self, key: bytes, kind: bytes) -> bool:
        return codec.Inside(*await self.server.request(self.locked_request(key))).holding(kind) > 0

    async def force_release(self, name: str) -> bool:
        key = self.key(name.encode())
        try:
            return await self._force(key)
        except Deposed:  # It found nothing, or its effect is about to be thrown away.
            return await self._force(key)

    async def _force(self, key: bytes) -> bool:
        """A copy that arrives after this call has ended spares the holds that began since."""
        await self.server.start()
        runtime = self.server.runtime
        began = runtime.clock()
        seen = codec.Inside(*await self.server.request(self.locked_request(key)))
        valid_for = min(3 * (runtime.clock() - began), 1.0) + 0.05  # To end whatever it finds.
        valid_until = runtime.clock() + valid_for
        arguments = (b"%d" % seen.last_token, b"%d" % (seen.now + valid_for * 1e6))
        request = Request(key, self.FORCE.pack((key,), arguments), always)
        request.once = True  # A second copy could not tell what the first had ended.
        try:
            _, ended = await self.server.request(request)
        except LockError:
            while (left := valid_until - runtime.clock()) > 0:
                await runtime.signal().wait(left)
            raise
        return bool(ended)

    async def inspect(self, names: Sequence[str]) -> list[LockInfo]:
        """Those of the names that anyone holds or waits for."""
        await self.server.start()
        found = []
        for start in range(0, len(names), INSPECTIONS_PER_TRIP):
            batch = names[start : start + INSPECTIONS_PER_TRIP]
            keys = [self.key(name.encode()) for name in batch]
            requests = [Request.reading(key, self.INSPECT.pack((key,), ())) for key in keys]
            replies = await self.server.call(requests, REQUEST_TIMEOUT)
            for name, reply in zip(batch, replies, strict=True):
                if isinstance(reply, LockError):
                    raise reply
                if reply:
                    found.append(codec.decode_inspection(name, reply))
        return found

    async def names(self, pattern: str) -> list[str]:
        """The names that have a hash and match a shell-style pattern, sorted."""
        literal = re.sub(rb"[][*?\\]", rb"\\\g<0>", self._prefix)
        keys = await self.server.scan(literal + b":{*}")
        names = {codec.name_of(self._prefix, key) for key in keys}
        return sorted(name for name in names if fnmatch.fnmatchcase(name, pattern))
