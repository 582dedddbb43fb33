"""An asyncio redis-py connection, as a `Wire`."""

from __future__ import annotations

import asyncio
import contextlib
import os
from typing import Any

import redis

from redlock_py.runtime import PATIENCE

CLOSE_TIME = 0.25


class LoopWire:
    __slots__ = ("_connection",)

    def __init__(self, connection: Any) -> None:
        # With socket_timeout set, redis-py sends through wait_for, which swallows a cancel on 3.11.
        connection.socket_timeout = None
        self._connection = connection

    async def connect(self, timeout: float) -> None:
        async with asyncio.timeout(timeout):
            await self._connection.connect()

    async def ask(self, data: bytes) -> Any:
        async with asyncio.timeout(PATIENCE):
            await self._connection.send_packed_command((data,), False)
            return await self._connection.read_response()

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

    async def receive(self, timeout: float) -> Any:
        return await self._connection.read_response(timeout=timeout)

    async def close(self) -> None:
        with contextlib.suppress(OSError, redis.RedisError):
            async with asyncio.timeout(CLOSE_TIME):
                await self._connection.disconnect()

    def disown(self) -> None:
        # Closing the transport would take the socket out of the epoll set that the parent shares.
        writer = self._connection._writer
        sock = writer and writer.get_extra_info("socket")
        if sock and sock.fileno() >= 0:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), sock.fileno(), inheritable=False)
