"""One private connection to a server."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import redis

from redlock_py.errors import ClientClosed, LockError
from redlock_py.runtime import REQUEST_TIMEOUT, Runtime, Wire, forks
from redlock_py.transport.backoff import backoff_of
from redlock_py.transport.faults import TimedOut, WrongCertificate, from_failure, from_reply
from redlock_py.transport.request import PROVIDER_TIME, pack
from redlock_py.transport.settings import Address
from redlock_py.transport.wires.interrupts import interrupt_behind

NO_ERRORS = frozenset((bytes, int, list, type(None)))  # The types of all other replies.

_wires: weakref.WeakValueDictionary[int, Connection] = weakref.WeakValueDictionary()
_inherited: list[Wire] = []  # Never collected: the child may have reused their descriptors.


def disown_all() -> None:
    """In a forked child: let go of every socket that belongs to the parent."""
    for connection in list(_wires.values()):
        if connection.wire is not None:
            connection.wire.disown()
            _inherited.append(connection.wire)
        connection.wire, connection.epoch, connection.posted = None, -1, None
    _wires.clear()


def _was_closed() -> NoReturn:
    raise ConnectionError("the connection was closed")


class Posted:
    """A request whose sender did not wait. The connection's next user reads the reply."""

    def __init__(self, wire: Wire, success: Sequence[bytes]) -> None:
        self.wire: Wire | None = wire  # Until the reply has been read, or never will be.
        self.reply: Any = None
        self.wanted = True  # Until its sender has no more use for the reply.
        self._success = list(success)

    def has_succeeded(self) -> bool:
        """Whether the hoped-for reply has arrived. Does not wait, and needs no running loop."""
        if (wire := self.wire) is not None and wire.peek().startswith(pack(*self._success)):
            self.reply = self._success
        return bool(self.reply == self._success)


class Connection:
    """Raises only `LockError`s. Any failure or interrupt closes it: a reply may be in flight."""

    def __init__(self, runtime: Runtime, address: Address) -> None:
        self._runtime = runtime
        self._address = address
        self.wire: Wire | None = None
        self.epoch = -1  # Which of its node's epochs this connection was checked in.
        self.answered_at = -math.inf
        self.posted: Posted | None = None
        self.backing_off = self.asking_provider = False
        self._backoff = backoff_of(runtime)
        self._dialled_at = -math.inf
        _wires[id(self)] = self

    async def connect(self, timeout: float, provider_time: float = PROVIDER_TIME) -> None:
        """Every connection is opened here, so this is where the client backs off."""
        await self.close()
        try:
            self.backing_off = True
            in_doubt = await self._backoff.take_turn(str(self._address), timeout)
        finally:
            self.backing_off = False
        self._dialled_at = self._runtime.clock()
        await self._connect_under_either_name(timeout, provider_time)
        if in_doubt:  # A proxy accepts connections for a dead server, as does one that is loading.
            await self.exchange(pack(b"PING"), 1, timeout)
            self._backoff.forget(str(self._address))

    async def _connect_under_either_name(self, timeout: float, provider_time: float) -> None:
        """A node of a TLS Cluster must have a certificate for its own address or the URL's host."""
        names = self._address.certificate_names
        try:
            await self._connect(timeout, provider_time, first := names[0])
        except WrongCertificate:
            if len(names) == 1 or self._address.place[0] in names:
                raise
            (other,) = {*names} - {first}
            await self._connect(timeout, provider_time, other)
            names[:] = other, first

    async def _connect(self, timeout: float, provider_time: float, name: str | None) -> None:
        await self.close()
        if self._runtime.inherited:  # Greenlets and tasks outlive a fork, with the parent's ids.
            raise ClientClosed("the call began in the process that this one was forked from")
        timeout = max(timeout, self._address.connect_timeout)
        try:
            self.wire = self._runtime.wire(self._address.connection(timeout, name))
            self.asking_provider = True
            await self.wire.fetch_credentials(provider_time)
            self.asking_provider = False
            await self.wire.connect(timeout)
        except BaseException as error:
            raise await self._failed(error) from None
        finally:
            self.asking_provider = False

    def is_quiet(self) -> bool:
        """Whether it is open, no reply is due, and the server has not hung up."""
        return self.wire is not None and self.posted is None and self.wire.is_quiet()

    def owes_a_reply(self) -> bool:
        """Whether closing it now, as a caller's cancel would, loses a reply that somebody needs."""
        return self.posted is not None and self.posted.wanted and not self.posted.has_succeeded()

    async def take_over(self, other: Connection) -> None:
        """Carry on with another's socket, in place of our own."""
        await self.close()
        self.wire, other.wire = other.wire, None
        self.posted, other.posted = other.posted, None
        self.epoch, self.answered_at = other.epoch, other.answered_at

    async def post(self, data: bytes, success: Sequence[bytes]) -> Posted:
        """Send one command, and do not wait. No other command's reply may equal `success`."""
        try:
            forks.notice()
            posted = self.posted = Posted(wire := self.wire or _was_closed(), success)
            await wire.exchange(data, 0, REQUEST_TIMEOUT)
        except BaseException as error:
            raise await self._failed(error) from None
        return posted

    async def exchange(self, data: bytes, count: int, timeout: float) -> list[Any]:
        try:
            forks.notice()
            wire = self.wire or _was_closed()
            if (posted := self.posted) is not None:
                (posted.reply,) = await wire.exchange(data, 1, timeout)
                self.posted, posted.wire, data = None, None, b""
            replies = await wire.exchange(data, count, timeout)
            if not NO_ERRORS.issuperset(map(type, replies)):
                replies = list(map(self._translate, replies))
        except BaseException as error:
            raise await self._failed(error) from None
        self.answered_at = self._runtime.clock()
        return replies

    def _translate(self, reply: Any) -> Any:
        if isinstance(reply, redis.ConnectionError):  # Such as LOADING.
            raise reply
        return from_reply(reply, self._address) if isinstance(reply, Exception) else reply

    async def command(self, *command: bytes, timeout: float = REQUEST_TIMEOUT) -> Any:
        """Send one command, and raise an error reply."""
        (reply,) = await self.exchange(pack(*command), 1, timeout)
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def close(self) -> None:
        forks.notice()
        wire, self.wire, self.epoch = self.wire, None, -1
        if (posted := self.posted) is not None:
            posted.has_succeeded()  # The last chance to see its reply.
            self.posted = posted.wire = None
        if wire is not None:
            await wire.close()

    async def _failed(self, error: BaseException) -> BaseException:
        """Close, and return what to raise. Raises an interrupt that redis-py wrapped."""
        blocking = self.wire is not None and self.wire.blocking
        if not isinstance(error, GeneratorExit):  # A coroutine being collected cannot await.
            await self.close()
        if not isinstance(error, Exception):
            return error  # An interrupt or a cancel, which belongs to the caller.
        # Any class: redis-py's handler for a failed send trips over an OSError with no arguments.
        interrupt = interrupt_behind(error, blocking)
        if isinstance(error, LockError):
            return error
        if interrupt is None and isinstance(error, OSError | redis.RedisError):
            failure = from_failure(error, self._address)
            if isinstance(failure, TimedOut):  # Silence spaces out the attempts by itself.
                self._backoff.forget(str(self._address))
            elif not isinstance(failure, WrongCertificate):  # The other name may do.
                answered = self.answered_at > self._dialled_at
                self._backoff.failed(str(self._address), self._dialled_at, failure, answered)
            return failure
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
