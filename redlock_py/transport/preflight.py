"""What a server says of itself, and whether that makes it safe to keep locks on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from redlock_py.errors import UnsafeServer
from redlock_py.transport.connection import Connection
from redlock_py.transport.replica_report import ReplicaReport, read_report
from redlock_py.transport.request import Script
from redlock_py.transport.settings import Address

OLDEST_SERVER = (6, 2)
OLDEST_CLUSTER = (7, 0)  # For sharded pub/sub: plain messages go to every node.


@dataclass(frozen=True)
class Policy:
    """What a client asks of every server."""

    scripts: Sequence[Script]
    prefix: bytes  # Of the channels that it may use.
    replicas: int | None
    allow_eviction: bool


@dataclass(frozen=True)
class ServerInfo:
    """What a new connection learns of its server."""

    cluster: bool
    replica: bool
    run_id: str
    uptime: float | None
    report: ReplicaReport


async def preflight(
    connection: Connection, address: Address, policy: Policy, timeout: float
) -> ServerInfo:
    """Ask over a new connection. Raises `UnsafeServer` if the answer rules out locking."""
    reply = b""
    try:
        reply = await connection.command(b"INFO", timeout=timeout)
        text = reply.decode(errors="replace")
        info = dict(re.findall(r"^(\w+):(.*?)\r?$", text, re.MULTILINE))
    except UnsafeServer:
        if not policy.allow_eviction or policy.replicas is None:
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
    eviction = info.get("maxmemory_policy", "noeviction")
    if eviction != "noeviction" and info.get("maxmemory") != "0" and not policy.allow_eviction:
        raise UnsafeServer(
            f"{address} may evict a lock while it is held (maxmemory-policy {eviction}): "
            "set maxmemory-policy to noeviction, or accept the risk with allow_eviction=True"
        )
    uptime = info.get("uptime_in_seconds")
    return ServerInfo(
        cluster=cluster,
        replica=info.get("role", "master") != "master",
        run_id=info.get("run_id", ""),
        uptime=None if uptime is None else float(uptime),
        report=read_report(reply),
    )
