"""A whole deployment, whatever its shape: the stores send every request through it."""

import contextlib
import math
import weakref
from collections.abc import Sequence
from typing import Any

from redlock_py.errors import LockError, Outage
from redlock_py.runtime import REQUEST_TIMEOUT, Runtime
from redlock_py.runtime.together import SingleFlight
from redlock_py.transport.cluster import ClusterTopology
from redlock_py.transport.faults import Deposed, MissingScript, Redirect
from redlock_py.transport.node import Node
from redlock_py.transport.preflight import Requirements
from redlock_py.transport.request import Request, pack
from redlock_py.transport.sentinel import SentinelTopology
from redlock_py.transport.settings import Settings
from redlock_py.transport.subscriber import Channel, Listener, Subscriber
from redlock_py.transport.topology import Standalone, Topology
from redlock_py.transport.traits import Traits

HOPS = 4
REDISCOVER_EVERY = 0.05


class Server:
    """Routes each request to its primary, and follows that when it moves."""

    def __init__(
        self, runtime: Runtime, settings: Settings, requirements: Requirements, listener: Listener
    ) -> None:
        self.settings = settings
        self.started = False
        self.runtime = runtime
        self.requirements = requirements
        self._listener = listener
        kind: type[Topology] = Standalone
        if settings.sentinels or settings.cluster_seeds:
            kind = SentinelTopology if settings.sentinels else ClusterTopology
        self.traits = Traits()
        self.topology = kind(runtime, settings, requirements, self.traits)
        self._subscribers: dict[Node, tuple[float, Subscriber]] = {}  # With the last change.
        self._open_subscribers = weakref.WeakKeyDictionary[Subscriber, None]()  # A set, in order.
        self._start = SingleFlight(runtime, self._first_contact)
        self._discover = SingleFlight(runtime, self._discover_again)
        self._discovered_at = 0.0
        self._closed = False

    async def start(self, timeout: float = REQUEST_TIMEOUT, deadline: float = math.inf) -> None:
        """Find and check the primaries, and register the scripts. Does nothing a second time."""
        if not self.started:
            left = max(deadline - self.runtime.clock(), timeout)
            await self._start.run(timeout, deadline, follow_for=left)

    async def reach(self, timeout: float, deadline: float = math.inf) -> LockError | None:
        """`start`, for a caller that weighs the error."""
        try:
            await self.start(timeout, deadline)
        except LockError as error:
            return error
        return None

    async def call(self, requests: Sequence[Request], timeout: float) -> list[Any]:
        """Each request's reply, or the `LockError` that befell it. Needs `start` first."""
        topology = self.topology
        if topology.sharded and len(requests) > 1:
            groups: dict[Node, list[Request]] = {}
            for request in requests:
                groups.setdefault(topology.node_for(request.key), []).append(request)
            found: dict[Request, Any] = {}
            for node, group in groups.items():
                replies = await self._call(node, group, timeout)
                found.update(zip(group, replies, strict=True))
            return [found[request] for request in requests]
        return await self._call(topology.node_for(requests[0].key), requests, timeout)

    async def send(self, request: Request, timeout: float = REQUEST_TIMEOUT) -> Any:
        """`call` for one request."""
        node = self.topology.node_for(request.key)
        (reply,) = await node.call((request,), timeout)
        if isinstance(reply, Outage):
            (reply,) = await self._follow(node, (request,), [reply], timeout)
        return reply

    async def request(self, request: Request, timeout: float = REQUEST_TIMEOUT) -> Any:
        """One request's reply. Raises its error."""
        if not self.started:
            await self.start()
        if isinstance(reply := await self.send(request, timeout), LockError):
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
                cursor, found = await self.scan_step(node, cursor or b"0", pattern)
                keys.update(found)
        return keys

    async def scan_step(
        self, node: Node, cursor: bytes, pattern: bytes
    ) -> tuple[bytes, list[bytes]]:
        """The next cursor, and the hashes that match among about a thousand keys."""
        words = (cursor, b"MATCH", pattern, b"COUNT", b"1000", b"TYPE", b"hash")
        (reply,) = await node.call([Request(b"", pack(b"SCAN", *words))], REQUEST_TIMEOUT)
        if isinstance(reply, LockError):
            raise reply
        return reply[0], reply[1]

    def is_subscribed(self, key: bytes, channel: Channel) -> bool:
        """Whether the node that has the key also has our subscription."""
        if not self._subscribers:
            return False
        return self.subscriber(key).is_subscribed(channel) and not self.topology.migrating(key)

    def subscriber(self, key: bytes) -> Subscriber:
        node = self.topology.node_for(key)
        entry = self._subscribers.get(node)
        # If the address has moved, the old subscriber is still subscribed, but at the old server.
        # It ends by itself once nobody asks about it. A primary that Sentinel has gone back to gets
        # a new one too, whose subscription has the waiters look for their places.
        changed_at = node.restart_seen
        if not self.topology.sharded:
            changed_at = max(changed_at, self.topology.moved_at)
        if entry is None or entry[0] != changed_at:
            with self.runtime.mutex:
                if self._subscribers.get(node) is entry:
                    subscriber = Subscriber(self.runtime, node.address, self._listener)
                    self._open_subscribers[subscriber] = None
                    self._subscribers[node] = (changed_at, subscriber)
        return self._subscribers[node][1]

    async def close(self) -> None:
        self._closed = True
        with self.runtime.mutex:
            subscribers = list(self._open_subscribers)
        for subscriber in subscribers:
            await subscriber.close()
        for node in list(self.topology.nodes.values()):
            await node.close()

    async def _first_contact(self, timeout: float, deadline: float) -> None:
        await self.topology.discover()
        primaries = self.topology.primaries()
        errors = []
        for node in primaries:
            # A server that lacks the seal is sent it, and so all the scripts.
            key = b"%b:probe%b" % (self.requirements.prefix, self.topology.tag_at(node))
            requests = [
                Request(b"", pack(b"PING")),
                Request(key, self.requirements.seal.pack([key], ())),
            ]
            for request in requests:
                request.deadline = deadline
            reply, sealed = await node.call(requests, timeout)
            if isinstance(reply, LockError):
                errors.append(reply)
            elif isinstance(sealed, Outage) and not isinstance(sealed, MissingScript | Redirect):
                errors.append(sealed)
        for error in errors:
            # One shard that is down is no reason to refuse the names on the others.
            if len(errors) == len(primaries) or not isinstance(error, Outage):
                raise error
        if node.info and node.info.cluster and not self.topology.sharded:
            await node.close()
            self.topology = ClusterTopology(
                self.runtime, self.settings, self.requirements, self.traits
            )
            await self._first_contact(timeout, deadline)
        self.started = True
        if self._closed:
            await self.close()

    async def _discover_again(self) -> None:
        if self.runtime.clock() > self._discovered_at + REDISCOVER_EVERY:
            with contextlib.suppress(LockError):  # The request's own error says more.
                await self.topology.discover()
            self._discovered_at = self.runtime.clock()

    async def _call(self, node: Node, requests: Sequence[Request], timeout: float) -> list[Any]:
        replies = await node.call(requests, timeout)
        if any(isinstance(reply, Outage) for reply in replies):
            return await self._follow(node, requests, replies, timeout)
        return replies

    async def _follow(
        self,
        node: Node,
        requests: Sequence[Request],
        replies: list[Any],
        timeout: float,
    ) -> list[Any]:
        """Send the requests that have failed at a node on to wherever their keys have gone."""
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
                answers = await target.call(batch, timeout)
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
