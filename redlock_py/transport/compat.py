"""Every use of redis-py that its documentation does not promise."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import redis
import redis.asyncio
from redis._parsers import _AsyncHiredisParser, _AsyncRESP2Parser, _HiredisParser, _RESP2Parser
from redis.client import EMPTY_RESPONSE
from redis.commands.core import CoreCommands
from redis.connection import Encoder  # type: ignore[attr-defined]
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as CLUSTER_SLOTS
from redis.crc import key_slot
from redis.utils import HIREDIS_AVAILABLE

__all__ = ["CLUSTER_SLOTS", "EMPTY_RESPONSE", "key_slot"]

MORE = object()  # What `own_parser` gives while it needs more bytes.

# These settings tie a connection to the user's pool or cluster client.
_TIED = ("maint", "orig_", "oss_cluster", "himport", "connection_", "max_conn", "response_call")
# These say how to write commands and read replies, perhaps in RESP3.
_CODECS = ("parser_class", "command_packer", "encoder_class", "legacy_responses")
# No hidden resends or pings, and raw replies, whatever the user's client is set to.
_FIXED: dict[str, Any] = {
    "retry": None,
    "retry_on_error": [],
    "retry_on_timeout": False,
    "health_check_interval": 0,
    "decode_responses": False,
    "protocol": 2,
}
# Skips CLIENT SETINFO. Its argument was renamed within the supported range of redis-py.
_FIXED |= (
    {"driver_info": None}
    if "driver_info" in inspect.signature(redis.Redis).parameters
    else {"lib_name": None, "lib_version": None}
)
# redis-py cuts the code off the replies that it has a class for, and which those are varies.
_CODES = {
    "AskError": "ASK",
    "ClusterCrossSlotError": "CROSSSLOT",
    "ClusterDownError": "CLUSTERDOWN",
    "MasterDownError": "MASTERDOWN",
    "MovedError": "MOVED",
    "NoPermissionError": "NOPERM",
    "NoScriptError": "NOSCRIPT",
    "OutOfMemoryError": "OOM",
    "ReadOnlyError": "READONLY",
    "TryAgainError": "TRYAGAIN",
}


def private_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A pool's connection settings, made fit for a connection that belongs to no pool."""
    # fakeredis makes a database at first use, without a lock: two clients could each get their own.
    if (databases := getattr(options.get("server"), "dbs", None)) is not None:
        databases[options.get("db", 0)]
    kept = {key: value for key, value in options.items() if not key.startswith(_TIED + _CODECS)}
    return kept | _FIXED


def speak_resp2(connection: Any) -> None:
    """Overrule a connection class that chooses its own protocol or parser, whatever it is given."""
    if isinstance(connection, redis.connection.AbstractConnection):
        parser = _HiredisParser if HIREDIS_AVAILABLE else _RESP2Parser
        connection.set_parser(parser)  # type: ignore[no-untyped-call]
    elif isinstance(connection, redis.asyncio.connection.AbstractConnection):
        connection.set_parser(_AsyncHiredisParser if HIREDIS_AVAILABLE else _AsyncRESP2Parser)
    connection.protocol = 2


def own_parser(connection: Any) -> Any:
    """A hiredis parser for the caller to feed, which costs a fraction of what `read_response` does.

    `None` if hiredis is not installed, or the connection's class has its own way to read.
    """
    reads_as_usual = type(connection).read_response in (
        redis.connection.AbstractConnection.read_response,
        redis.asyncio.connection.AbstractConnection.read_response,
    )
    if not (HIREDIS_AVAILABLE and reads_as_usual):
        return None
    import hiredis

    return hiredis.Reader(redis.InvalidResponse, connection._parser.parse_error, notEnoughData=MORE)


def connection_settings(pool: Any) -> tuple[Callable[..., Any], Mapping[str, Any]]:
    """The class and keywords with which a pool, or an asyncio cluster's node, connects."""
    return pool.connection_class, pool.connection_kwargs


def cluster_nodes(cluster: Any) -> list[Any]:
    return [*cluster.get_nodes(), *cluster.nodes_manager.startup_nodes.values()]


def address_remap(cluster: Any) -> Any:
    return cluster.nodes_manager.address_remap


