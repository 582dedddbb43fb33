"""Shares a few private connections to one primary among any number of callers.

A caller that finds an idle one sends its own requests. The others wait, and a sender takes them
together on the next that comes free. That is a thread or task of the library: if a caller did it,
its cancel would close the connection under the requests of all the others.
"""

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from redlock_py.errors import LockError, Outage
from redlock_py.runtime import REQUEST_TIMEOUT, Coro, Runtime, Signal
from redlock_py.transport.connection import Connection
from redlock_py.transport.faults import TimedOut
from redlock_py.transport.request import Request, provider_time
from redlock_py.transport.settings import Address

FOR_CALLERS = 7
FOR_BACKGROUND = 2  # More of them, so that no crowd of callers can hold up a renewal.
BATCH_BYTES = 100_000  # About 400 acquires, which the server runs in some milliseconds.
SMALL_BATCH = 8  # So many calls are never split.
TICK = 0.025  # How often the waiting calls are looked at.
GROWTH_PAUSE = 0.25  # After a failure to open one more connection.
CLOSE_TIME = 0.25

Send = Callable[[Connection, Sequence[Request], float], Coro[list[Any]]]
Connect = Callable[[Connection, float], Coro[None]]


class _Call:
    """The requests of one caller that waits. Only calls with the same timeout travel together."""

    outcome: list[Any] | Exception | None = None  # A reply for each request, or what to raise.
    silence = 0.0  # For how long it has waited with no reply to anybody.
    patient_until = 0.0  # With a credential provider.

    def __init__(self, requests: Sequence[Request], timeout: float, signal: Signal) -> None:
        self.requests = requests
        self.timeout = math.ceil(timeout) if timeout > REQUEST_TIMEOUT else timeout
        self.signal = signal

    def fail(self, error: Exception) -> None:
        self.outcome = [error] * len(self.requests) if isinstance(error, LockError) else error
        self.signal.set()


_data, _requests = operator.attrgetter("data"), operator.attrgetter("requests")


def _requests_of(calls: Sequence[_Call]) -> list[Request]:
    return list(itertools.chain.from_iterable(map(_requests, calls)))


