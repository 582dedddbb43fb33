"""A blocking redis-py connection, as a `Wire`."""

from __future__ import annotations

import select
import socket
from typing import Any

import redis

from redlock_py.runtime import PATIENCE, clock

WATCH_FOR = 0.000_15
MOST_SKIPS = 1000


class Lookout:
    """Watches a socket for a moment before the thread goes to sleep on it.

    A server on the same machine answers sooner than a sleeping thread wakes. Each time that it
    does not, twice as many requests go unwatched, so a remote server costs next to nothing.
    """

    def __init__(self, sock: socket.SocketType) -> None:
        self._poller = select.poll()
        self._poller.register(sock, select.POLLIN)
        self._penalty = self._skips = 0

    def watch(self) -> None:
        if self._skips:
            self._skips -= 1
            return
        poll, until = self._poller.poll, clock() + WATCH_FOR
        while not poll(0):
            if clock() > until:
                self._skips = self._penalty
                self._penalty = min(self._penalty * 2 + 1, MOST_SKIPS)
                return
        self._penalty = 0


class ThreadWire:
    __slots__ = ("_connection", "_lookout", "_timeout")

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._timeout = connection.socket_timeout
        self._lookout: Lookout | None = None

    async def connect(self, timeout: float) -> None:
        self._connection.connect()
        sock = self._connection._sock
        if isinstance(sock, socket.SocketType) and hasattr(
            select, "poll"
        ):  # Not gevent's, or fake.
            self._lookout = Lookout(sock)

    async def ask(self, data: bytes) -> Any:
        connection = self._connection
        connection.send_packed_command((data,), False)
        if self._lookout is not None:
            self._lookout.watch()
        if self._timeout != PATIENCE and not connection.can_read(PATIENCE):
            raise TimeoutError
        return connection.read_response()

    async def exchange(self, data: bytes, count: int, timeout: float) -> list[Any]:
        connection = self._connection
        connection.send_packed_command((data,), False)
        if timeout != self._timeout and not connection.can_read(timeout):
            raise TimeoutError
        replies = []
        for _ in range(count):
            try:
                replies.append(connection.read_response())
            except redis.ResponseError as error:
                replies.append(error.with_traceback(None))
        return replies

    async def send(self, data: bytes) -> None:
        self._connection.send_packed_command((data,), False)

    async def receive(self, timeout: float) -> Any:
        # A read that timed out would close the connection, so idle in can_read.
        connection = self._connection
        return connection.read_response() if connection.can_read(timeout) else None

    async def close(self) -> None:
        self._connection.disconnect()

    def disown(self) -> None:
        self._connection.disconnect()  # redis-py skips shutdown() in another process.
