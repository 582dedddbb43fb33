"""The third `Runtime`, and asyncio clients that run on it."""

import asyncio
import contextvars
import functools
import random
from typing import Any, NamedTuple

import redis

from redlock_py import asyncio as face
from redlock_py.runtime.loop import LoopRuntime
from redlock_py.stores.limiter.store import LimiterStore
from redlock_py.transport.request import pack
from tests.simulation.network import Connection

CURRENT_CALL = contextvars.ContextVar("call", default=None)


class Sender(NamedTuple):
    """Who wants a step of a rate limiter to be applied, and since when."""

    errand: Any
    call: Any  # `None` for a forced release.
    process: Any
    since: float


class SimulatedRuntime(LoopRuntime):
    """Takes its clock from a simulated process, and its randomness from the seed."""

    def __init__(self, process):
        super().__init__(process, lambda unused: SimulatedWire(process, unused.host))
        self.clock = process.time
        self.random = random.Random(process.world.scheduler.random.getrandbits(64))


class Client(face.Client):
    """The public client, in whichever simulated process uses it."""

    def _runtime(self, loop):
        return SimulatedRuntime(loop)


class ObservedClient(Client):
    """Notes whose each claim and each step of a rate limiter is, as not every request says."""

    def __init__(self, url, owners, batches):
        super().__init__(url)
        self._owners = owners
        self._batches = batches
        self._senders = {}  # By errand.

    def _session(self, name=None):
        session = super()._session(name)
        if "new_claim" not in vars(session):
            session.new_claim = functools.partial(self._note_owner, session.new_claim)
            store = session.store_for(LimiterStore)
            store.add = functools.partial(self._note_sender, store.add)
            store._next_batch = functools.partial(self._note_batch, store, store._next_batch)
        return session

    def _note_owner(self, new_claim, *arguments):
        claim = new_claim(*arguments)
        self._owners[claim.entry.id] = claim.owner.who
        return claim

    def _note_sender(self, add, errand):
        process = asyncio.get_running_loop()
        sender = Sender(errand, CURRENT_CALL.get(), process, process.world.now)
        self._senders.setdefault(errand, sender)
        return add(errand)

    def _note_batch(self, store, next_batch, lane):
        next_batch(lane)
        senders = [self._senders[errand] for errand in lane.batch]
        self._batches[store.locks.sender.id, b"%d" % lane.number] = senders


class Redlock(face.Redlock):
    """The same for a quorum."""

    def _runtime(self, loop):
        return SimulatedRuntime(loop)


class SimulatedWire:
    """The client's end of a simulated connection. It opens no socket."""

    blocking = False
    can_peek = True

    def __init__(self, process, host):
        self._process = process
        self._host = host
        self._connection = None
        self._replies = []
        self._broken = False
        self._reader = None
        self._unanswered = []

    async def fetch_credentials(self, timeout):
        pass

    async def connect(self, timeout):
        self._connection = Connection(self._process, self._host, self._on_replies, self._on_reset)
        await self._read(1, timeout)

    async def exchange(self, data, count, timeout):
        if data:
            self._check()
            self._unanswered.append(self._connection.send(data))
        replies = await self._read(count, timeout)
        if count:
            self._unanswered.pop(0).answered = True
        return replies

    def is_quiet(self):
        return not (self._broken or self._replies or self._connection.unread)

    def peek(self):
        reply = next(iter(self._replies + self._connection.unread), None)
        return pack(*reply) if isinstance(reply, list) and reply[0] == b"extended" else b""

    async def send(self, data):
        self._check()
        self._connection.send(data)

    async def post(self, data):
        if not self._broken:
            self._connection.send(data)

    async def receive(self, timeout):
        try:
            (push,) = await self._read(1, timeout)
        except TimeoutError:
            return None
        if isinstance(push, Exception):
            raise push
        return push

    def abort(self):
        if self._connection is not None:
            self._connection.close()
        self._on_reset()

    async def close(self):
        self.abort()

    def disown(self):
        raise NotImplementedError("a simulated process does not fork")

    def _check(self):
        if self._broken:
            raise redis.ConnectionError("the connection was reset")

    async def _read(self, count, timeout):
        if len(self._replies) < count:
            self._check()
            reader = self._reader = self._process.create_future()
            timer = self._process.call_later(timeout, self._wake)
            try:
                await reader
            finally:
                timer.cancel()
            if len(self._replies) < count:
                self._check()
                raise TimeoutError
        replies, self._replies = self._replies[:count], self._replies[count:]
        return replies

    def _wake(self):
        if self._reader is not None and not self._reader.done():
            self._reader.set_result(None)

    def _on_replies(self):
        if self._connection.unread:
            self._replies += self._connection.unread
            self._connection.unread.clear()
            self._wake()

    def _on_reset(self):
        self._broken = True
        self._wake()
