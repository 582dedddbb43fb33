"""Real redis-server processes on free loopback ports."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import redis

from tests.support import eventually

BINARY = shutil.which(os.environ.get("REDIS_SERVER", "redis-server"))
HOST = "127.0.0.1"


def free_port():
    """Below the ephemeral range, so no outgoing connection takes it while its server restarts.
    So is the port 10,000 above it, which a Cluster node takes for its bus."""
    while True:
        port = random.SystemRandom().randrange(12_000, 22_000)
        with contextlib.suppress(OSError), socket.socket() as probe, socket.socket() as bus:
            probe.bind((HOST, port))
            bus.bind((HOST, port + 10_000))
            return port


def ignoring_errors(function):
    def attempt():
        with contextlib.suppress(redis.RedisError):
            return function()

    return attempt


@contextlib.contextmanager
def closed_on_failure(resource):
    """For a constructor: if it raises, no caller gets the chance to close what it started."""
    try:
        yield
    except BaseException:
        resource.close()
        raise


class RedisServer:
    """`settings` are lines of redis.conf. Use it as a context manager, or call `close`."""

    def __init__(self, *settings, sentinel=False, password=None):
        self.directory = Path(tempfile.mkdtemp(prefix="redlock-"))
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        self.redis = redis.Redis.from_url(self.url, password=password, protocol=2, socket_timeout=5)
        lines = [f"bind {HOST}", f"port {self.port}", f"dir {self.directory}", "logfile log"]
        if not sentinel:
            lines += ['save ""', "repl-diskless-sync-delay 0"]
        if password:
            lines.append(f"requirepass {password}")
        config = self.directory / "redis.conf"
        config.write_text("\n".join([*lines, *settings, ""]))
        self._command = [BINARY, str(config), *(["--sentinel"] if sentinel else [])]
        with closed_on_failure(self):
            self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)

        def answers():
            assert self.process.poll() is None, (self.directory / "log").read_text()
            return self.redis.ping()

        eventually(ignoring_errors(answers))

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.redis.connection_pool.disconnect()

    def restart(self):
        self.kill()
        self.start()

    def snapshot(self):
        """Its data as of now, for `restart_from`."""
        self.redis.save()
        data = (dump := self.directory / "dump.rdb").read_bytes()
        dump.unlink()
        return data

    def restart_from(self, snapshot):
        """Crash, and come back with the data of `snapshot`. A later `restart` is empty again."""
        self.kill()
        (dump := self.directory / "dump.rdb").write_bytes(snapshot)
        self.start()
        dump.unlink(missing_ok=True)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    @property
    def version(self):
        return tuple(map(int, self.redis.info("server")["redis_version"].split(".")))

    @property
    def is_primary(self):
        return self.redis.info("replication")["role"] == "master"

    def follow(self, primary, port=None, host=HOST):
        """Become its replica, perhaps through a proxy's `port`, and wait until in step."""
        before = primary.redis.info("replication")["connected_slaves"]
        self.redis.execute_command("REPLICAOF", host, port or primary.port)
        primary.await_replicas(before + 1)

    def await_replicas(self, count, write=("PUBLISH", "ready", "")):
        """Wait until so many replicas confirm `write`, a command that the primary passes on."""

        def confirmed():
            with self.redis.pipeline(transaction=False) as pipe:
                pipe.execute_command(*write).execute_command("WAIT", count, 200)
                acknowledged = pipe.execute()[1]
            listed = self.redis.info("replication").values()
            online = [each for each in listed if isinstance(each, dict) and each.get("offset")]
            return acknowledged >= count and len(online) >= count

        # Twice: a new replica confirms its snapshot up to a second before it gets later writes.
        eventually(lambda: confirmed() and confirmed(), 30)

    def close(self):
        self.kill()
        self.redis.close()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()


class Group(contextlib.ExitStack):
    """Servers that are stopped together."""

    host = HOST  # Where its servers reach each other.

    def add(self, *settings, **keywords):
        return self.enter_context(RedisServer(*settings, **keywords))


class SentinelGroup(Group):
    """A primary, its replicas and three Sentinels."""

    SERVICE = "locks"

    def __init__(self, down_after_ms=1000, replicas=1):
        super().__init__()
        with closed_on_failure(self):
            self._start(down_after_ms, replicas)

    def _start(self, down_after_ms, replicas):
        self.servers = primary, *followers = [self.add() for _ in range(1 + replicas)]
        for follower in followers:
            follower.follow(primary, host=self.host)
        settings = [
            f"sentinel monitor {self.SERVICE} {self.host} {primary.port} 2",
            f"sentinel down-after-milliseconds {self.SERVICE} {down_after_ms}",
            f"sentinel failover-timeout {self.SERVICE} 2000",
        ]
        self.sentinels = [self.add(*settings, sentinel=True) for _ in range(3)]
        self.places = [(self.host, each.port) for each in self.sentinels]
        self.url = self.url_at(self.host)
        eventually(self.ready, 30)

    def url_at(self, host):
        hosts = ",".join(f"{host}:{each.port}" for each in self.sentinels)
        return f"redis+sentinel://{hosts}/{self.SERVICE}"

    def ready(self):
        """Whether every Sentinel could lead a failover."""
        for sentinel in self.sentinels:
            state = sentinel.redis.sentinel_masters()[self.SERVICE]
            replicas = sentinel.redis.sentinel_slaves(self.SERVICE)
            if state["num-other-sentinels"] < 2 or state["flags"] != "master":
                return False
            fit = [r for r in replicas if r["flags"] == "slave" and r["master-link-status"] == "ok"]
            if len(fit) < len(self.servers) - 1:
                return False
        return True

    @property
    def primary(self):
        port = self.sentinels[0].redis.sentinel_masters()[self.SERVICE]["port"]
        return next(server for server in self.servers if server.port == port)


