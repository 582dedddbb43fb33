"""Which primary serves a key, and who can confirm that it still does."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from redlock_py.errors import Outage
from redlock_py.runtime import REQUEST_TIMEOUT, Runtime
from redlock_py.transport.connection import Connection, OneOff
from redlock_py.transport.faults import Deposed, MissingScript
from redlock_py.transport.node import Node
from redlock_py.transport.preflight import Requirements, preflight
from redlock_py.transport.request import pack
from redlock_py.transport.settings import Address, HostPort, Settings
from redlock_py.transport.traits import Traits


class Topology(ABC):
    """The shape of a deployment. It is also the `Authority` of its nodes."""

    sharded = False
    grace: float
    remembers_replicas = False
    moved_at = -math.inf  # When a primary was last found at another address.

    def __init__(
        self, runtime: Runtime, settings: Settings, requirements: Requirements, traits: Traits
    ) -> None:
        self._runtime = runtime
        self._settings = settings
        self._requirements = requirements
        self._traits = traits
        self.nodes: dict[HostPort, Node] = {}

    def node_at(self, place: HostPort) -> Node:
        if place not in self.nodes:
            address = self._settings.address.at(place)
            self.nodes.setdefault(
                place, Node(self._runtime, address, self._requirements, self, self._traits, False)
            )
        return self.nodes[place]

    @abstractmethod
    def node_for(self, key: bytes) -> Node: ...

    def primaries(self) -> list[Node]:
        return [self.node_for(b"")]

    def tag_at(self, node: Node) -> bytes:
        """A hash tag that puts a key on this primary."""
        return b""

    def migrating(self, key: bytes) -> bool:
        """Whether the key has left for a node that does not own its slot yet."""
        return False

    @abstractmethod
    async def discover(self) -> None:
        """Find the primaries: at the start, and again after one has failed."""

    @abstractmethod
    def replicas_listed(self, address: Address) -> int: ...

    @abstractmethod
    async def confirm_primary(self, address: Address, run_id: str) -> None: ...

    async def seen_for(
        self, connection: Connection, address: Address, facts: Sequence[bytes], timeout: float
    ) -> list[float]:
        script = self._requirements.first_seen
        key = b"%b:replicas%b" % (self._requirements.prefix, self.tag_at(self.nodes[address.place]))
        (reply,) = await connection.exchange(call := script.pack([key], facts), 1, timeout)
        if isinstance(reply, MissingScript):
            load = pack(b"SCRIPT", b"LOAD", script.body)
            _, reply = await connection.exchange(load + call, 2, timeout)
        if isinstance(reply, MissingScript):  # It has no SCRIPT LOAD.
            (reply,) = await connection.exchange(script.in_full(call) or call, 1, timeout)
        if isinstance(reply, Exception):  # That only costs this client the whole grace.
            return [0.0] * len(facts)
        return [age / 1e6 for age in reply[1:]]

    def note_move(self) -> None:
        """Requests may still be on their way to the old primary, which must not be believed."""
        self.moved_at = self._runtime.clock()
        for node in list(self.nodes.values()):
            node.doubt()

    def remapped(self, place: HostPort) -> HostPort:
        """Where to dial an address that a server announced."""
        return self._settings.remap(place) if self._settings.remap else place


class Standalone(Topology):
    """One address. The primary is whichever server a new connection to it reaches."""

    grace = 3.0  # For a hosted service to move its address to the replica that it has promoted.

    def __init__(
        self, runtime: Runtime, settings: Settings, requirements: Requirements, traits: Traits
    ) -> None:
        super().__init__(runtime, settings, requirements, traits)
        self._node = Node(runtime, settings.address, requirements, self, self._traits, True)
        self.nodes[settings.address.place] = self._node

    def node_for(self, key: bytes) -> Node:
        return self._node

    async def discover(self) -> None:
        pass

    def replicas_listed(self, address: Address) -> int:
        return 0

    async def confirm_primary(self, address: Address, run_id: str) -> None:
        timeout = address.allowing(REQUEST_TIMEOUT)
        try:
            async with OneOff(self._runtime, address, timeout) as connection:
                info = await preflight(connection, address, self._requirements, timeout)
        except Outage as error:
            raise Outage(f"a replica is missing, and a new connection failed: {error}") from None
        if info.replica or info.run_id != run_id:
            raise Deposed(f"{address} now leads to another server")
        if not run_id:
            raise Outage(f"a replica is missing, and {address} shows no run_id to know it by")
