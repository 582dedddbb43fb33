"""A small pool of private connections."""

import gc
import math
import weakref
from collections import deque
from dataclasses import dataclass

from redlock_py.runtime import Runtime, Signal, forks
from redlock_py.transport.connection import Connection
from redlock_py.transport.faults import TimedOut
from redlock_py.transport.settings import Address

RECLAIM_EVERY = 10.0


@dataclass(eq=False)
class _Borrower:
    """A caller that waits for a connection."""

    signal: Signal
    connection: Connection | None = None


class Pool:
    """At most `size` connections, handed out in arrival order."""

    def __init__(self, runtime: Runtime, address: Address, size: int) -> None:
        self._runtime = runtime
        self._address = address
        self._size = size
        self._mutex = runtime.mutex
        # Weak, so that a connection dropped by an interrupt at the wrong moment frees its place.
        self._all: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._idle: list[Connection] = []
        self._borrowers: deque[_Borrower] = deque()
        self._progress = 0
        self._reclaimed_at = -math.inf

    def take(self) -> Connection | None:
        forks.notice()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    async def wait(self, timeout: float) -> Connection:
        """Waits as long as the server keeps answering others: a long line is not an outage."""
        borrower = _Borrower(self._runtime.signal())
        try:
            self._borrowers.append(borrower)
            progress = deadline = -1.0
            while True:
                self._lend()
                if borrower.connection is not None:
                    return borrower.connection
                # One that waits for a replica gets answers for long before it is given back.
                with self._mutex:
                    latest = self._progress + sum(connection.exchanges for connection in self._all)
                if progress != latest:
                    progress, deadline = latest, self._runtime.clock() + timeout
                elif self._runtime.clock() >= deadline:
                    if self._reclaim():
                        continue
                    raise TimedOut(f"{self._address} did not answer in time")
                await borrower.signal.wait(min(deadline - self._runtime.clock(), timeout / 4))
        except BaseException:
            with self._mutex:
                if borrower.connection is not None:
                    self.give(borrower.connection)
                elif borrower in self._borrowers:
                    self._borrowers.remove(borrower)
            raise

    def _reclaim(self) -> bool:
        """Free the places of dropped connections that a traceback keeps. Says if there were any."""
        if self._runtime.clock() < self._reclaimed_at + RECLAIM_EVERY:
            return False
        self._reclaimed_at = self._runtime.clock()
        gc.collect()
        return len(self._all) < self._size

    def give(self, connection: Connection) -> None:
        self._idle.append(connection)
        if self._borrowers:
            self._progress += connection.wire is not None
            self._lend()

    def _lend(self) -> None:
        with self._mutex:
            while self._borrowers:
                connection = self.take()
                if connection is None:
                    if len(self._all) >= self._size:
                        return
                    connection = Connection(self._runtime, self._address)
                    self._all.add(connection)
                borrower = self._borrowers.popleft()
                borrower.connection = connection
                borrower.signal.set()

    async def close(self) -> None:
        """Close the idle connections."""
        connections = list(iter(self.take, None))
        try:
            for connection in connections:
                await connection.close()
        finally:
            for connection in connections:
                self.give(connection)
