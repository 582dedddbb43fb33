"""A blocking redis-py connection, as a `Wire`."""

from __future__ import annotations

import select
import socket
from typing import Any

import redis

from redlock_py.runtime import PATIENCE, clock
from redlock_py.runtime.lookout import Lookout


class ThreadWire:
    __slots__ = ("_connection", "_lookout", "_poller", "_timeout")

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._timeout = connection.socket_timeout
        self._lookout = Lookout()
        self._poller: select.poll | None = None

    async def connect(self, timeout: float) -> None:
        self._connection.connect()
        sock = self._connection._sock
        if isinstance(sock, socket.SocketType) and hasattr(select, "poll"):  # Not gevent or a fake.
            self._poller = select.poll()
            self._poller.register(sock, select.POLLIN)

    async def ask(self, data: bytes) -> Any:
        connection = self._connection
        connection.send_packed_command((data,), False)
        if self._poller is not None and (until := self._lookout.begin()):
            while not (answered := self._poller.poll(0)) and clock() < until:
                pass
            self._lookout.end(bool(answered))
        if self._timeout != PATIENCE and not connection.can_read(PATIENCE):
            raise TimeoutError
        return connection.read_response()

    async def exchange(self, data: bytes, count: int, timeout: float) -> list[Any]:
        connection = self._connection
        connection.send_packed_command((data,), False)
        replies = []
        for _ in range(count):
            if timeout != self._timeout and not connection.can_read(timeout):
                raise TimeoutError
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
