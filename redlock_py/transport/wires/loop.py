"""An asyncio redis-py connection, as a `Wire`."""

import asyncio
import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import redis

from redlock_py.errors import Stalled
from redlock_py.runtime import system_clock
from redlock_py.runtime.blocking import readable
from redlock_py.runtime.forks import Descriptor
from redlock_py.transport import compat
from redlock_py.transport.compat import MORE
from redlock_py.transport.wires import sockets
from redlock_py.transport.wires.awake_timer import AwakeTimer
from redlock_py.transport.wires.spin import Spin

CLOSE_TIME = 0.25


class LoopWire:
    """Its timeouts are its own, not redis-py's."""

    blocking = False

    def __init__(self, connection: Any) -> None:
        # With socket_timeout set, redis-py sends through wait_for, which swallows a cancel on 3.11.
        connection.socket_timeout = connection.socket_connect_timeout = None
        self.can_peek = False
        self._connection = connection
        self._socket: Any = None  # A fake has none.
        self._transport: Any = None
        self._descriptor: Descriptor | None = None
        self._parser: Any = None
        self._spin = Spin()
        self._timer = AwakeTimer()

    async def fetch_credentials(self, timeout: float) -> None:
        if not (provider := self._connection.credential_provider):
            return
        if not hasattr(provider, "get_credentials_async"):  # Before redis-py 5.3.
            compat.use_credentials(self._connection, provider.get_credentials())
            return
        try:
            async with asyncio.timeout(timeout):
                compat.use_credentials(self._connection, await provider.get_credentials_async())
        except TimeoutError:
            raise Stalled("the credential provider did not answer in time") from None

    async def connect(self, timeout: float) -> None:
        connection = self._connection
        try:
            async with asyncio.timeout(None) as limit:
                self._timer.start(timeout, lambda: limit.reschedule(0), many_steps=True)
                if compat.opens_tcp_socket(connection) and not sockets.is_ip_address(
                    connection.host
                ):
                    await self._connect_by_name()
                else:
                    await connection.connect()
        finally:
            self._timer.stop()
        transport = self._transport = compat.transport_of(connection)
        if sock := transport and transport.get_extra_info("socket"):
            self._socket, self._descriptor = sock, Descriptor(sock.fileno())
            self.can_peek = transport.get_extra_info("ssl_object") is None
            self._stream, self._parser = compat.stream_of(connection), compat.own_parser(connection)

    async def _connect_by_name(self) -> None:
        """asyncio would look the name up in the loop's default pool, which the user can fill."""
        connection, pool = self._connection, ThreadPoolExecutor(1, "redlock-request")
        lookup = pool.submit(socket.getaddrinfo, connection.host, None, type=socket.SOCK_STREAM)
        pool.shutdown(wait=False)
        found = await asyncio.wrap_future(lookup)
        for each in found:
            compat.dial_at(connection, str(each[4][0]))
            try:
                await connection.connect()
            except redis.ConnectionError as error:
                if each is found[-1] or not isinstance(error.__context__, OSError):
                    raise
            else:
                return

    async def exchange(self, data: bytes, count: int, timeout: float) -> list[Any]:
        if self._socket is None:  # A task that locks in a loop on fakeredis would never suspend.
            await asyncio.sleep(0)
        connection, timer, parser = self._connection, self._timer, self._parser
        timer.start(timeout, self.abort)
        try:
            if data:
                await connection.send_packed_command((data,), False)
            # uvloop can hold a write back until the end of the loop's pass.
            while not count and self._socket and self._transport.get_write_buffer_size():
                await asyncio.sleep(0)
            if parser is None:
                return [await self._read_response() for _ in range(count)]
            if data and count and (until := self._spin.begin()):
                self._keep_loop_awake(timer.started_at, until)
            replies = [] if data else list(islice(iter(parser.gets, MORE), count))
            while missing := count - len(replies):
                parser.feed(await self._stream.read(sockets.READ_BYTES) or sockets.hung_up())
                replies += islice(iter(parser.gets, MORE), missing)
            return replies
        except (redis.ConnectionError, OSError):
            if timer.expired:
                raise TimeoutError from None
            raise
        finally:
            timer.stop()

    def _keep_loop_awake(self, request: float, until: float) -> None:
        """Blocks nothing: with a callback ready, the loop polls its sockets without sleeping."""
        answered = self._timer.started_at != request
        if answered or system_clock() > until:
            self._spin.end(answered)
        else:
            asyncio.get_running_loop().call_soon(self._keep_loop_awake, request, until)

    async def _read_response(self) -> Any:
        try:
            return await self._connection.read_response()
        except redis.ResponseError as error:
            return error.with_traceback(None)

    def is_quiet(self) -> bool:
        is_open = bool(self._socket) and not self._transport.is_closing()
        return is_open and not readable([self._socket], 0)

    def peek(self) -> bytes:
        return compat.unread_bytes(self._connection) or sockets.peek(self._socket.fileno())

    async def send(self, data: bytes) -> None:
        await self._connection.send_packed_command((data,), False)

    async def post(self, data: bytes) -> None:
        with contextlib.suppress(OSError, redis.RedisError, AttributeError):
            if self._connection.is_connected:  # Else redis-py would connect again.
                await self.send(data)

    async def receive(self, timeout: float) -> Any:
        return await self._connection.read_response(timeout=timeout)

    def abort(self) -> None:
        if self._descriptor is not None:
            self._descriptor.shut_down()
        with contextlib.suppress(AttributeError):  # It is closed already, or is fakeredis's.
            compat.transport_of(self._connection).abort()

    async def close(self) -> None:
        with contextlib.suppress(OSError, redis.RedisError):
            async with asyncio.timeout(CLOSE_TIME):
                await self._connection.disconnect()

    def disown(self) -> None:
        if self._descriptor is not None:
            self._descriptor.disown()
