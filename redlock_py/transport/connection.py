"""One private connection to a server."""

from __future__ import annotations

import weakref
from typing import Any

import redis

from redlock_py.errors import ClientClosed
from redlock_py.runtime import REQUEST_TIMEOUT, Runtime, Wire, forks
from redlock_py.transport.faults import from_failure, from_reply
from redlock_py.transport.request import pack
from redlock_py.transport.settings import Address
from redlock_py.transport.wires.interrupts import interrupt_behind

_wires: weakref.WeakValueDictionary[int, Connection] = weakref.WeakValueDictionary()
_inherited: list[Wire] = []  # Never collected: the child may have reused their descriptors.


def disown_all() -> None:
    """In a forked child: let go of every socket that belongs to the parent."""
    for connection in list(_wires.values()):
        if connection.wire is not None:
            connection.wire.disown()
            _inherited.append(connection.wire)
        connection.wire, connection.epoch = None, -1
    _wires.clear()


class Connection:
    """Raises only `LockError`s. Any failure or interrupt closes it: a reply may be in flight."""

    def __init__(self, runtime: Runtime, address: Address) -> None:
        self._runtime = runtime
        self._address = address
        self.wire: Wire | None = None
        self.epoch = -1  # Which of its node's epochs this connection was checked in.
        self.exchanges = 0  # That were answered.
        _wires[id(self)] = self

    async def connect(self, timeout: float) -> None:
        await self.close()
        if self._runtime.inherited:  # Greenlets and tasks outlive a fork, with the parent's ids.
            raise ClientClosed("the call began in the process that this one was forked from")
        try:
            self.wire = self._runtime.wire(self._address.connection(timeout))
            await self.wire.connect(timeout)
        except BaseException as error:
            raise await self.failed(error) from None

    async def exchange(self, data: bytes, count: int, timeout: float) -> list[Any]:
        try:
            replies = await self._open().exchange(data, count, timeout)
        except BaseException as error:
            raise await self.failed(error) from None
        self.exchanges += 1
        for index, reply in enumerate(replies):
            if isinstance(reply, Exception):
                replies[index] = from_reply(reply, self._address)
        return replies

    async def command(self, *command: bytes, timeout: float = REQUEST_TIMEOUT) -> Any:
        """Send one command, and raise an error reply."""
        (reply,) = await self.exchange(pack(*command), 1, timeout)
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def close(self) -> None:
        forks.notice()
        wire, self.wire, self.epoch = self.wire, None, -1
        if wire is not None:
            await wire.close()

    def _open(self) -> Wire:
        forks.notice()
        if self.wire is None:
            raise ConnectionError("the connection was closed")
        return self.wire

    async def failed(self, error: BaseException) -> BaseException:
        """Close, and return what to raise. Raises an interrupt that redis-py wrapped."""
        blocking = self.wire is not None and self.wire.blocking
        if not isinstance(error, GeneratorExit):  # A coroutine being collected cannot await.
            await self.close()
        if not isinstance(error, Exception):
            return error  # An interrupt or a cancel, which belongs to the caller.
        # Any class: redis-py's handler for a failed send trips over an OSError with no arguments.
        interrupt = interrupt_behind(error, blocking)
        if interrupt is None and isinstance(error, OSError | redis.RedisError):
            return from_failure(error, self._address)
        if interrupt is not None and interrupt is not error:
            raise interrupt from None
        return error


class OneOff(Connection):
    """A connection for the length of an `async with`."""

    def __init__(self, runtime: Runtime, address: Address, timeout: float) -> None:
        super().__init__(runtime, address)
        self._timeout = timeout

    async def __aenter__(self) -> Connection:
        await self.connect(self._timeout)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
