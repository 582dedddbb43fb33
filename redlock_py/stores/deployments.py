"""Where a client's locks live, and how to build its store for each process and event loop."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from redlock_py.runtime import Runtime
from redlock_py.stores import scripts
from redlock_py.stores.base import Listener, Store
from redlock_py.stores.native.codec import Messages
from redlock_py.stores.native.janitor import Janitor
from redlock_py.stores.native.store import NativeStore
from redlock_py.stores.primary import Sender
from redlock_py.stores.quorum.node_set import NodeSet
from redlock_py.stores.quorum.store import QuorumStore
from redlock_py.transport.preflight import Requirements
from redlock_py.transport.server import Server
from redlock_py.transport.settings import Settings

PROBE = scripts.script("probe")
FIRST_SEEN = scripts.script("first_seen")


class Deployment(NamedTuple):
    """`make_store` takes a client's id, and gives the store of its locks."""

    make_store: Callable[[Runtime, Listener, bytes], Store]
    quorum: frozenset[str] = frozenset()  # For a `Redlock`, its servers and their databases.


def one_deployment(
    settings: Settings, prefix: bytes, replicas: int | None, allow_eviction: bool
) -> Deployment:
    requirements = Requirements(
        tuple(scripts.ALL.values()), PROBE, FIRST_SEEN, prefix, replicas, allow_eviction
    )

    def make(runtime: Runtime, listener: Listener, client_id: bytes) -> Store:
        server = Server(runtime, settings, requirements, Messages(listener))
        return NativeStore(server, Sender(prefix, client_id), Janitor(server, prefix))

    return Deployment(make)


def quorum_of(
    servers: Sequence[Settings], prefix: bytes, max_ttl: float, allow_eviction: bool
) -> Deployment:
    addresses = [str(settings.address) for settings in servers]
    if not addresses:
        raise ValueError("servers must not be empty: list three or five independent servers")
    if any(settings.sentinels or settings.cluster_seeds for settings in servers):
        raise ValueError("servers must be standalone: a failover would forget a node's votes")
    for address in addresses:
        if addresses.count(address) > 1:
            raise ValueError(f"servers lists {address} twice, so it would vote twice")
    requirements = Requirements(
        tuple(scripts.ALL.values()), PROBE, FIRST_SEEN, prefix, 0, allow_eviction
    )
    first_run_ids: dict[int, str] = {}  # Shared, so that a new event loop knows of a restart too.

    def make(runtime: Runtime, listener: Listener, client_id: bytes) -> Store:
        nodes = [
            Server(runtime, settings, requirements, Messages(listener)) for settings in servers
        ]
        stores = [NativeStore(n, Sender(prefix, client_id), Janitor(n, prefix)) for n in nodes]
        return QuorumStore(NodeSet(runtime, stores, max_ttl, first_run_ids))

    databases = (f"{each.address}/{each.address.options.get('db', 0)}" for each in servers)
    return Deployment(make, frozenset(databases))