class ClusterGroup(Group):
    """Three primaries. `replicas` is whether each has one, or how many each has: `(2, 1, 1)`."""

    def __init__(self, replicas=True, node_timeout_ms=3000):
        super().__init__()
        self.servers, self._buses = [], {}
        self._node_timeout_ms = node_timeout_ms
        with closed_on_failure(self):
            self._start(replicas if isinstance(replicas, tuple) else (int(replicas),) * 3)

    def _start(self, counts):
        primaries = [self.add_node() for _ in range(3)]
        for index, server in enumerate(primaries):
            slots = (index * 16384 // 3, (index + 1) * 16384 // 3 - 1)
            self.command(server, "ADDSLOTSRANGE", *slots)
        shards = {
            primary: [self.add_node() for _ in range(count)]
            for primary, count in zip(primaries, counts, strict=True)
        }
        self.await_agreement()
        for primary, followers in shards.items():
            for follower in followers:
                self.command(follower, "REPLICATE", self.id_of(primary))
        for primary, followers in shards.items():
            # On Cluster, PUBLISH goes over the bus and not to the replicas.
            primary.await_replicas(len(followers), write=["FLUSHDB"])
        # Gossip takes seconds to spread a replica's role and offset. A greeting carries both.
        for follower in self.servers[len(primaries) :]:
            for other in set(self.servers) - {follower}:
                self._meet(follower, other)
        self.await_agreement(sum(counts))
        self.url = self.url_at(self.host)

    def url_at(self, host):
        return f"redis://{host}:{self.servers[0].port}"

    @staticmethod
    def command(server, *words):
        return server.redis.execute_command("CLUSTER", *words)

    def id_of(self, server):
        return self.command(server, "MYID").decode()

    def add_node(self):
        bus = free_port()
        settings = ["enabled yes", f"port {bus}", f"node-timeout {self._node_timeout_ms}"]
        settings += ["require-full-coverage no", "migration-barrier 9"]  # Replicas stay put.
        server = self.add(*(f"cluster-{each}" for each in settings))
        self.command(server, "SET-CONFIG-EPOCH", len(self.servers) + 1)
        self._buses[server] = bus
        for other in self.servers:
            self._meet(other, server)
        self.servers.append(server)
        return server

    def _meet(self, server, other):
        self.command(server, "MEET", self.host, other.port, self._buses[other])

    def await_agreement(self, replicas=0):
        def agrees(server):
            nodes = self.command(server, "NODES")
            return (
                b"cluster_state:ok" in self.command(server, "INFO")
                and nodes.count(b" connected") == len(self.servers)
                and nodes.count(b"slave") >= replicas
                and b"handshake" not in nodes
                and sum(len(span[3:]) for span in self.command(server, "SLOTS")) >= replicas
            )

        eventually(lambda: all(map(agrees, self.servers)), 30)

    @property
    def living(self):
        return [server for server in self.servers if server.process.poll() is None]

    def owner_of(self, key):
        slot = redis.crc.key_slot(key.encode())
        spans = self.command(self.living[0], "SLOTS")
        port = next(span[2][1] for span in spans if span[0] <= slot <= span[1])
        return next(server for server in self.servers if server.port == port)

    def migrate(self, key, target, along=()):
        """Move the key's slot, yielding before its keys move and after.

        The slots of the keys in `along` go with it, and must be on the same node.
        """
        source, target_id = self.owner_of(key), self.id_of(target)
        slots = {redis.crc.key_slot(each.encode()) for each in (key, *along)}
        primaries = dict.fromkeys([target, source, *(e for e in self.living if e.is_primary)])

        def for_each_slot(server, verb, *words):
            with server.redis.pipeline(transaction=False) as pipe:
                for slot in slots:
                    pipe.execute_command("CLUSTER", verb, slot, *words)
                return pipe.execute()

        for_each_slot(target, "SETSLOT", "IMPORTING", self.id_of(source))
        for_each_slot(source, "SETSLOT", "MIGRATING", target_id)
        yield
        while any(found := for_each_slot(source, "GETKEYSINSLOT", 100)):
            with source.redis.pipeline(transaction=False) as pipe:
                for keys in filter(None, found):
                    pipe.migrate(HOST, target.port, keys, 0, 5000)
                pipe.execute()
        yield
        for server in primaries:
            for_each_slot(server, "SETSLOT", "NODE", target_id)
