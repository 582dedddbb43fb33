"""Groups of servers on a network that a test can partition.

    with NetworkedSentinels() as group:
        near, far = group.client_host(), group.client_host()
        a, b = Client(near.url), Client(far.url)
        primary, kept, other = group.servers
        group.network.partition([primary, kept, near])  # Or with resets=True.
        group.network.heal()
        group.network.sever(primary, other)  # One silent replica.

A server's own `redis` and `url` bypass the network, so a test can always look at it.
"""

import functools
import subprocess

from tests.support.network import ANNOUNCED, ClientHost, Network
from tests.support.servers import (
    BINARY,
    HOST,
    ClusterGroup,
    Group,
    SentinelGroup,
    closed_on_failure,
)


@functools.cache
def _has_source_setting():
    """Before 7.0, a server calls from the first address that it binds."""
    return b" v=6." not in subprocess.check_output([BINARY, "--version"])


class Networked(Group):
    """Servers that reach each other, and are reached by client hosts, through `network`."""

    host = ANNOUNCED

    @functools.cached_property
    def network(self):
        return self.enter_context(Network())

    def add(self, *settings, sentinel=False):
        source = self._next_address()
        lines = [f"bind {source} {HOST}"]
        if _has_source_setting():
            lines.append(f"bind-source-addr {source}")
        if sentinel:
            lines.append(f"sentinel announce-ip {ANNOUNCED}")
        else:
            lines += [f"replica-announce-ip {ANNOUNCED}", f"cluster-announce-ip {ANNOUNCED}"]
        server = super().add(*lines, *settings, sentinel=sentinel)
        self.network.addresses[server] = source
        buses = [int(line.split()[1]) for line in settings if line.startswith("cluster-port ")]
        for port in (server.port, *buses):
            self.network.open_gate(server, port)
        return server

    def client_host(self):
        """A new machine for clients, with a way to each server that has been added so far."""
        host = ClientHost(self._next_address())
        for machine in self.network.addresses:
            if not isinstance(machine, ClientHost):
                host.proxies[machine] = self.network.open_gate(machine, machine.port, host)
        self.network.addresses[host] = host.address
        host.url = self._url_for(host)
        return host

    def _url_for(self, host):
        return next(iter(host.proxies.values())).url

    def _next_address(self):
        return f"127.0.0.{101 + len(self.network.addresses)}"


class NetworkedSentinels(Networked, SentinelGroup):
    """`servers` are a primary and two replicas, and there are three `sentinels`."""

    def __init__(self, down_after_ms=1000, replicas=2):
        super().__init__(down_after_ms, replicas)

    def _url_for(self, host):
        return self.url_at(host.address)


class NetworkedCluster(Networked, ClusterGroup):
    """`servers` are three primaries, then two replicas of the first and one of each other."""

    def __init__(self, replicas=(2, 1, 1), node_timeout_ms=3000):
        super().__init__(replicas, node_timeout_ms)


class NetworkedEndpoint(Networked):
    """`servers` are a primary and its replicas, behind one URL that moves as a hosted one does."""

    def __init__(self, replicas=2):
        super().__init__()
        self._endpoints = []
        with closed_on_failure(self):
            self.servers = self.primary, *followers = [self.add() for _ in range(1 + replicas)]
            for follower in followers:
                follower.follow(self.primary, host=self.host)

    def promote(self, replica):
        """Make it the primary, and lead new connections to it. No other server is told."""
        replica.redis.execute_command("REPLICAOF", "NO", "ONE")
        self.primary = replica
        for endpoint in self._endpoints:
            endpoint.lead_to(replica)

    def _url_for(self, host):
        gate = self.network.open_gate(self.primary, self.primary.port, host, (host.address, 0))
        host.proxies = dict.fromkeys(self.servers, gate)
        self._endpoints.append(gate)
        return gate.url
