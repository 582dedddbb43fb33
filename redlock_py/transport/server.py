"""A whole deployment, whatever its shape: the one door from protocols to Redis."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any

from redlock_py.errors import LockError, Outage
from redlock_py.runtime import PATIENCE, Runtime, clock
from redlock_py.runtime.together import SharedJob
from redlock_py.transport.cluster import ClusterTopology
from redlock_py.transport.facts import Policy
from redlock_py.transport.faults import Deposed, Redirect
from redlock_py.transport.inbox import Channel, Inbox, Listener
from redlock_py.transport.node import Node
from redlock_py.transport.request import Request, pack
from redlock_py.transport.sentinel import SentinelTopology
from redlock_py.transport.settings import Settings
from redlock_py.transport.topology import Standalone, Topology

HOPS = 4
REDISCOVER_EVERY = 0.05


class Server:
    def __init__(
        self, runtime: Runtime, settings: Settings, policy: Policy, listener: Listener
    ) -> None:
        self.settings = settings
        self.started = False
        self.runtime = runtime
        self._policy = policy
        self._listener = listener
        kind: type[Topology] = Standalone
        if settings.sentinels or settings.cluster_seeds:
            kind = SentinelTopology if settings.sentinels else ClusterTopology
        self.topology = kind(runtime, settings, policy)
        self._inboxes: dict[Node, tuple[float, Inbox]] = {}  # With the node's `restart_seen`.
        self._open_inboxes: weakref.WeakSet[Inbox] = weakref.WeakSet()
        self._start = SharedJob(runtime, self._first_contact)
        self._discover = SharedJob(runtime, self._discover_again)
        self._discovered_at = 0.0
        self._closed = False

    async def start(self) -> None:
        """Find and check the primaries, and register the scripts. Does nothing a second time."""
        if not self.started:
            await self._start.run()

    async def call(
        self, requests: Sequence[Request], timeout: float = PATIENCE, background: bool = False
    ) -> list[Any]:
        """Each request's reply, or the `LockError` that befell it. Needs `start` first."""
        topology = self.topology
        if topology.sharded and len(requests) > 1:
            groups: dict[Node, list[Request]] = {}
            for request in requests:
                groups.setdefault(topology.node_for(request.key), []).append(request)
            found: dict[Request, Any] = {}
            for node, group in groups.items():
                replies = await self._call(node, group, timeout, background)
                found.update(zip(group, replies, strict=True))
            return [found[request] for request in requests]
        return await self._call(topology.node_for(requests[0].key), requests, timeout, background)

    async def send(self, request: Request, timeout: float = PATIENCE) -> Any:
        """`call` for one request that may be sent twice, and whose reply is never null."""
        reply = None
        if timeout == PATIENCE:
            reply = await self.topology.node_for(request.key).shortcut(request)
        if reply is None:
            (reply,) = await self.call((request,), timeout)
        return reply

    async def ask(self, request: Request, timeout: float = PATIENCE) -> Any:
        """One request's reply. Raises its error."""
        if not self.started:
            await self.start()
        (reply,) = await self.call((request,), timeout)
        if isinstance(reply, LockError):
            raise reply
        return reply

    async def scan(self, pattern: bytes) -> set[bytes]:
        """The keys of all hashes that match, on every primary."""
        await self.start()
        await self.topology.discover()
        keys = set()
        for node in self.topology.primaries():
            cursor = None
            while cursor != b"0":
                words = (cursor or b"0", b"MATCH", pattern, b"COUNT", b"1000", b"TYPE", b"hash")
                (reply,) = await node.call([Request(b"", pack(b"SCAN", *words))], PATIENCE)
                if isinstance(reply, LockError):
                    raise reply
                cursor = reply[0]
                keys.update(reply[1])
        return keys

    def hears(self, key: bytes, channel: Channel) -> bool:
        """Whether the node that has the key also has our subscription."""
        if not self._inboxes:
            return False
        return self.inbox(key).hears(channel) and not self.topology.migrating(key)

    def inbox(self, key: bytes) -> Inbox:
        node = self.topology.node_for(key)
        entry = self._inboxes.get(node)
        # If the address has moved, the old inbox is still subscribed, but at the old server.
        # It ends by itself once nobody asks about it.
        if entry is None or entry[0] != node.restart_seen:
            with self.runtime.mutex:
                if self._inboxes.get(node) is entry:
                    inbox = Inbox(self.runtime, node.address, self._listener)
                    self._open_inboxes.add(inbox)
                    self._inboxes[node] = (node.restart_seen, inbox)
        return self._inboxes[node][1]

    async def close(self) -> None:
        self._closed = True
        with self.runtime.mutex:
            inboxes = list(self._open_inboxes)
        for inbox in inboxes:
            await inbox.close()
        for node in list(self.topology.nodes.values()):
            await node.close()

    async def _first_contact(self) -> None:
        await self.topology.discover()
        primaries = self.topology.primaries()
        errors = []
        for node in primaries:
            (reply,) = await node.call([Request(b"", pack(b"PING"))], PATIENCE)
            if isinstance(reply, LockError):
                errors.append(reply)
        for error in errors:
            # One shard that is down is no reason to refuse the names on the others.
            if len(errors) == len(primaries) or not isinstance(error, Outage):
                raise error
        if node.facts and node.facts.cluster and not self.topology.sharded:
            await node.close()
            self.topology = ClusterTopology(self.runtime, self.settings, self._policy)
            await self._first_contact()
        self.started = True
        if self._closed:
            await self.close()

    async def _discover_again(self) -> None:
        if clock() > self._discovered_at + REDISCOVER_EVERY:
            with contextlib.suppress(LockError):  # The request's own error says more.
                await self.topology.discover()
            self._discovered_at = clock()

    async def _call(
        self, node: Node, requests: Sequence[Request], timeout: float, background: bool
    ) -> list[Any]:
        replies = await node.call(requests, timeout, background)
        for reply in replies:
            if isinstance(reply, Outage):
                return await self._reroute(node, requests, replies, timeout, background)
        return replies

    async def _reroute(
        self,
        node: Node,
        requests: Sequence[Request],
        replies: list[Any],
        timeout: float,
        background: bool,
    ) -> list[Any]:
        """Send failed requests on to wherever their keys have gone."""
        results = dict(zip(requests, replies, strict=True))
        tried = dict.fromkeys(requests, node)
        for _ in range(HOPS):
            failed = [request for request in tried if isinstance(results[request], Outage)]
            if not all(isinstance(results[request], Redirect) for request in failed):
                await self._discover.run()
            batches: dict[Node, list[Request]] = {}
            for request in failed:
                error = results[request]
                target, before = self._next_hop(request, error)
                # A given address stays the same, but a new connection may lead elsewhere.
                moved = target is not tried[request] or (target.given and type(error) is Deposed)
                if moved and request.may_resend(error):
                    batches.setdefault(target, []).extend([*before, request])
            tried = {}
            for target, batch in batches.items():
                answers = await target.call(batch, timeout, background)
                results.update(zip(batch, answers, strict=True))
                tried.update((request, target) for request in batch if request.key)
        return [results[request] for request in requests]

    def _next_hop(self, request: Request, error: Outage) -> tuple[Node, list[Request]]:
        topology = self.topology
        if isinstance(error, Redirect) and isinstance(topology, ClusterTopology):
            node = topology.node_at(topology.remapped(error.place))
            if not error.permanent:
                topology.note_migration(request.key)
                return node, [Request(b"", pack(b"ASKING"))]
            topology.reassign(request.key, node)
        return topology.node_for(request.key), []
