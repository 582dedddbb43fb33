"""A blocking redis-py connection, as a `Wire`."""

import contextlib
import math
import select
import socket
import ssl
import sys
from collections import deque
from functools import partial
from itertools import islice
from types import BuiltinFunctionType
from typing import Any

import redis

from redlock_py.runtime import REQUEST_TIMEOUT, system_clock
from redlock_py.runtime.blocking import SLICE, Doorbell, in_slices, readable, start_thread
from redlock_py.runtime.forks import Descriptor
from redlock_py.transport import compat
from redlock_py.transport.compat import MORE
from redlock_py.transport.wires import sockets
from redlock_py.transport.wires.spin import Spin

ABORT_CHECK = 0.02  # How often a reader that has no doorbell looks for an `abort`.


class ThreadWire:
    """Only one thread at a time touches the socket, as TLS requires."""

    blocking = True
    can_peek = False

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._parser: Any = None
        self._spin = Spin()
        self._socket: Any = None  # Set if `readable` can wait for it, so not for a fake.
        self._descriptor: Descriptor | None = None
        self._doorbell: Doorbell | None = None
        self._outbox: deque[bytes] = deque()
        self._aborted = False

    async def fetch_credentials(self, timeout: float) -> None:
        """It takes as long as it takes: the user's code cannot be stopped on a thread."""
        if provider := self._connection.credential_provider:
            compat.use_credentials(self._connection, provider.get_credentials())

    async def connect(self, timeout: float) -> None:
        native = issubclass(socket.socket, socket.SocketType)  # Not gevent's.
        if native and self._connect_hides_interrupts(timeout):
            self._connect_in_thread()
        else:
            self._connection.connect()
        sock = compat.socket_of(self._connection)
        if isinstance(sock, socket.socket):
            self._descriptor = Descriptor(sock.fileno())
            if native or not isinstance(select.select, BuiltinFunctionType):
                self._socket = sock
                self.can_peek = not isinstance(sock, ssl.SSLSocket)
        if isinstance(sock, socket.SocketType) and hasattr(select, "poll"):
            (poller := select.poll()).register(sock, select.POLLIN)
            self._poll, self._parser = poller.poll, compat.own_parser(self._connection)

    def _connect_hides_interrupts(self, timeout: float) -> bool:
        """Nothing interrupts a DNS lookup, and redis-py takes any `OSError` as the cue to try the
        name's next address."""
        connection = self._connection
        if compat.runs_user_code(connection) or sys.is_finalizing():
            return False  # The user's code stays on the user's thread.
        host = getattr(connection, "host", "::1")
        return timeout > REQUEST_TIMEOUT or not sockets.is_ip_address(host)

    def _connect_in_thread(self) -> None:
        connection, failures = self._connection, []

        def connect() -> None:
            try:
                connection.connect()
            except BaseException as error:
                failures.append(error)
            self._connection = connection
            if self._aborted:
                connection.disconnect()

        self._connection = None  # So that `close` leaves it to that thread.
        if (ended := start_thread(connect)) is None:
            self._connection = connection
            connection.connect()
            return
        in_slices(lambda timeout: ended.acquire(True, timeout), math.inf)
        if failures:
            raise failures.pop()

    async def exchange(self, data: bytes, count: int, timeout: float) -> list[Any]:
        if data:
            self._connection.send_packed_command((data,), False)
        if (parser := self._parser) is None:
            return [self._read_response(timeout) for _ in range(count)]
        ready: object = False
        if data and count and (until := self._spin.begin()):
            while not (ready := self._poll(0)) and system_clock() < until:
                pass
            self._spin.end(bool(ready))
        replies = [] if data else list(islice(iter(parser.gets, MORE), count))
        while missing := count - len(replies):
            # Not by the socket's timeout, which looks just like a signal handler's TimeoutError.
            if not (ready or self._poll(min(timeout, SLICE) * 1000)):
                self._await_bytes(timeout - SLICE)
            parser.feed(self._socket.recv(sockets.READ_BYTES) or sockets.hung_up())
            replies += islice(iter(parser.gets, MORE), missing)
            ready = False
        return replies

    def is_quiet(self) -> bool:
        return self._socket is not None and not readable([self._socket], 0)

    def peek(self) -> bytes:
        return sockets.peek(self._socket.fileno())

    def _read_response(self, timeout: float) -> Any:
        if not self._connection.can_read(0):
            self._await_bytes(timeout)
        try:
            return self._connection.read_response()
        except redis.ResponseError as error:
            return error.with_traceback(None)

    def _await_bytes(self, timeout: float) -> None:
        # Not in can_read, which takes a signal handler's TimeoutError for its own and drops it.
        wait = partial(readable, [self._socket]) if self._socket else self._connection.can_read
        if not in_slices(wait, timeout):
            raise TimeoutError

    async def send(self, data: bytes) -> None:
        self._connection.send_packed_command((data,), False)

    async def post(self, data: bytes) -> None:
        if self._socket is None:
            # The reader meets the same failure, and reconnects.
            with contextlib.suppress(redis.RedisError, AttributeError):
                await self.send(data)
        else:
            self._outbox.append(data)
            if self._doorbell is not None:
                self._doorbell.ring()

    async def receive(self, timeout: float) -> Any:
        # A read that timed out would close the connection, so wait until there is something.
        connection = self._connection
        if self._socket is not None and self._doorbell is None:
            self._doorbell = Doorbell()
        if self._aborted:
            raise ConnectionError("the connection was closed")
        if self._doorbell is None:
            ready = connection.can_read(min(timeout, ABORT_CHECK))
            return connection.read_response() if ready else None
        while self._outbox:
            await self.send(self._outbox.popleft())
        if not connection.can_read(0):
            woken_by = readable([self._socket, self._doorbell.socket], timeout)
            if self._doorbell.socket.fileno() in woken_by:
                self._doorbell.answer()
            if self._socket.fileno() not in woken_by:
                return None
        return connection.read_response()

    def abort(self) -> None:
        self._aborted = True
        if self._doorbell is not None:
            self._doorbell.ring()

    async def close(self) -> None:
        self._aborted = True
        if self._connection is not None:
            self._connection.disconnect()
        if self._doorbell is not None:
            self._doorbell.close()

    def disown(self) -> None:
        self._aborted = True
        if self._descriptor is not None:
            self._descriptor.disown()
