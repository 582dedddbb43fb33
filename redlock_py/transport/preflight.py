"""What a server says of itself, and whether that makes it safe to keep locks on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from redlock_py.errors import UnexpectedReply, UnsafeServer
from redlock_py.transport import compat
from redlock_py.transport.connection import Connection
from redlock_py.transport.replica_report import ReplicaReport, read_report
from redlock_py.transport.request import Script
from redlock_py.transport.settings import Address

OLDEST_SERVER = (6, 0)
OLDEST_CLUSTER = (7, 0)  # For sharded pub/sub: plain messages go to every node.


@dataclass(frozen=True)
class Policy:
    """What a client asks of every server."""

    scripts: Sequence[Script]
    probe: Script  # One of those, which does nothing.
    first_seen: Script  # Another, through which clients share the wait for a missing replica.
    prefix: bytes  # Of the keys and channels that it may use.
    replicas: int | None
    allow_eviction: bool


@dataclass(frozen=True)
class ServerInfo:
    """What a new connection learns of its server."""

    product: str
    cluster: bool
    replica: bool
    run_id: str
    uptime: float | None
    report: ReplicaReport
    connections: int
    eviction: str  # Its maxmemory-policy, or empty if that cannot be read.
    unlimited: bool  # It is known to have no memory limit.

    @property
    def evicts_expiring(self) -> bool:
        return not self.eviction or not (self.unlimited or self.eviction == "noeviction")

    @property
    def evicts_any(self) -> bool:
        return self.evicts_expiring and not self.eviction.startswith("volatile-")


async def preflight(
    connection: Connection, address: Address, policy: Policy, timeout: float
) -> ServerInfo:
    """Ask over a new connection. Raises `UnsafeServer` if the answer rules out locking."""
    reply = b""
    try:
        reply = await connection.command(b"INFO", timeout=timeout)
        text = reply.decode(errors="replace")
        info = dict(re.findall(r"^(\w+):(.*?)\r?$", text, re.MULTILINE))
    except (UnsafeServer, UnexpectedReply) as error:
        if not policy.allow_eviction or policy.replicas is None:
            if isinstance(error, UnexpectedReply):
                raise
            raise UnsafeServer(
                f"{address} denies INFO, so its eviction policy and replicas are unknown: "
                "add +info to the ACL, or pass both allow_eviction=True and replicas="
            ) from None
        words = await connection.command(b"HELLO", b"2", timeout=timeout)
        hello = dict(zip(words[::2], words[1::2], strict=True))
        names = {"redis_version": b"version", "redis_mode": b"mode", "role": b"role"}
        info = {name: hello[word].decode() for name, word in names.items()}

    mode = info.get("redis_mode") or info.get("server_mode")
    if mode == "sentinel":
        raise UnsafeServer(f"{address} is a Sentinel: use redis+sentinel://{address}/SERVICE")
    cluster = mode == "cluster" or info.get("cluster_enabled") == "1"
    oldest = OLDEST_CLUSTER if cluster else OLDEST_SERVER
    version = info.get("redis_version")
    if version and tuple(map(int, re.findall(r"\d+", version))) < oldest:
        needed = "{}.{} or later{}".format(*oldest, " for Cluster" if cluster else "")
        raise UnsafeServer(f"{address} runs Redis {version}: upgrade it to {needed}")
    uptime = info.get("uptime_in_seconds")
    makers = [name for name in ("valkey", "dragonfly", "garnet") if f"{name}_version" in info]
    maker = makers[0] if makers else "redis"
    found = ServerInfo(
        product=f"{maker.title()} {info.get(f'{maker}_version', 'of unknown version')}",
        connections=int(info.get("connected_clients", 0)),
        eviction="noeviction"
        if compat.is_fake(address.connection_class)
        else info.get("maxmemory_policy", ""),
        unlimited=info.get("maxmemory") == "0",
        cluster=cluster,
        replica=info.get("role", "master") != "master",
        run_id=info.get("run_id", ""),
        uptime=None if uptime is None else float(uptime),
        report=read_report(reply),
    )
    if found.evicts_any and not policy.allow_eviction:
        if not found.eviction:
            raise UnsafeServer(
                f"{address} does not show its eviction policy: if you know that it is noeviction "
                "or volatile-*, pass allow_eviction=True"
            )
        raise UnsafeServer(
            f"{address} may evict a lock while it is held (maxmemory-policy {found.eviction}): set "
            "it to noeviction or a volatile-* policy, or accept the risk with allow_eviction=True"
        )
    return found
