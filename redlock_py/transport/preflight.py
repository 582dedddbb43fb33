"""What a server says of itself, and whether that makes it safe to keep locks on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from redlock_py.errors import LockError, Outage, UnexpectedReply, UnsafeServer
from redlock_py.transport import compat
from redlock_py.transport.connection import Connection
from redlock_py.transport.replica_report import ReplicaReport, read_report
from redlock_py.transport.request import Script, seal_of
from redlock_py.transport.settings import Address, HostPort

OLDEST_SERVER = (6, 0)
OLDEST_CLUSTER = (7, 0)  # For sharded pub/sub: plain messages go to every node.
REFUSED = {
    "garnet": "whose scripts are not atomic by default, so two clients could get the same lock",
    "kvrocks": "which this library does not support",
}
MAKERS = (*REFUSED, "valkey", "dragonfly", "redis")  # The others give a redis_version too.
SERVERLESS_POLICY = "volatile-lru"  # That of ElastiCache Serverless, which cannot be changed.


@dataclass(frozen=True)
class Requirements:
    """What a client asks of every server."""

    scripts: Sequence[Script]
    probe: Script  # One of those, which does nothing.
    first_seen: Script  # Another, through which clients share the wait for a missing replica.
    prefix: bytes  # Of the keys and channels that it may use.
    replicas: int | None
    allow_eviction: bool
    # Kept here, so that a new event loop or a forked child can tell a restart too.
    first_run_ids: dict[HostPort, str] = field(default_factory=dict)

    @cached_property
    def seal(self) -> Script:
        return seal_of(self.scripts)


@dataclass(frozen=True)
class ServerInfo:
    """What a new connection learns of its server."""

    product: str
    denied: bool  # It denies INFO, so this is only what HELLO gives.
    cluster: bool
    replica: bool
    run_id: str  # Tells this server process from any other. Empty if nothing does.
    uptime: float | None  # It has been up for at least so long.
    restored: bool  # It began with data from an earlier process.
    promoted: bool  # It may have been a replica, and so have taken over without a restart.
    loading: bool  # It is still reading that data.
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


def _uptime(info: dict[str, str]) -> float | None:
    """INFO counts how often the clock's second has changed, and the first may have come at once."""
    if "uptime_in_seconds" not in info:
        return None
    this_second = int(info.get("server_time_usec", 0)) % 1_000_000 / 1e6
    return max(float(info["uptime_in_seconds"]) - 1 + this_second, 0)


def _is_restored(info: dict[str, str]) -> bool:
    if info.get("uptime_in_seconds", "").startswith("-"):
        return False  # Its clock has gone back, and would show it as just started for that long.
    if "rdb_last_load_keys_loaded" in info:
        return any(
            info.get(f"rdb_last_load_keys_{how}", "0") != "0" for how in ("loaded", "expired")
        )
    # Before Redis 7, the sign is that it has more keys than it has had writes.
    keys = sum(int(count) for text in info.values() for count in re.findall(r"^keys=(\d+)", text))
    return keys > float(info.get("rdb_changes_since_last_save", "inf"))


async def _hello(connection: Connection, timeout: float) -> dict[str, str]:
    """What HELLO gives, under the names that INFO has for it."""
    words = await connection.command(b"HELLO", b"2", timeout=timeout)
    pairs = zip(words[::2], words[1::2], strict=True)
    hello = {name.decode(): value.decode() for name, value in pairs if isinstance(value, bytes)}
    return hello | {"redis_version": hello["version"], "redis_mode": hello["mode"]}


def sharding_proxy(address: Address, example: str, sign: str) -> UnsafeServer:
    return UnsafeServer(
        f"{address} {sign}, so it is a proxy such as {example}. Those can send one lock's requests "
        "to different servers, and pass on no messages: give the URL of the Redis behind it"
    )


async def refuse_if_twemproxy(connection: Connection, address: Address, timeout: float) -> None:
    """After INFO has failed at first contact. A server that is down answers no PING, and one that
    is up does not hang up at INFO time after time."""
    for _ in range(10):  # So that a bad network is not mistaken for it.
        answered = False
        try:
            await connection.connect(timeout)
            answered = await connection.command(b"PING", timeout=timeout) == b"PONG"
            await connection.command(b"INFO", timeout=timeout)
        except LockError as error:
            if answered and type(error) is Outage and connection.wire is None:
                continue
        return
    raise sharding_proxy(address, "twemproxy", "answers PING but hangs up at INFO") from None


async def preflight(
    connection: Connection, address: Address, requirements: Requirements, timeout: float
) -> ServerInfo:
    """Ask over a new connection. Raises `UnsafeServer` if the answer rules out locking."""
    reply = b""
    try:
        reply = await connection.command(b"INFO", timeout=timeout)
        text = reply.decode(errors="replace")
        info = dict(re.findall(r"^(\w+):(.*?)\r?$", text, re.MULTILINE))
    except (UnsafeServer, UnexpectedReply) as error:
        if re.search(r": (invalid request|unsupported command '\w+')$", str(error)):
            raise sharding_proxy(address, "Envoy", "has no INFO") from None
        if not requirements.allow_eviction or requirements.replicas is None:
            if isinstance(error, UnexpectedReply):
                raise
            raise UnsafeServer(
                f"{address} denies INFO, so its eviction policy and replicas are unknown: "
                "add +info to the ACL, or pass both allow_eviction=True and replicas="
            ) from None
        info = await _hello(connection, timeout)

    maker = next((name for name in MAKERS if f"{name}_version" in info), "redis")
    product = f"{maker.title()} {info.get(f'{maker}_version', 'of unknown version')}"
    if maker in REFUSED:
        raise UnsafeServer(f"{address} runs {product}, {REFUSED[maker]}: use Redis or Valkey")
    mode = info.get("redis_mode") or info.get("server_mode")
    if mode == "sentinel":
        raise UnsafeServer(f"{address} is a Sentinel: use redis+sentinel://{address}/SERVICE")
    cluster = mode == "cluster" or info.get("cluster_enabled") == "1"
    oldest = OLDEST_CLUSTER if cluster else OLDEST_SERVER
    version = info.get("redis_version")
    if version and tuple(map(int, re.findall(r"\d+", version))) < oldest:
        needed = "{}.{} or later{}".format(*oldest, " for Cluster" if cluster else "")
        raise UnsafeServer(f"{address} runs Redis {version}: upgrade it to {needed}")
    ids = (info.get(name, "") for name in ("run_id", "master_replid"))
    eviction = info.get("maxmemory_policy", "")
    if compat.is_fake(address.connection_class):
        eviction = "noeviction"
    elif not eviction and cluster and info.get("run_id") == "0":  # Only Serverless answers so.
        eviction = SERVERLESS_POLICY
    found = ServerInfo(
        product=product,
        connections=int(info.get("connected_clients", 0)),
        eviction=eviction,
        unlimited=info.get("maxmemory") == "0",
        denied=not reply,
        cluster=cluster,
        replica=info.get("role", "master") != "master",
        run_id=next((each for each in ids if each.strip("0")), ""),
        uptime=_uptime(info),
        restored=_is_restored(info),
        promoted=info.get("second_repl_offset") != "-1",
        loading=info.get("loading") == "1",
        report=read_report(reply),
    )
    # A Cluster says who its primaries are. At one address, only the server's identity does.
    if found.report.listed and not (found.run_id or cluster) and requirements.replicas is None:
        raise UnsafeServer(
            f"{address} has replicas but shows no run_id, so a failover would go unnoticed: pass "
            "replicas= with their number, or replicas=0 to accept that"
        )
    return found
