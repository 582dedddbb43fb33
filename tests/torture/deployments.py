"""The servers of each topology, and how each replaces a primary."""

import time
from dataclasses import dataclass, field

from redis.crc import key_slot

from tests.support import eventually
from tests.support.networked import (
    Networked,
    NetworkedCluster,
    NetworkedEndpoint,
    NetworkedSentinels,
)
from tests.support.servers import closed_on_failure, ignoring_errors
from tests.torture.history import (
    ALL_NAMES,
    FAIR,
    LOCK,
    LOG,
    LOG_IN_SLOT,
    NAMES,
    PERMIT,
    READ,
    WRITE,
)
from tests.torture.worker import MAX_TTL

FAILOVERS = ("planned_failover", "crash", "hang", "partition", "split")


class Target:
    """One server. The other deployments override what differs."""

    server_faults = ("restart", "snapshot_restart")
    kinds = (LOCK, LOCK, FAIR, FAIR, READ, READ, WRITE, PERMIT, PERMIT)
    long_ttls = (10, 10, 20)  # Enough for a silent replica, and for a failover.
    new_client_ttls = (3, 30, 30)  # For `once`. A failover can outlast the first.
    fenced = has_jobs = True
    log = LOG
    proxied = (0, 1)  # The other workers connect directly, which is several times cheaper.
    longest_freeze = 1.3
    spare = 0  # How many servers may fail with no effect.

    def __init__(self):
        self.group = self.start()
        self.servers = self.group.servers

    def start(self):
        return NetworkedEndpoint(replicas=0)

    def url(self, host):
        return host.url if host else self.servers[0].url

    def primaries(self):
        return [self.group.primary]

    def victim(self, dice):
        return dice.choice(self.primaries())

    def replicas_of(self, primary):
        return [each for each in self.servers if each is not primary]

    def names_on(self, primary):
        """`None` for all."""

    def read_log(self):
        return self.group.primary.redis.lrange(self.log, 0, -1)

    def whole(self):
        """Whether it has got over its last fault, and every replica is in step."""
        for primary in self.primaries():
            count = len(self.replicas_of(primary))
            listed = primary.redis.info("replication").values()
            if sum(isinstance(e, dict) and e["state"] == "online" for e in listed) < count:
                return False
            primary.await_replicas(count)
        return True

    def await_service(self, server):
        """Wait until a primary that has restarted takes writes."""


class Quorum(Target):
    kinds = (LOCK,) * 9
    long_ttls = (MAX_TTL,)
    spare = 2
    fenced = has_jobs = False

    def start(self):
        return FiveServers()

    def url(self, host):
        return [(host.proxies[each] if host else each).url for each in self.servers]

    def primaries(self):
        return self.servers

    def replicas_of(self, primary):
        return []

    def whole(self):
        return all(each.redis.info()["uptime_in_seconds"] > MAX_TTL + 1 for each in self.servers)


class FiveServers(Networked):
    def __init__(self):
        super().__init__()
        with closed_on_failure(self):
            self.servers = [self.add() for _ in range(5)]


class Replicated(Target):
    server_faults = (*FAILOVERS, "silent_replica", "silent_replicas", "snapshot_restart")
    proxied = (0, 1, 2, 3)
    longest_freeze = 0.3  # A longer one would start a failover.

    def minority(self, dice):
        """The machines, apart from servers with data, to part from the rest with a primary."""
        return []

    def demote(self, old):
        """Make a deposed primary, and any replica that it kept, follow the new one."""


class Endpoint(Replicated):
    """A hosted service: its URL moves to the promoted replica, and open connections stay."""

    server_faults = (*Replicated.server_faults, "lagging_failover")

    def start(self):
        return NetworkedEndpoint()

    def plan_failover(self, replica):
        self.group.promote(replica)

    def await_successor(self, candidates):
        if self.group.primary not in candidates:
            time.sleep(1)  # The service's time to detect the failure.
            self.group.promote(candidates[0])
            for other in candidates[1:]:
                self._follow(other)

    def demote(self, old):
        for server in self.replicas_of(self.group.primary):
            self._follow(server)
        for kind in ("normal", "pubsub"):
            old.redis.client_kill_filter(_type=kind)

    def _follow(self, server):
        server.redis.execute_command("REPLICAOF", self.group.host, self.group.primary.port)


