"""Builds a client's stores: again for each process and event loop that it is used in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from redlock_py.protocols import scripts
from redlock_py.protocols.foreign import RedissonStore, SimpleStore
from redlock_py.protocols.panel import Panel
from redlock_py.protocols.queue import QueueStore
from redlock_py.protocols.quorum import QuorumStore
from redlock_py.protocols.store import Store
from redlock_py.protocols.strays import Claimants
from redlock_py.runtime import Runtime
from redlock_py.transport.facts import Policy
from redlock_py.transport.server import Server
from redlock_py.transport.settings import Settings

StoreMaker = Callable[[Runtime, Claimants, bytes], Mapping[str, Store]]


def one_deployment(
    settings: Settings, prefix: bytes, replicas: int | None, allow_eviction: bool
) -> StoreMaker:
    policy = Policy(scripts.ALL, prefix, replicas, allow_eviction)

    def make(runtime: Runtime, listener: Claimants, client_id: bytes) -> Mapping[str, Store]:
        parts = (Server(runtime, settings, policy, listener), prefix, client_id)
        return {
            "native": QueueStore(*parts, listener),
            "simple": SimpleStore(*parts),
            "redisson": RedissonStore(*parts),
        }

    return make


def quorum_of(
    servers: Sequence[Settings], prefix: bytes, max_ttl: float, allow_eviction: bool
) -> StoreMaker:
    addresses = [str(settings.address) for settings in servers]
    if not addresses:
        raise ValueError("servers must not be empty: list three or five independent servers")
    if any(settings.sentinels or settings.cluster_seeds for settings in servers):
        raise ValueError("servers must be standalone: a failover would forget a node's votes")
    for address in addresses:
        if addresses.count(address) > 1:
            raise ValueError(f"servers lists {address} twice, so it would vote twice")
    policy = Policy(scripts.ALL, prefix, 0, allow_eviction)
    first_run_ids: dict[int, str] = {}  # Shared, so that a new event loop knows of a restart too.

    def make(runtime: Runtime, listener: Claimants, client_id: bytes) -> Mapping[str, Store]:
        nodes = [
            QueueStore(Server(runtime, settings, policy, listener), prefix, client_id, listener)
            for settings in servers
        ]
        return {"native": QuorumStore(Panel(runtime, nodes, max_ttl, first_run_ids))}

    return make
