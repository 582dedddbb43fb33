"""The pub/sub connection that a client keeps to a primary while it has waiters or long holds."""

import logging
from functools import partial
from typing import Any, NamedTuple, Protocol

import redis

from redlock_py.errors import Outage, Stalled
from redlock_py.runtime import REQUEST_TIMEOUT, Runtime, Wire
from redlock_py.transport.backoff import backoff_of
from redlock_py.transport.connection import Connection
from redlock_py.transport.request import pack
from redlock_py.transport.settings import Address

LINGER = 10.0  # A channel that nobody has asked about for this long is dropped.
LONGEST_PAUSE = 0.5  # Between two connections that have failed.
PING_EVERY = 2.5  # A connection that is silent for two of these is replaced.


class Channel(NamedTuple):
    """A plain or sharded pub/sub channel."""

    name: bytes
    sharded: bool = False

    def command(self, verb: bytes) -> bytes:
        return pack(b"S" + verb if self.sharded else verb, self.name)


class Listener(Protocol):
    """Who is told what arrives."""

    def on_message(self, channel: bytes, message: bytes) -> None: ...

    def on_subscription(self, channel: bytes, in_place: bool) -> None: ...


class Subscriber:
    """Never raises: waiters that are not subscribed are served by their heartbeats, a little later.

    The connection belongs to the reader, `_run`. Others may only `post` to it or `abort` it.
    """

    def __init__(self, runtime: Runtime, address: Address, listener: Listener) -> None:
        self._runtime = runtime
        self._address = address
        self._listener = listener
        self._connection = Connection(runtime, address)
        self._mutex = runtime.mutex
        self._pause = runtime.signal()
        self._wanted: dict[Channel, float] = {}
        self._requested: set[Channel] = set()
        self._subscribed: set[Channel] = set()
        self._wire: Wire | None = None  # Set while connected.
        self._running = self._closed = self._warned = False
        self._starts = 0
        runtime.on_drain(self._disconnect)

    def is_subscribed(self, channel: Channel) -> bool:
        """Whether the subscription is in place. Asking keeps it there."""
        if channel not in self._subscribed:
            return False
        self._wanted[channel] = self._runtime.clock()
        return True

    async def listen(self, channel: Channel) -> None:
        """Have the channel subscribed. The listener is told when it is."""
        with self._mutex:
            self._wanted[channel] = self._runtime.clock()
            if not self._running and not self._closed:
                self._starts += 1
                run = partial(self._run, self._starts)
                self._running = self._runtime.spawn("redlock-subscriber", run)
            wire = self._wire
            if wire is None or channel in self._requested:
                return
            self._requested.add(channel)
        await wire.post(channel.command(b"SUBSCRIBE"))

    async def close(self) -> None:
        self._closed = True
        self._disconnect()

    def _disconnect(self) -> None:
        """Have the reader end, unless somebody listens again first."""
        with self._mutex:
            self._wanted.clear()
            wire = self._wire
            if self._running:
                self._pause.set()
                backoff_of(self._runtime).forget(str(self._address))
        if wire is not None:
            wire.abort()

    async def _run(self, start: int) -> None:
        with self._mutex:  # An interrupt may have kept `listen` from recording this start.
            if start != self._starts:
                return
            self._running = True
        pause = 0.0
        try:
            while self._needed():
                began, refused = self._runtime.clock(), False
                try:
                    await self._read()
                except Exception as error:  # redis-py raises all sorts when closed under a read.
                    self._runtime.log(
                        logging.DEBUG, "the subscriber at %s failed: %r", self._address, error
                    )
                    refused = type(error) in (Outage, Stalled)  # Then `connect` backs off.
                finally:
                    if self._wire is not None:
                        self._wire.abort()  # Also unsubscribes a forked child's copy.
                    self._mark_disconnected()
                    await self._connection.close()
                lasted = self._runtime.clock() - began > 1
                pause = 0.0 if lasted or refused else min(pause * 2 + 0.005, LONGEST_PAUSE)
                if pause and self._wanted and not self._closed:
                    await self._pause.wait(pause)
        except BaseException:
            self._running = False
            raise

    def _needed(self) -> bool:
        with self._mutex:
            self._forget_unwanted()
            self._running = bool(self._wanted) and not (self._closed or self._runtime.inherited)
            return self._running

    def _forget_unwanted(self) -> None:
        for channel, asked_at in list(self._wanted.items()):
            if asked_at < self._runtime.clock() - LINGER:
                self._subscribed.discard(channel)
                del self._wanted[channel]

    def _mark_disconnected(self) -> None:
        with self._mutex:
            subscribed, self._subscribed = self._subscribed, set()
            self._requested, self._wire = set(), None
        for channel in sorted(subscribed):
            self._listener.on_subscription(channel.name, False)

    async def _read(self) -> None:
        await self._connection.connect(self._address.allowing(REQUEST_TIMEOUT))
        wire = self._wire = self._connection.wire
        answered = True
        while wire is not None and answered and not self._closed:
            with self._mutex:
                before = set(self._subscribed)
                self._forget_unwanted()
                self._requested = set(self._wanted)
                dropped, added = sorted(before - self._requested), sorted(self._requested - before)
                if not self._requested:
                    return
            commands = [each.command(b"UNSUBSCRIBE") for each in dropped]
            commands += [each.command(b"SUBSCRIBE") for each in added]
            await wire.send(b"".join(commands) or pack(b"PING"))
            answered = False
            deadline = self._runtime.clock() + PING_EVERY
            while (left := deadline - self._runtime.clock()) > 0 and not self._closed:
                try:
                    if (push := await wire.receive(left)) is not None:
                        answered = True
                        self._handle(push)
                except redis.ResponseError as error:
                    answered = True
                    self._refused(error)

    def _handle(self, push: Any) -> None:
        if not isinstance(push, list) or push[0] == b"pong":
            return
        kind, name, payload = push
        if kind.endswith(b"message"):
            self._listener.on_message(name, payload)
            return
        channel = Channel(name, kind in (b"ssubscribe", b"sunsubscribe"))
        with self._mutex:
            if kind.endswith(b"unsubscribe"):  # Also sent unasked, when a slot moves away.
                self._subscribed.discard(channel)
                self._requested.discard(channel)
            else:
                self._subscribed.add(channel)
                self._wanted.setdefault(channel, self._runtime.clock())
        self._listener.on_subscription(name, not kind.endswith(b"unsubscribe"))

    def _refused(self, error: Exception) -> None:
        if isinstance(error, redis.exceptions.NoPermissionError) and not self._warned:
            self._warned = True
            self._runtime.log(
                logging.WARNING,
                "%s denies a subscription, so waiters are served up to a second late, and holders "
                "hear of a forced release only when they renew; "
                "give the ACL user the prefix's channels: %s",
                self._address,
                error,
            )
