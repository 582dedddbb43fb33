"""The private connections to one primary."""

import gc
import math
import weakref
from collections.abc import Callable

from redlock_py.runtime import Runtime, forks
from redlock_py.transport.connection import Connection
from redlock_py.transport.settings import Address

SHARED_CONNECTIONS = 7
RESERVED_CONNECTIONS = 2  # For background work, so that no crowd of callers can hold up a renewal.
RECLAIM_EVERY = 10.0


class Pool:
    """Keeps the books. Whoever takes a connection opens it, uses it alone, and gives it back."""

    def __init__(self, runtime: Runtime, address: Address) -> None:
        self.idle: list[Connection] = []  # All open, and the latest to be used last.
        self.idle_reserved: list[Connection] = []
        self.closed = False  # From then on, whoever gives one back calls `close` again.
        self._runtime = runtime
        self._address = address
        # Weak, so that a connection dropped by an interrupt at the wrong moment frees its place.
        self._all: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._reclaimed_at = -math.inf

    @property
    def size(self) -> int:
        """How many are open, or being opened."""
        return len(self._all)

    def all(self) -> list[Connection]:
        with self._runtime.mutex:
            return list(self._all)

    def take(self, background: bool = False) -> Connection | None:
        forks.notice()
        try:
            return ((background and self.idle_reserved) or self.idle).pop()
        except IndexError:
            return None

    def take_any(self, suits: Callable[[Connection], bool]) -> Connection | None:
        """An idle connection that suits. Those that turn out not to are put back."""
        passed = []
        try:
            while (connection := self.take(background=True)) and not suits(connection):
                passed.append(connection)
            return connection
        finally:
            for each in reversed(passed):
                self.give(each)

    def has_room(self, reserved: bool) -> bool:
        limit = RESERVED_CONNECTIONS if reserved else SHARED_CONNECTIONS
        return sum(each.reserved == reserved for each in self.all()) < limit

    def add(self, reserved: bool = False) -> Connection:
        """A new connection, which is not open yet."""
        connection = Connection(self._runtime, self._address)
        connection.reserved = reserved
        with self._runtime.mutex:
            self._all.add(connection)
        return connection

    def give(self, connection: Connection) -> None:
        if connection.wire is None:
            with self._runtime.mutex:
                self._all.discard(connection)
        else:
            (self.idle_reserved if connection.reserved else self.idle).append(connection)

    def share_reserved(self) -> None:
        """If callers have no connection, give them an idle one of those for background work."""
        shared = any(each.wire and not each.reserved for each in self.all())
        if not shared and (connection := self.take(background=True)):
            connection.reserved = False
            self.give(connection)

    def reclaim(self) -> bool:
        """Free the places of dropped connections that a traceback keeps. Says if there were any."""
        if self.has_room(False) or self._runtime.clock() < self._reclaimed_at + RECLAIM_EVERY:
            return False
        self._reclaimed_at = self._runtime.clock()
        gc.collect()
        return self.has_room(False)

    async def close(self) -> None:
        """Close the idle connections."""
        self.closed = True
        while connection := self.take(background=True):
            try:
                await connection.close()
            finally:
                self.give(connection)