def sentinel_manager(pool: Any) -> tuple[list[Any], int, str | None]:
    """A pool's Sentinel clients, `min_other_sentinels` and `force_master_ip`."""
    manager = pool.sentinel_manager
    if not type(manager).discover_master.__module__.startswith("redis."):
        name = type(manager).__name__
        raise ValueError(
            f"server is from {name}, whose discover_master cannot be used: use Sentinel"
        )
    forced = getattr(manager, "_force_master_ip", None)
    return manager.sentinels, manager.min_other_sentinels, forced


def error_code(error: Exception) -> str:
    return _CODES.get(type(error).__name__, "")


def socket_of(connection: Any) -> Any:
    """Of a blocking connection."""
    return connection._sock


def transport_of(connection: Any) -> Any:
    """Of an asyncio connection. `None` if it is closed."""
    return getattr(connection._writer, "transport", None)


def stream_of(connection: Any) -> Any:
    """Of an asyncio connection."""
    return connection._reader


def unread_bytes(connection: Any) -> bytes:
    """What the event loop has received for an asyncio connection, and no task has read yet."""
    return bytes(getattr(connection._reader, "_buffer", b""))


def opens_tcp_socket(connection: Any) -> bool:
    """Whether an asyncio connection dials its `host`, as a fake or a Unix socket does not."""
    return type(connection)._connect is redis.asyncio.Connection._connect


def dial_at(connection: Any, ip: str) -> None:
    """Have an asyncio connection dial this address. TLS still checks for the name of its `host`."""
    arguments = {**connection._connection_arguments(), "host": ip}
    if arguments.get("ssl"):
        arguments.setdefault("server_hostname", connection.host)
    connection._connection_arguments = lambda: arguments


def expect_certificate_for(connection: Any, name: str) -> None:
    """Have a TLS connection check for this name, in place of the `host` that it dials."""
    if isinstance(connection, redis.asyncio.Connection):
        arguments = {**connection._connection_arguments(), "server_hostname": name}
        connection._connection_arguments = lambda: arguments  # type: ignore[method-assign]
        return
    connection.__class__ = _dialling_elsewhere(connection.__class__)
    connection.dial, connection.host = connection.host, name


class _DialsElsewhere(redis.Connection):
    """Comes between `SSLConnection`, which checks for `host`, and the class that dials."""

    dial: str

    def _connect(self) -> Any:
        name, self.host = self.host, self.dial
        try:
            return super()._connect()  # type: ignore[no-untyped-call]
        finally:
            self.host = name


@functools.cache
def _dialling_elsewhere(tls_class: type) -> type:
    return type(tls_class.__name__, (tls_class, _DialsElsewhere), {})


def is_fake(connection_class: object) -> bool:
    """Whether it is one of fakeredis, which has no memory limit."""
    bases = getattr(connection_class, "__mro__", ())
    return any(each.__module__.partition(".")[0] == "fakeredis" for each in bases)


def cluster_connect_hook(cluster: Any) -> Callable[[Any], None] | None:
    """A cluster client's own hook without its READONLY, if the user has added one."""
    if (theirs := getattr(cluster, "user_on_connect_func", None)) is None:
        return None

    def on_connect(connection: Any) -> None:
        connection.on_connect()
        theirs(connection)

    return on_connect


def runs_user_code(connection: Any) -> bool:
    """Whether connecting calls a hook."""
    return bool(connection.redis_connect_func)


def use_credentials(connection: Any, credentials: Sequence[str]) -> None:
    """Put what a provider has returned in the provider's place."""
    *user, password = credentials
    connection.credential_provider = None
    connection.username, connection.password = user[0] if user else None, password


@functools.cache
def reply_readers() -> Any:
    """By command, what turns a raw reply into what redis-py returns."""
    return redis.Redis(protocol=2).response_callbacks  # Opens no connection.


class Commands(CoreCommands):
    """redis-py's command methods, each of which calls `execute_command`."""

    _event_dispatcher: Any = None

    def __init__(self, encoding: str, errors: str) -> None:
        self._encoder: Any = Encoder(encoding, errors, False)  # type: ignore[no-untyped-call]

    def get_encoder(self) -> Any:
        return self._encoder