class Sentinel(Replicated):
    def start(self):
        return NetworkedSentinels(down_after_ms=1500)

    def whole(self):
        return self.group.ready() and super().whole()

    def minority(self, dice):
        return dice.choice([[], self.group.sentinels[2:]])

    def plan_failover(self, replica):
        """Sentinel chooses the replica itself."""
        ask = self.group.sentinels[0].redis.execute_command
        eventually(ignoring_errors(lambda: ask("SENTINEL", "FAILOVER", self.group.SERVICE)))

    def await_successor(self, candidates):
        def named_by(sentinel):
            port = sentinel.redis.sentinel_masters()[self.group.SERVICE]["port"]
            time.sleep(0.02)
            return any(each.port == port for each in candidates)

        eventually(lambda: all(map(named_by, self.group.sentinels[:2])), 60)


@dataclass(frozen=True)
class NamesInSlots:
    """All the names of one shard. They cannot be listed, as each round of a job has a new one."""

    slots: frozenset = field(repr=False)

    def __contains__(self, name):
        return key_slot(name.encode()) in self.slots


class Cluster(Replicated):
    server_faults = (*Replicated.server_faults, "reshard", "reshard")  # Twice in each deck.
    log = LOG_IN_SLOT
    # The URL names one node. While that is away a new client reaches no shard, so it must not give
    # up soon: outages are recorded only for the names of the shard that was struck.
    new_client_ttls = (30,)

    def start(self):
        return NetworkedCluster(replicas=(1, 2, 1), node_timeout_ms=2000)

    def primaries(self):
        return [each for each in self.servers if each.is_primary]

    def victim(self, dice):
        """That of a contended name. At first, most are on the shard that has two replicas."""
        return self.group.owner_of(dice.choice(list(NAMES.values())))

    def replicas_of(self, primary):
        replicas = [each for each in self.servers if not each.is_primary]
        return [e for e in replicas if e.redis.info("replication")["master_port"] == primary.port]

    def names_on(self, primary):
        mine = [slots for slots, port in self._map_at(primary) if port == primary.port]
        return NamesInSlots(frozenset().union(*mine))

    def read_log(self):
        """One name after another, as the order of writes counts only within a name."""
        logs = (self.log.format(name=name) for name in sorted(ALL_NAMES))
        return [
            entry for log in logs for entry in self.group.owner_of(log).redis.lrange(log, 0, -1)
        ]

    def whole(self):
        views = [self.group.command(each, "NODES") for each in self.servers]
        agreed = all(view.count(b"master") == 3 and b"fail" not in view for view in views)
        one_map = len({self._map_at(each) for each in self.servers}) == 1
        return agreed and one_map and len(self.primaries()) == 3 and super().whole()

    def await_service(self, server):
        eventually(lambda: b"cluster_state:ok" in self.group.command(server, "INFO"))

    def plan_failover(self, replica):
        self.group.command(replica, "FAILOVER")

    def await_successor(self, candidates):
        eventually(lambda: time.sleep(0.02) or any(each.is_primary for each in candidates), 60)

    def failed_scripts(self):
        """How many have broken off with an error so far. One that was missing never began."""

        def failed_at(server):
            stats = server.redis.info("all")
            missing = stats.get("errorstat_NOSCRIPT", {}).get("count", 0)
            return stats.get("cmdstat_evalsha", {}).get("failed_calls", 0) - missing

        return sum(map(failed_at, self.primaries()))

    def _map_at(self, server):
        """Each range of slots, with the port of its primary."""
        spans = self.group.command(server, "SLOTS")
        return frozenset((range(first, last + 1), at[1]) for first, last, at, *_ in spans)


DEPLOYMENTS = {
    "single": Target,
    "endpoint": Endpoint,
    "sentinel": Sentinel,
    "cluster": Cluster,
    "quorum": Quorum,
}
