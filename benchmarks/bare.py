"""The least that a Python client of our own Lua can do, as the limit to compare with.

It has no owners, leases, timeouts, cancels or error handling. It keeps three connections, and ends
each write with one WAIT if the server has a replica. Only one caller in each process may contend.
"""

import asyncio
import collections
import itertools
import os
import socket
import threading
from typing import Any
from urllib.parse import urlsplit

import hiredis
import redis

from redlock_py.stores.native.store import NativeStore
from redlock_py.transport.request import pack

CONNECTIONS = 3
TTL = b"30000000"
TERMS = b"l 1 1 1 host owner"


class Wire:
    """A blocking connection."""

    def __init__(self, address: tuple[str, int]) -> None:
        self.socket = socket.create_connection(address)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.unread = 0  # Replies that nobody waits for.
        self._parser = hiredis.Reader()

    def read(self) -> Any:
        while (reply := self._parser.gets()) is False:
            self._parser.feed(self.socket.recv(1 << 16))
        return reply


class Base:
    """Packs the requests."""

    def __init__(self, url: str) -> None:
        with redis.Redis.from_url(url) as server:
            for script in (NativeStore.ACQUIRE, NativeStore.RELEASE, NativeStore.EXTEND):
                server.script_load(script.body)
            replicas = server.info("replication")["connected_slaves"]
        self.address = (urlsplit(url).hostname, urlsplit(url).port)
        self.wait = [pack(b"WAIT", b"%d" % replicas, b"1000")] if replicas else []
        self.id = os.urandom(8).hex().encode()
        self.channel = b"redlock:inbox:" + self.id
        self.numbers = itertools.count(1)
        self._heartbeat = b"py" + self.channel

    def acquire(self, key: bytes, claim: bytes, seq: bytes = b"1", ticket: bytes = b"0") -> bytes:
        words = (claim, TERMS, TTL, seq, ticket, b"-", self._heartbeat, b"1", b"")
        return pack(b"EVALSHA", NativeStore.ACQUIRE.sha, b"1", key, *words)

    def release(self, key: bytes, claim: bytes, token: int) -> bytes:
        words = (claim, b"%d" % token, b"=%b.1" % self.id, b"0", b"0", b"")
        return pack(b"EVALSHA", NativeStore.RELEASE.sha, b"1", key, *words)


class Threads(Base):
    """Whoever has a connection takes the waiting calls along, and then passes it on."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.idle = [Wire(self.address) for _ in range(CONNECTIONS)]
        self.inbox = Wire(self.address)
        self.inbox.socket.sendall(pack(b"SUBSCRIBE", self.channel))
        self.inbox.read()
        self._mutex = threading.Lock()
        self._waiting: collections.deque[list[Any]] = collections.deque()

    def call(self, request: bytes) -> Any:
        with self._mutex:
            if not (wire := self.idle.pop() if self.idle else None):
                (gate := threading.Lock()).acquire()
                self._waiting.append(call := [request, gate, None])
        if wire is None:
            gate.acquire()
            if not isinstance(wire := call[2], Wire):
                return call[2]
        with self._mutex:
            others, self._waiting = self._waiting, collections.deque()
        wire.socket.sendall(b"".join([request, *(each[0] for each in others), *self.wait]))
        for _ in range(wire.unread):
            wire.read()
        reply, wire.unread = wire.read(), 0
        for each in others:
            each[2] = wire.read()
        if self.wait:
            wire.read()
        with self._mutex:
            if self._waiting:
                others.appendleft(heir := self._waiting.popleft())
                heir[2] = wire
            else:
                self.idle.append(wire)
        for each in others:
            each[1].release()
        return reply

    def lock(self, name: str) -> "ThreadLock":
        return ThreadLock(self, b"redlock:{%b}" % name.encode())


class ThreadLock:
    def __init__(self, client: Threads, key: bytes) -> None:
        self._client, self._key = client, key
        self._claim = b"%b:%d" % (client.id, next(client.numbers))

    def __enter__(self) -> None:
        client, seq = self._client, 1
        reply = client.call(client.acquire(self._key, self._claim))
        while reply[0] != b"granted":
            if self._sleep(reply[2] / 1e6, seq):
                return
            seq += 1
            ticket = b"%d" % reply[1]
            reply = client.call(client.acquire(self._key, self._claim, b"%d" % seq, ticket))
        self._token = reply[1]

    def _sleep(self, seconds: float, seq: int) -> bool:
        """Until it is time to ask again. True if it has been given a provisional hold instead."""
        inbox = self._client.inbox
        while True:
            inbox.socket.settimeout(min(max(seconds, 1e-6), 1))
            try:
                claim, *numbers = inbox.read()[2].split()
            except TimeoutError:
                return False
            if claim == self._claim and len(numbers) == 1:
                seconds = int(numbers[0]) / 1e6
            elif claim == self._claim:
                break
        if not numbers or int(numbers[1]) != seq:
            return False
        self._token, wire = int(numbers[0]), self._client.idle[-1]
        wire.socket.sendall(NativeStore.EXTEND.pack([self._key], (claim, numbers[0], TTL)))
        wire.unread += 1
        return True

    def __exit__(self, *exc_info: object) -> None:
        self._client.call(self._client.release(self._key, self._claim, self._token))


class Pipe(asyncio.Protocol):
    """An asyncio connection, which matches replies in order."""

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self.awaited: collections.deque[asyncio.Future[Any] | None] = collections.deque()
        self._parser = hiredis.Reader()

    def data_received(self, data: bytes) -> None:
        self._parser.feed(data)
        while (reply := self._parser.gets()) is not False:
            if (future := self.awaited.popleft()) is not None:
                future.set_result(reply)


class Tasks(Base):
    """Writes once in each pass of the loop."""

    async def connect(self) -> None:
        self._loop = asyncio.get_running_loop()
        made = [await self._loop.create_connection(Pipe, *self.address) for _ in range(CONNECTIONS)]
        self._pipes = itertools.cycle(pipe for _, pipe in made)
        self._requests: list[bytes] = []
        self._futures: list[asyncio.Future[Any]] = []

    def call(self, request: bytes) -> asyncio.Future[Any]:
        if not self._requests:
            self._loop.call_soon(self._write)
        self._requests.append(request)
        self._futures.append(future := self._loop.create_future())
        return future

    def _write(self) -> None:
        pipe, awaited = next(self._pipes), self._futures
        pipe.transport.write(b"".join(self._requests + self.wait))
        self._requests, self._futures = [], []
        if not self.wait:
            pipe.awaited += awaited
            return
        replies = [self._loop.create_future() for _ in range(len(awaited) + 1)]
        pipe.awaited += replies

        def confirmed(_: object) -> None:
            for future, reply in zip(awaited, replies, strict=False):
                future.set_result(reply.result())

        replies[-1].add_done_callback(confirmed)

    def lock(self, name: str) -> "TaskLock":
        return TaskLock(self, b"redlock:{%b}" % name.encode())


class TaskLock:
    def __init__(self, client: Tasks, key: bytes) -> None:
        self._client, self._key = client, key
        self._claim = b"%b:%d" % (client.id, next(client.numbers))

    async def __aenter__(self) -> None:
        _, self._token = await self._client.call(self._client.acquire(self._key, self._claim))

    async def __aexit__(self, *exc_info: object) -> None:
        await self._client.call(self._client.release(self._key, self._claim, self._token))