class Pool:
    """`send` has the use of a connection until it returns, and opens it if it is closed."""

    def __init__(self, runtime: Runtime, address: Address, send: Send, connect: Connect) -> None:
        self.closed = False  # From then on, a call gets a connection just for itself.
        self._runtime = runtime
        self._address = address
        self._send = send
        self._connect = connect
        self._idle: list[Connection] = []  # All open, and the latest to be used last.
        self._reserve = 0  # Callers leave so many idle, as they were opened for background work.
        self._pops = iter(self._idle.pop, None)
        # Weak, so that one which an interrupt has made its taker drop frees its place.
        self._all: set[weakref.ref[Connection]] = set()
        self._calls: dict[_Call, None] = {}  # In order of arrival.
        self._background_calls: dict[_Call, None] = {}  # These go first.
        self._senders = [
            runtime.ticker("redlock-sender", partial(self._serve, number))
            for number in range(FOR_CALLERS + FOR_BACKGROUND)
        ]
        self._sending: dict[int, int] = {}  # How many calls each sender that is at work has.
        self._crowded = False  # A call that took a connection for itself would waste it.
        self._opening: set[bool] = set()  # One at a time for callers, and one for the background.
        self._grow_at = 0.0
        self._looked_at = 0.0
        self._timeouts = runtime.alarm(self._time_out)

    async def call(self, requests: Sequence[Request], timeout: float) -> list[Any]:
        """Each request's reply, or the error that befell it."""
        background = requests[-1].policy.background  # The first may be an ASKING.
        connection = None
        try:
            if background or not (self._calls or self._crowded):
                connection = self.take(background)
            if connection and connection.posted and not background and connection.owes_a_reply():
                for_a_sender, connection = connection, None  # No caller can cancel that.
                self._idle.append(for_a_sender)
            if connection is None:
                may_wait = self._all and not self.closed
                if may_wait and (replies := await self._wait(requests, timeout, background)):
                    return replies
                self._count(connection := Connection(self._runtime, self._address))
            return await self._send(connection, requests, timeout)
        finally:  # As `give`, but with no call before the first step, where an interrupt can land.
            if connection is not None:
                if connection.wire is None:
                    self._all.discard(weakref.ref(connection))
                else:
                    self._idle.append(connection)
                if self._calls or self._background_calls or self.closed:
                    await self._carry_on()

    def take(self, background: bool = False) -> Connection | None:
        """An idle connection, which its taker uses alone and then gives back."""
        if background or len(self._idle) > self._reserve:
            try:
                # An interrupt can land just after a call of `pop`, and its result would be lost.
                for connection in self._pops:
                    return connection
            except IndexError:
                pass
        return None

    def take_any(self, suits: Callable[[Connection], bool]) -> Connection | None:
        """An idle connection that suits. Those that turn out not to are put back."""
        passed = []
        try:
            while (connection := self.take(background=True)) and not suits(connection):
                passed.append(connection)
            return connection
        finally:
            self._idle += reversed(passed)

    async def give(self, connection: Connection) -> None:
        if connection.wire is None:
            self._all.discard(weakref.ref(connection))
        else:
            self._idle.append(connection)
        await self._carry_on()

    def all(self) -> list[Connection]:
        """Those that are open, or being opened."""
        return [connection for each in self._all.copy() if (connection := each())]

    async def close(self) -> None:
        """Give the calls a moment to be sent, fail those that are left, and disconnect."""
        deadline = self._runtime.clock() + CLOSE_TIME
        while (self._calls or any(self._sending.copy().values())) and (
            self._runtime.clock() < deadline
        ):
            await self._runtime.signal().wait(0.005)
        self.closed = True
        self._fail(Outage("the client is closed"))
        await self._carry_on()

    def _count(self, connection: Connection) -> None:
        self._all.add(weakref.ref(connection, self._all.discard))

    async def _carry_on(self) -> None:
        """After a connection has been given back."""
        self._wake_sender()
        while self.closed and (connection := self.take(background=True)):
            self._all.discard(weakref.ref(connection))
            await connection.close()

    # The calls that wait, and their senders.

    async def _wait(
        self, requests: Sequence[Request], timeout: float, background: bool
    ) -> list[Any] | None:
        """`None` if nothing was sent, as no thread can start."""
        call = _Call(requests, timeout, self._runtime.signal())
        queue = self._background_calls if background else self._calls
        try:
            with self._runtime.mutex:
                queue[call] = None
                if len(queue) == 1 and not self._wake_sender():
                    del queue[call]
                    return None
            while call.outcome is None:
                await call.signal.wait(math.inf)
        except BaseException:
            with self._runtime.mutex:
                queue.pop(call, None)
            self._wake_sender()  # In case it was this call's turn to do that.
            raise
        if type(call.outcome) is list:
            return call.outcome
        raise call.outcome  # type: ignore[misc]

    def _wake_sender(self) -> bool:
        """If calls wait, and a connection is to be had for them. False if no thread can start."""
        if not (self._calls or self._background_calls):
            return True
        if self._runtime.stopped:
            self._fail(Outage("the client is closed"))
            return True
        if not self._timeouts.wake_by(self._runtime.clock() + TICK):
            return False
        background = bool(self._background_calls)
        if len(self._idle) > (0 if background else self._reserve) or self._may_open(background):
            for number, sender in enumerate(self._senders):
                if number not in self._sending:
                    return sender.wake_by(0)
        return True

    def _may_open(self, background: bool) -> bool:
        room = FOR_CALLERS + (FOR_BACKGROUND if background else self._reserve) - len(self._all)
        paused = self._all and self._runtime.clock() < self._grow_at
        return room > 0 and background not in self._opening and not paused

    async def _serve(self, number: int) -> None:
        """Send batches on one connection until no call waits."""
        with self._runtime.mutex:
            if (first := next(iter(self._background_calls or self._calls), None)) is None:
                return
            if (connection := self.take(background := bool(self._background_calls))) is None:
                if not self._may_open(background):
                    return
                if background and self._all:
                    self._reserve = min(self._reserve + 1, FOR_BACKGROUND)
                self._opening.add(background)
                self._count(connection := Connection(self._runtime, self._address))
            self._sending[number] = 0
        try:
            if connection.wire is None:
                await self._open(connection, first.timeout, background)
            while connection.wire is not None and (batch := self._next_batch(number)):
                await self._send_batch(connection, batch)
        finally:
            with self._runtime.mutex:
                del self._sending[number]
                self._crowded = self._crowded and bool(self._sending)
            await self.give(connection)

    async def _open(self, connection: Connection, timeout: float, background: bool) -> None:
        """The calls stay in their queue meanwhile, as another connection may come free first."""
        try:
            await self._connect(connection, timeout)
        except Exception as error:
            self._grow_at = self._runtime.clock() + GROWTH_PAUSE
            # The calls make do with those that are open, and callers get at least one of them.
            if not (working := sum(each.wire is not None for each in self.all())):
                self._fail(error)
            self._reserve = min(self._reserve, max(working - 1, 0))
        finally:
            self._opening.discard(background)

    def _next_batch(self, number: int) -> list[_Call]:
        """The first call, and as many like it as are this connection's share.

        With one large batch, the client, the network and the server would take turns to work.
        """
        with self._runtime.mutex:
            self._sending[number] = 0
            queue = self._background_calls
            if not queue and len(self._idle) >= self._reserve:
                queue = self._calls
            share = (len(queue) + sum(self._sending.values())) / max(len(self._all) - 1, 1)
            batch = list(itertools.islice(queue, max(int(share), SMALL_BATCH)))
            batch = [call for call in batch if call.timeout == batch[0].timeout]
            while len(batch) > 1 and sum(map(len, map(_data, _requests_of(batch)))) > BATCH_BYTES:
                del batch[len(batch) // 2 :]
            for call in batch:
                del queue[call]
            self._sending[number] = len(batch)
            self._crowded = max(self._sending.values()) > 1
            return batch

    async def _send_batch(self, connection: Connection, batch: list[_Call]) -> None:
        requests = _requests_of(batch)
        began = self._runtime.clock()
        try:
            self._wake_sender()  # For those that are left.
            replies = await self._send(connection, requests, batch[0].timeout)
        except BaseException as error:  # Not the network's: a credential provider's, or a cancel.
            for request in requests:  # Whatever replies they had are lost.
                request.unanswered += request.sent
            for call in batch:
                call.fail(error if isinstance(error, Exception) else Outage("it was interrupted"))
            if not isinstance(error, Exception):
                raise
            return
        start = 0
        for call in batch:
            call.outcome = replies[start : (start := start + len(call.requests))]
            call.signal.set()
        # These callers often have another request at once. Those who miss this connection would
        # wait for another, for up to a round trip.
        waiting, pause = -1, min((self._runtime.clock() - began) / 50, 0.001)
        while len(batch) > 1 and waiting < len(self._calls) < len(batch):
            waiting = len(self._calls)
            await self._runtime.let_others_run(pause)

    async def _time_out(self) -> None:
        """Calls wait as long as the server keeps answering others: a long queue is no outage."""
        now, connections = self._runtime.clock(), self.all()
        answered = any(each.answered_at >= self._looked_at for each in connections)
        asking_provider = any(each.asking_provider for each in connections)
        backing_off = any(each.backing_off for each in connections)  # That is not its silence.
        # A loop that was blocked has read no replies, so a late look counts for little.
        silence, self._looked_at = min(now - self._looked_at, 2 * TICK), now
        with self._runtime.mutex:
            for call in (*self._background_calls, *self._calls):
                if is_new := not call.patient_until:
                    call.patient_until = now + provider_time(call.requests, 0, now)
                if answered or is_new or (asking_provider and now < call.patient_until):
                    call.silence = 0.0
                elif not backing_off:
                    call.silence += silence
        error = TimedOut(f"{self._address} did not answer in time")
        self._fail(error, lambda call: call.silence >= call.timeout)
        self._wake_sender()

    def _fail(self, error: Exception, which: Callable[[_Call], bool] = bool) -> None:
        """Those that no sender has taken."""
        with self._runtime.mutex:
            for queue in (self._background_calls, self._calls):
                for call in list(filter(which, queue)):
                    del queue[call]
                    call.fail(error)
