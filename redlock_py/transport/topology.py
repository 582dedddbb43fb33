"""Which primary serves a key."""

from __future__ import annotations

from redlock_py.runtime import Runtime
from redlock_py.transport.facts import Policy
from redlock_py.transport.node import Node
from redlock_py.transport.settings import HostPort, Settings


class Topology:
    sharded = False

    def __init__(self, runtime: Runtime, settings: Settings, policy: Policy) -> None:
        self._runtime = runtime
        self._settings = settings
        self._policy = policy
        self.nodes: dict[HostPort, Node] = {}

    def node_at(self, place: HostPort) -> Node:
        if place not in self.nodes:
            self.nodes.setdefault(place, self._new_node(place))
        return self.nodes[place]

    def node_for(self, key: bytes) -> Node:
        raise NotImplementedError

    def primaries(self) -> list[Node]:
        return [self.node_for(b"")]

    def migrating(self, key: bytes) -> bool:
        """Whether the key has left for a node that does not own its slot yet."""
        return False

    async def discover(self) -> None:
        """Find the primaries: at the start, and again after one has failed."""

    def _new_node(self, place: HostPort) -> Node:
        return Node(self._runtime, self._settings.address.at(place), self._policy)

    def remapped(self, place: HostPort) -> HostPort:
        """Where to dial an address that a server announced."""
        return self._settings.remap(place) if self._settings.remap else place


class Standalone(Topology):
    def __init__(self, runtime: Runtime, settings: Settings, policy: Policy) -> None:
        super().__init__(runtime, settings, policy)
        self._node = Node(runtime, settings.address, policy)
        self.nodes[settings.address.place] = self._node

    def node_for(self, key: bytes) -> Node:
        return self._node
