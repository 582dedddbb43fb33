"""One private connection, and a small pool of them."""

from __future__ import annotations

import gc
import math
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

import redis

from redlock_py.errors import ClientClosed
from redlock_py.runtime import PATIENCE, Runtime, Signal, Wire, clock, forks
from redlock_py.runtime.interrupts import interrupt_behind
from redlock_py.runtime.thread_wire import ThreadWire
from redlock_py.transport.faults import Silence, from_failure, from_reply
from redlock_py.transport.request import pack
from redlock_py.transport.settings import Address

RECLAIM_EVERY = 10.0

_wires: weakref.WeakValueDictionary[int, Link] = weakref.WeakValueDictionary()
_inherited: list[Wire] = []  # Never collected: the child may have reused their descriptors.


def disown_all() -> None:
    """In a forked child: let go of every socket that belongs to the parent."""
    for link in list(_wires.values()):
        if link.wire is not None:
            link.wire.disown()
            _inherited.append(link.wire)
        link.wire, link.epoch = None, -1
    _wires.clear()


class Link:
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

    async def ask(self, *command: bytes, timeout: float = PATIENCE) -> Any:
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
        """Close the link, and return what to raise. Raises an interrupt that redis-py wrapped."""
        if not isinstance(error, GeneratorExit):  # A coroutine being collected cannot await.
            await self.close()
        if not isinstance(error, Exception):
            return error  # An interrupt or a cancel, which belongs to the caller.
        # Any class: redis-py's handler for a failed send trips over an OSError with no arguments.
        interrupt = interrupt_behind(error, blocking=self._runtime.wire is ThreadWire)
        if interrupt is None and isinstance(error, OSError | redis.RedisError):
            return from_failure(error, self._address)
        if interrupt is not None and interrupt is not error:
            raise interrupt from None
        return error


async def ask_once(runtime: Runtime, address: Address, *command: bytes, timeout: float) -> Any:
    """Send one command over a connection of its own."""
    link = Link(runtime, address)
    try:
        await link.connect(timeout)
        return await link.ask(*command, timeout=timeout)
    finally:
        await link.close()


@dataclass(eq=False)
class _Turn:
    signal: Signal
    link: Link | None = None


class Pool:
    """At most `size` links, handed out in arrival order."""

    def __init__(self, runtime: Runtime, address: Address, size: int) -> None:
        self._runtime = runtime
        self._address = address
        self._size = size
        self._mutex = runtime.mutex
        # Weak, so that a link dropped by an interrupt at the wrong moment frees its place.
        self._all: weakref.WeakSet[Link] = weakref.WeakSet()
        self._idle: list[Link] = []
        self._turns: deque[_Turn] = deque()
        self._progress = 0
        self._reclaimed_at = -math.inf

    def take(self) -> Link | None:
        forks.notice()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    async def wait(self, timeout: float) -> Link:
        """Waits as long as the server keeps answering others: a long line is not an outage."""
        turn = _Turn(self._runtime.signal())
        try:
            self._turns.append(turn)
            progress = deadline = -1.0
            while True:
                self._hand_over()
                if turn.link is not None:
                    return turn.link
                with (
                    self._mutex
                ):  # A link that waits for a replica is answered, but not given back.
                    latest = self._progress + sum(link.exchanges for link in self._all)
                if progress != latest:
                    progress, deadline = latest, clock() + timeout
                elif clock() >= deadline:
                    if self._reclaim():
                        continue
                    raise Silence(f"{self._address} did not answer in time")
                await turn.signal.wait(min(deadline - clock(), timeout / 4))
        except BaseException:
            with self._mutex:
                if turn.link is not None:
                    self.give(turn.link)
                elif turn in self._turns:
                    self._turns.remove(turn)
            raise

    def _reclaim(self) -> bool:
        """An interrupt's traceback can keep a dropped link in a cycle. Says if that was so."""
        if clock() < self._reclaimed_at + RECLAIM_EVERY:
            return False
        self._reclaimed_at = clock()
        gc.collect()
        return len(self._all) < self._size

    def give(self, link: Link) -> None:
        self._idle.append(link)
        if self._turns:
            self._progress += link.wire is not None
            self._hand_over()

    def _hand_over(self) -> None:
        with self._mutex:
            while self._turns:
                link = self.take()
                if link is None:
                    if len(self._all) >= self._size:
                        return
                    link = Link(self._runtime, self._address)
                    self._all.add(link)
                turn = self._turns.popleft()
                turn.link = link
                turn.signal.set()

    async def close(self) -> None:
        """Close the idle links."""
        links = list(iter(self.take, None))
        try:
            for link in links:
                await link.close()
        finally:
            for link in links:
                self.give(link)
