"""One hash for each name, with its holders and its queue of waiters."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from redlock_py.errors import ClientClosed, LockError
from redlock_py.runtime import REQUEST_TIMEOUT
from redlock_py.stores.base import NOBODY, ClaimView, Entry, Store
from redlock_py.stores.native import codec
from redlock_py.stores.native.janitor import Janitor
from redlock_py.stores.primary import AGAIN, PrimaryStore, Sender
from redlock_py.stores.results import ASK_NOW, AcquireResult, Busy, Heartbeat, ServerTime
from redlock_py.stores.scripts import script
from redlock_py.transport import policies
from redlock_py.transport.faults import JustRestarted
from redlock_py.transport.policies import Policy
from redlock_py.transport.request import Request, Script
from redlock_py.transport.server import Server
from redlock_py.transport.subscriber import Channel

HEARTBEATS_PER_SCRIPT = 200  # Keeps the server's pause to a few milliseconds.
STRAYS_PER_SCRIPT = 100


class NativeStore(PrimaryStore):
    """The format of every lock but `simple_lock` and `redisson_lock`."""

    # Its sender waits for no reply, and so cannot load it. Those that lead to it bring it along.
    EXTEND = script("native/extend")
    ACQUIRE = script("native/acquire", after=[EXTEND])
    ACQUIRE_MANY = script("native/acquire_many")
    REJOIN = script("native/rejoin")
    HEARTBEAT = script("native/heartbeat")
    RELEASE = script("native/release", after=[EXTEND])
    RENEW = script("native/renew")
    FENCE = script("native/fence")
    LOCKED = script("native/locked")
    OBSTACLE = script("native/obstacle")
    KEEP = script("native/keep")
    STRAYS = script("native/strays")
    decode_release = staticmethod(codec.decode_release)

    def __init__(self, server: Server, sender: Sender, janitor: Janitor) -> None:
        super().__init__(server, sender)
        self._channel = Channel(b"%b:inbox:%b" % (sender.prefix, sender.id))
        self._heartbeats = {each: codec.heartbeat(self._channel, each) for each in (False, True)}
        self.janitor = janitor

    def may_have_evicted(self, entry: Entry) -> bool:
        traits = self.server.traits
        # The first copy of a release leaves the key idle, and so with an expiry.
        return traits.evicts_pinned or (traits.evicts_expiring and entry.release_resent)

    def on_new_policy(self, callback: Callable[[], None]) -> None:
        def adapt() -> None:
            callback()
            if self.server.traits.pins:
                self.janitor.note_use()

        super().on_new_policy(adapt)

    def pack(self, script: Script, keys: Sequence[bytes], arguments: Sequence[bytes]) -> bytes:
        """For a script that can put a name to use. The others leave a pinned key pinned.

        The flag is always there, or a last argument that a user chose could be taken for it.
        """
        if self.server.traits.pins:
            self.janitor.note_use()
            return script.pack(keys, arguments, b"pin")
        return script.pack(keys, arguments, b"")

    def _heartbeat(self, key: bytes, channel: Channel, subscribed: bool) -> bytes:
        if not channel.sharded:
            # Behind a proxy, a shard need not see the subscription, and would take us for dead.
            return self._heartbeats[subscribed and not self.server.traits.one_slot]
        node = self.server.topology.node_for(key).info
        return codec.heartbeat(channel, subscribed, node.run_id if node else "")

    def key(self, name: bytes) -> bytes:
        return codec.key_of(self.prefix, name)

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        if self.server.topology.sharded:
            return (Channel(b"%b:%b" % (key, self.sender.id), True),)
        return (self._channel,)

    def channels_of(self, key: bytes) -> tuple[bytes, bytes]:
        """For a script that has to find any client's channel: its type, and how its name begins."""
        (own,) = self.subscriptions(key)
        return b"s" if own.sharded else b"p", own.name.removesuffix(self.sender.id)

    def heartbeat_of(self, entry: Entry) -> bytes:
        """For an acquire that may wait."""
        (channel,) = self.subscriptions(entry.key)
        entry.subscribed = self.server.is_subscribed(entry.key, channel)
        return self._heartbeat(entry.key, channel, entry.subscribed)

    def pack_acquire(self, entry: Entry, waits: bool) -> bytes:
        key, heartbeat, takes_grant = entry.key, b"", False
        if waits:
            heartbeat = self.heartbeat_of(entry)
            takes_grant = entry.takes_grant and self.server.topology.node_for(key).can_post
        entry.seq += 1
        arguments = codec.acquire_arguments(entry, heartbeat, takes_grant)
        return self.pack(self.ACQUIRE, (key,), arguments)

    def rejoin_request(self, entry: Entry, until: float) -> Request | None:
        if entry.parent != NOBODY:  # A writer's own read lock would wait behind that writer.
            return None
        (channel,) = self.subscriptions(entry.key)
        heartbeat = self._heartbeat(entry.key, channel, entry.subscribed)
        delay = b"%d" % (max(until - self.server.runtime.clock(), 0) * 1e6)
        arguments = (*codec.acquire_arguments(entry, heartbeat, False), delay)
        return Request(entry.key, self.pack(self.REJOIN, (entry.key,), arguments), policies.READ)

    def read_acquire(self, entry: Entry, reply: Any) -> AcquireResult:
        result = codec.decode_acquire(reply)
        if reply[0] == b"queued" and isinstance(result, Busy):
            entry.ticket = result.arrived
        return result

    async def acquire_many(self, claims: Sequence[ClaimView]) -> Sequence[AcquireResult]:
        if error := await self.server.reach(REQUEST_TIMEOUT, claims[0].entry.deadline):
            return [error]
        if self.server.traits.one_slot:  # The names are in different slots.
            return ()
        entries = [claim.entry for claim in claims]
        first, ids = entries[0], [entry.id for entry in entries]
        arguments = (first.terms, b"%d" % (first.ttl * 1e6), *ids)
        data = self.pack(self.ACQUIRE_MANY, [entry.key for entry in entries], arguments)
        for entry in entries:  # First, as in `acquire`.
            entry.seq, entry.sent, entry.in_doubt = 1, True, True
        if any(entry.withdrawn for entry in entries):
            return [ClientClosed("the client is closed")]
        request = Request(first.key, data, policies.TRY)
        request.deadline = first.deadline
        replies = await self.server.send(request)
        for entry in entries:
            entry.sent, entry.sent_at = request.sent, request.sent_at
            entry.in_doubt = request.unanswered > 0
        if isinstance(replies, LockError):
            return [] if type(replies) is JustRestarted else [replies]  # `acquire` waits it out.
        return [codec.decode_acquire(reply) for reply in replies if reply != [b"failed"]]

    async def extend_provisional(self, entry: Entry, token: int) -> Callable[[], bool] | None:
        arguments = (entry.id, b"%d" % token, b"%d" % (entry.ttl * 1e6))
        data, node = (
            self.EXTEND.pack((entry.key,), arguments),
            self.server.topology.node_for(entry.key),
        )
        posted = entry.posted = await node.post(data, success=(b"extended", entry.id))
        return None if posted is None else posted.has_succeeded

    async def send_heartbeats(self, waiters: Sequence[tuple[bytes, bytes]]) -> Sequence[Heartbeat]:
        size = 1 if self.server.traits.one_slot else HEARTBEATS_PER_SCRIPT
        requests: dict[int, Request] = {}  # By the index of the first waiter.
        for start in range(0, len(waiters), size):
            keys, ids = zip(*waiters[start : start + size], strict=True)
            (channel,) = self.subscriptions(keys[0])
            if self.server.is_subscribed(keys[0], channel):  # Else an acquire subscribes again.
                heartbeat = self._heartbeat(keys[0], channel, True)
                data = self.pack(self.HEARTBEAT, keys, (heartbeat, *ids))
                requests[start] = Request(keys[0], data, policies.HEARTBEAT)
        results = [ASK_NOW] * len(waiters)
        if not requests:
            return results
        replies = await self.server.call([*requests.values()], REQUEST_TIMEOUT)
        for (start, request), reply in zip(requests.items(), replies, strict=True):
            if not isinstance(reply, LockError):
                heard = ServerTime(request.sent_at, reply[1])
                count = min(size, len(waiters) - start)
                results[start : start + count] = [Heartbeat(heard, math.inf)] * count
                for number, delay in zip(reply[2::2], reply[3::2], strict=True):
                    results[start + number - 1] = Heartbeat(heard if delay else None, delay / 1e6)
        return results

    def pack_release(self, claim: ClaimView, receipt: bytes, successor: Entry | None) -> bytes:
        if claim.entry.posted is not None:
            claim.entry.posted.wanted = False
        arguments = codec.release_arguments(claim, receipt)
        if keep := claim.entry.keep:
            arguments += (keep.how.encode(), b"%d" % (keep.seconds * 1e6))
            return self.pack(self.KEEP, (claim.entry.key,), arguments)
        arguments += (b"1" if self.server.traits.one_slot else b"0",)
        if successor is not None and successor.details is None:  # Else it needs its own script.
            arguments += codec.hand_off_arguments(successor)
        return self.pack(self.RELEASE, (claim.entry.key,), arguments)

    async def turn_away(self, key: bytes, id: bytes, timeout: float) -> LockError | None:
        """Leave a tombstone for a request that is no claim's, so that a late copy does nothing."""
        arguments = (id, b"0", b"", b"1", b"%d" % self.server.traits.one_slot)
        request = Request(key, self.pack(self.RELEASE, (key,), arguments), policies.CLEAN_UP)
        reply = await self.server.send(request, timeout)
        return reply if isinstance(reply, LockError) else None

    def pack_renewal(self, claims: Sequence[ClaimView], words: Sequence[bytes]) -> bytes:
        return self.pack(self.RENEW, self.keys_of(claims), words)

    async def remove_waiters(
        self, ids: Mapping[bytes, Sequence[bytes]]
    ) -> Mapping[bytes, Sequence[bytes]]:
        def request(key: bytes, cursor: bytes, strays: Sequence[bytes] = ()) -> Request:
            return Request(key, self.STRAYS.pack((key,), (self.sender.id, cursor, *strays)))

        requests = [
            request(key, b"", ids[key][start : start + STRAYS_PER_SCRIPT])
            for key in ids
            for start in range(0, len(ids[key]), STRAYS_PER_SCRIPT)
        ] + [request(key, b"0") for key in ids]
        others: dict[bytes, list[bytes]] = {}
        while requests:
            replies = zip(requests, await self.server.call(requests, REQUEST_TIMEOUT), strict=True)
            pages = [(each.key, page) for each, page in replies if not isinstance(page, LockError)]
            for key, (_, waiters, _) in pages:
                others.setdefault(key, []).extend(waiters)
            requests = [request(key, cursor) for key, (_, _, cursor) in pages if cursor]
        return others

    def obstacle_request(self, key: bytes) -> Request:
        return Request(key, self.OBSTACLE.pack((key,), ()))

    async def obstacle(self, key: bytes) -> Busy:
        return codec.decode_busy(await self.server.request(self.obstacle_request(key)))

    def locked_request(self, key: bytes) -> Request:
        return Request(key, self.LOCKED.pack((key,), ()), policies.READ)

    async def inside(self, key: bytes) -> codec.Inside:
        while (reply := await self.server.request(self.locked_request(key)))[0] == AGAIN:
            pass
        return codec.Inside(*reply)

    async def locked(self, key: bytes, kind: bytes) -> bool:
        return (await self.inside(key)).holding(kind) > 0


class VariantStore(NativeStore):
    """Gets a hold of a name's lock with a script of its own."""

    queues = False  # Whether that script can give it a place in the queue.

    def __init__(self, home: Store) -> None:
        assert isinstance(home, NativeStore), "a quorum has only its own lock"
        super().__init__(home.server, home.sender, home.janitor)
        self.home = home

    async def acquire(self, claim: ClaimView, policy: Policy, timeout: float) -> AcquireResult:
        return await super().acquire(claim, policy if self.queues else policies.TRY, timeout)
