"""Redis Cluster: a map from slots to primaries."""

import functools
import itertools
from typing import Any

from redlock_py.errors import LockError, Outage, outage_from
from redlock_py.runtime import Runtime
from redlock_py.transport.cluster_probe import ANSWER_TIME, Probe
from redlock_py.transport.compat import CLUSTER_SLOTS, key_slot
from redlock_py.transport.connection import OneOff
from redlock_py.transport.faults import Deposed
from redlock_py.transport.node import Node
from redlock_py.transport.preflight import Requirements
from redlock_py.transport.settings import Address, HostPort, Settings
from redlock_py.transport.topology import Topology
from redlock_py.transport.traits import Traits

NODES_ASKED = 3
MIGRATION_LASTS = 3.0  # After the last sign of it.


def tag_for(key: bytes) -> bytes:
    """A hash tag that puts another key in the slot of `key`."""
    return _tag_for_slot(key_slot(key)) if b"{" in key or b"}" in key else b"{%b}" % key


@functools.cache
def _tag_for_slot(slot: int) -> bytes:
    return next(b"{%d}" % n for n in itertools.count() if key_slot(b"%d" % n) == slot)


class ClusterTopology(Topology):
    """The map is read at the start, and mended by redirections and after failures."""

    sharded = True
    grace = 1.0  # For the news of a forced failover to spread.

    def __init__(
        self, runtime: Runtime, settings: Settings, requirements: Requirements, traits: Traits
    ) -> None:
        super().__init__(runtime, settings, requirements, traits)
        self._seeds = settings.cluster_seeds or (settings.address.place,)
        self._members: set[HostPort] = set()
        self._slots: list[Node] = []
        self._replicas: dict[HostPort, int] = {}  # How many each primary has in the map.
        self._migrating: dict[int, float] = {}

    def node_for(self, key: bytes) -> Node:
        return self._slots[key_slot(key)]

    def primaries(self) -> list[Node]:
        return list(dict.fromkeys(self._slots))

    def tag_at(self, node: Node) -> bytes:
        return _tag_for_slot(self._slots.index(node) if node in self._slots else 0)

    def reassign(self, key: bytes, node: Node) -> None:
        self._slots[key_slot(key)] = node
        self.note_move()
        self._migrating.pop(key_slot(key), None)

    def note_migration(self, key: bytes) -> None:
        self._migrating[key_slot(key)] = self._runtime.clock() + MIGRATION_LASTS

    def migrating(self, key: bytes) -> bool:
        until = self._migrating and self._migrating.get(key_slot(key))
        return bool(until and until > self._runtime.clock())

    def replicas_listed(self, address: Address) -> int:
        return self._replicas.get(address.place, 0)

    async def confirm_primary(self, address: Address, run_id: str) -> None:
        # The client's own map may be old: it learns of a change only when it meets one.
        primaries = self._primaries_in(await self._spans_at(address), address)
        if address.place not in primaries:
            raise Deposed(f"{address} no longer serves any slot")
        self._replicas[address.place] = primaries[address.place]

        def check(peer: Address, spans: Any) -> None:
            theirs = self._primaries_in(spans, peer)
            if address.place not in theirs:
                raise Deposed(f"{peer} names another primary")
            if peer.place not in theirs:
                raise Outage(f"{peer} is no longer a primary")

        peers = [address.at(place) for place in primaries if place != address.place]
        await Probe(self._runtime, address, self._requirements.prefix, check).run(peers)

    async def discover(self) -> None:
        places = sorted(self._members.union(self._seeds))
        self._runtime.random.shuffle(places)
        causes = []
        for place in places[: NODES_ASKED if self._slots else None]:
            try:
                await self._read_map(place)
                return
            except LockError as error:
                causes.append(error)
        raise outage_from(causes, f"no node gave the cluster's map: {'; '.join(map(str, causes))}")

    async def _read_map(self, source: HostPort) -> None:
        spans = await self._spans_at(self._settings.address.at(source))
        slots: list[Node | None] = [None] * CLUSTER_SLOTS
        members = set()
        for first, last, *servers in spans:
            places = [self._place_of(server, source) for server in servers]
            self._replicas[places[0]] = len(places) - 1
            members.update(places)
            primary = self.node_at(places[0])
            slots[first : last + 1] = [primary] * (last + 1 - first)
        # Any node will do for a slot that none serves: it redirects, or says so.
        before, self._slots = self._slots, [node or primary for node in slots]
        self._members = members
        if self._slots != before:
            self.note_move()

    async def _spans_at(self, address: Address) -> Any:
        timeout = address.allowing(ANSWER_TIME)
        async with OneOff(self._runtime, address, timeout) as connection:
            spans = await connection.command(b"CLUSTER", b"SLOTS", timeout=timeout)
        if not spans:
            raise Outage(f"{address} knows of no slots")
        return spans

    def _primaries_in(self, spans: Any, source: Address) -> dict[HostPort, int]:
        """Each with its number of replicas."""
        return {self._place_of(span[2], source.place): len(span) - 3 for span in spans}

    def _place_of(self, server: Any, source: HostPort) -> HostPort:
        host, port, *more = server
        if host == b"?":  # Its endpoint is unknown. Its address may follow its id.
            details = more[1] if len(more) > 1 else []
            host = dict(zip(details[::2], details[1::2], strict=True)).get(b"ip")
        return self.remapped((host.decode() if host else source[0], port))
