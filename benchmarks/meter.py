"""What the server says that its clients have cost it."""

import contextlib
import re
import socket
import threading
from collections.abc import Iterator
from typing import NamedTuple, Self

from tests.support.servers import HOST, RedisServer


class Usage(NamedTuple):
    reads: int  # Of clients' sockets. A request, a pipeline or a hang-up is one.
    cpu: float
    connections: int

    def since(self, earlier: Self) -> Self:
        reads, cpu, connections = (new - old for new, old in zip(self, earlier, strict=True))
        return type(self)(reads - 1, cpu, connections)  # One read was the INFO itself.


def usage(server: RedisServer) -> Usage:
    info = server.redis.info()
    cpu = info["used_cpu_sys"] + info["used_cpu_user"]
    return Usage(info["total_reads_processed"], cpu, info["total_connections_received"])


def script_time(server: RedisServer) -> float:
    """Seconds spent inside scripts so far."""
    return _script_stat(server, "usec") / 1e6


def script_calls(server: RedisServer) -> int:
    return _script_stat(server, "calls")


def _script_stat(server: RedisServer, field: str) -> int:
    stats = server.redis.info("commandstats")
    return sum(each[field] for name, each in stats.items() if "_eval" in name)


@contextlib.contextmanager
def slow_scripts(server: RedisServer, over: float) -> Iterator[list[float]]:
    """After the block, the list has the seconds of each script that took longer than `over`."""
    times: list[float] = []
    server.redis.config_set("slowlog-max-len", 1_000_000)
    server.redis.config_set("slowlog-log-slower-than", round(over * 1e6))
    server.redis.slowlog_reset()
    yield times
    server.redis.config_set("slowlog-log-slower-than", -1)
    log = server.redis.slowlog_get(1_000_000)
    times += (each["duration"] / 1e6 for each in log if each["command"][:7].upper() == b"EVALSHA")


class Monitor:
    """Counts the commands of a `with` block, by MONITOR.

    Unlike INFO, that tells those which clients `sent` from those that `scripted` Lua ran. It also
    slows the server, so nothing is timed under it.
    """

    _END = "the-monitor-ends-here"
    _SOURCE = re.compile(rb"^\+[\d.]+ \[\d+ (\S+)\]", re.MULTILINE)

    def __init__(self, server: RedisServer) -> None:
        self._server = server
        self._log = bytearray()
        self._reader = threading.Thread(target=self._read, daemon=True)

    def __enter__(self) -> Self:
        self._server.redis.ping()  # So that no handshake of its own is counted.
        self._socket = socket.create_connection((HOST, self._server.port))
        self._socket.sendall(b"MONITOR\r\n")
        if (reply := self._socket.recv(5)) != b"+OK\r\n":
            raise ConnectionError(f"MONITOR was refused: {reply!r}")
        self._reader.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._socket:
            self._server.redis.echo(self._END)
            self._reader.join()
        sources = self._SOURCE.findall(self._log, 0, self._log.index(self._END.encode()))[:-1]
        self.scripted = sources.count(b"lua")
        self.sent = len(sources) - self.scripted

    def _read(self) -> None:
        while chunk := self._socket.recv(1 << 20):
            self._log += chunk
            if self._END.encode() in self._log[-len(chunk) - len(self._END) :]:
                return
