"""An asyncio redis-py connection, as a `Wire`."""

import asyncio
import contextlib
import math
from contextvars import Context
from typing import Any

import redis

from redlock_py.runtime import REQUEST_TIMEOUT, system_clock
from redlock_py.runtime.forks import Descriptor
from redlock_py.transport import compat
from redlock_py.transport.wires.spin import Spin

CLOSE_TIME = 0.25


class LoopWire:
    """Its timeouts are its own, not redis-py's."""

    blocking = False
    __slots__ = ("_connection", "_deadline", "_descriptor", "_spin", "_timer")

    def __init__(self, connection: Any) -> None:
        # With socket_timeout set, redis-py sends through wait_for, which swallows a cancel on 3.11.
        connection.socket_timeout = None
        self._connection = connection
        self._deadline = math.inf  # Of the running `round_trip`.
        self._descriptor: Descriptor | None = None
        self._spin = Spin()
        self._timer: asyncio.TimerHandle | None = None

    async def connect(self, timeout: float) -> None:
        async with asyncio.timeout(timeout):
            await self._connection.connect()
        transport = compat.transport_of(self._connection)
        if sock := transport and transport.get_extra_info("socket"):  # A fake has none.
            self._descriptor = Descriptor(sock.fileno())

    async def round_trip(self, data: bytes) -> Any:
        # One timer serves many requests, as asyncio.timeout would cost a tenth of each.
        self._deadline = system_clock() + REQUEST_TIMEOUT
        if self._timer is None:
            self._check_deadline()
        try:
            await self._connection.send_packed_command((data,), False)
            if until := self._spin.begin():
                self._keep_loop_awake(self._deadline, until)
            return await self._connection.read_response()
        except redis.ConnectionError:
            if system_clock() >= self._deadline:
                raise TimeoutError from None
            raise
        finally:
            self._deadline = math.inf

    def _keep_loop_awake(self, request: float, until: float) -> None:
        """Blocks nothing: with a callback ready, the loop polls its sockets without sleeping."""
        answered = self._deadline != request
        if answered or system_clock() > until:
            self._spin.end(answered)
        else:
            asyncio.get_running_loop().call_soon(self._keep_loop_awake, request, until)

    def _check_deadline(self) -> None:
        self._timer = None
        left = self._deadline - system_clock()
        if left <= 0:
            self.abort()
        elif left < math.inf:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(left, self._check_deadline, context=Context())

    async def exchange(self, data: bytes, count: int, timeout: float) -> list[Any]:
        connection = self._connection
        replies = []
        async with asyncio.timeout(timeout):
            await connection.send_packed_command((data,), False)
            for _ in range(count):
                try:
                    replies.append(await connection.read_response())
                except redis.ResponseError as error:
                    replies.append(error.with_traceback(None))
        return replies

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
