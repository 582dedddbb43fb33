"""Calls that find no idle connection wait here, and go out together on the next that comes free.

They are sent by the library's own threads or tasks. If a caller sent them, its cancel would close
the connection under the requests of all the others.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from redlock_py.errors import LockError, Outage
from redlock_py.runtime import REQUEST_TIMEOUT, Coro, Runtime, Signal
from redlock_py.transport.connection import Connection
from redlock_py.transport.faults import TimedOut
from redlock_py.transport.pool import RESERVED_CONNECTIONS, SHARED_CONNECTIONS, Pool
from redlock_py.transport.request import Request, provider_time
from redlock_py.transport.settings import Address

BATCH_BYTES = 100_000  # About 400 acquires, which the server runs in some milliseconds.
SMALL_BATCH = 8  # So many calls are never split.
LONGEST_LINGER = 0.001
TICK = 0.025  # How often timeouts are looked at.
SPELLS = 4  # So many spells of a blocked loop can use up a timeout.
GROWTH_PAUSE = 0.25  # After a failure to open one more connection.
CLOSE_TIME = 0.25

Send = Callable[[Connection, Sequence[Request], float, bool], Coro[list[Any]]]
Connect = Callable[[Connection, float], Coro[None]]


class _Call:
    """The requests of one caller. Only calls with the same timeout travel together."""

    outcome: list[Any] | Exception | None = None  # A reply for each request, or what to raise.
    silence = 0.0  # For how long it has waited with no reply to anybody.
    looked_at = 0.0  # When that was last brought up to date.
    patient_until = 0.0  # With a credential provider.

    def __init__(self, requests: Sequence[Request], timeout: float, signal: Signal) -> None:
        self.requests = requests
        self.timeout = math.ceil(timeout) if timeout > REQUEST_TIMEOUT else timeout
        self.signal = signal

    def fail(self, error: Exception) -> None:
        self.outcome = [error] * len(self.requests) if isinstance(error, LockError) else error
        self.signal.set()


class SendQueue:
    """Also opens more connections while calls wait, so no call waits for one to be opened."""

    def __init__(
        self, runtime: Runtime, address: Address, pool: Pool, send: Send, connect: Connect
    ) -> None:
        self.calls: dict[_Call, None] = {}  # In order of arrival.
        self.background_calls: dict[_Call, None] = {}  # These go first.
        # Whether batches are on their way. A call that took a connection for itself would waste it.
        self.crowded = False
        self._runtime = runtime
        self._address = address
        self._pool = pool
        self._send = send
        self._connect = connect
        self._senders = [
            runtime.ticker("redlock-sender", partial(self._send_batches, number))
            for number in range(SHARED_CONNECTIONS + RESERVED_CONNECTIONS)
        ]
        self._sending = [0] * len(self._senders)  # How many calls each has.
        self._growers = {each: runtime.chore(partial(self._grow, each)) for each in (False, True)}
        self._grow_at = self._last_answer = 0.0
        self._timeouts = runtime.alarm(self._time_out)

    async def call(
        self, requests: Sequence[Request], timeout: float, background: bool
    ) -> list[Any] | None:
        """Each request's reply or error. `None` if nothing was sent, as no thread can start."""
        call = _Call(requests, timeout, self._runtime.signal())
        queue = self.background_calls if background else self.calls
        try:
            with self._runtime.mutex:
                queue[call] = None
                if len(queue) == 1 and not self.start_sender():
                    del queue[call]
                    return None
            while call.outcome is None:
                await call.signal.wait(math.inf)
        except BaseException:
            with self._runtime.mutex:
                queue.pop(call, None)
            self.start_sender()  # In case it was this call's turn to do that.
            raise
        if isinstance(call.outcome, Exception):
            raise call.outcome
        return call.outcome

    def start_sender(self) -> bool:
        """Have any calls sent if a connection is idle, or else one opened. False if it cannot."""
        pool, background = self._pool, bool(self.background_calls)
        if not (self.calls or background):
            return True
        if self._runtime.stopped:
            self._fail_all(Outage("the client is closed"))
            return True
        if not self._timeouts.wake_by(self._runtime.clock() + TICK):
            return False
        if pool.idle or (background and pool.idle_reserved):
            return all(self._sending) or self._senders[self._sending.index(0)].wake_by(0)
        if not pool.size:
            return self._growers[False].wake_by(0)
        for reserved, queue in ((True, self.background_calls), (False, self.calls)):
            if queue and pool.has_room(reserved):
                self._growers[reserved].wake_by(self._grow_at)
        return True

    async def close(self) -> None:
        """Give the calls a moment to be sent, and fail those that are left."""
        deadline = self._runtime.clock() + CLOSE_TIME
        while (self.calls or any(self._sending)) and self._runtime.clock() < deadline:
            await self._runtime.signal().wait(0.005)
        self._fail_all(Outage("the client is closed"))

    async def _send_batches(self, number: int) -> None:
        while self.calls or self.background_calls:
            if (connection := self._pool.take(bool(self.background_calls))) is None:
                break
            try:
                with self._runtime.mutex:
                    background = connection.reserved or bool(self.background_calls)
                    batch = self._take_batch(self.background_calls if background else self.calls)
                    self._note_sending(number, len(batch))
                if batch:
                    await self._send_batch(connection, batch, background)
            finally:
                with self._runtime.mutex:
                    self._note_sending(number, 0)
                await self._give(connection)
        self.start_sender()

    async def _give(self, connection: Connection) -> None:
        self._pool.give(connection)
        if self._pool.closed:
            await self._pool.close()

    def _note_sending(self, number: int, calls: int) -> None:
        self._sending[number] = calls
        self.crowded = max(self._sending) > 1

    def _take_batch(self, queue: dict[_Call, None]) -> list[_Call]:
        """The first call, and as many like it as are this connection's share. Needs the mutex.

        With one large batch, the client, the network and the server would take turns to work.
        """
        share = (len(queue) + sum(self._sending)) / max(self._pool.size - 1, 1)
        batch: list[_Call] = []
        size, most = 0, max(share, SMALL_BATCH)
        for call in queue:
            if not batch or call.timeout == batch[0].timeout:
                for request in call.requests:
                    size += len(request.data)
                if batch and (size > BATCH_BYTES or len(batch) >= most):
                    break
                batch.append(call)
        for call in batch:
            del queue[call]
        return batch

    async def _send_batch(
        self, connection: Connection, batch: list[_Call], background: bool
    ) -> None:
        began = self._runtime.clock()
        requests = [request for call in batch for request in call.requests]
        try:
            self.start_sender()  # For those that are left.
            replies = await self._send(connection, requests, batch[0].timeout, background)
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
        waiting, pause = -1, min((self._runtime.clock() - began) / 50, LONGEST_LINGER)
        while len(batch) > 1 and waiting < len(self.calls) < len(batch):
            waiting = len(self.calls)
            await self._runtime.let_others_run(pause)

    async def _grow(self, reserved: bool) -> None:
        with self._runtime.mutex:
            paused = self._pool.size and self._runtime.clock() < self._grow_at
            if paused or not self._pool.has_room(reserved):
                return
            first = next(iter(self.background_calls or self.calls), None)
            connection = self._pool.add(reserved)
        try:
            await self._connect(connection, first.timeout if first else REQUEST_TIMEOUT)
        except Exception as error:
            self._grow_at = self._runtime.clock() + GROWTH_PAUSE
            if not any(each.wire for each in self._pool.all()):
                self._fail_all(error)
            elif self.calls:  # Another connection will serve them, or find out that it is dead.
                self._pool.share_reserved()
        finally:
            await self._give(connection)
        self.start_sender()

    async def _time_out(self) -> None:
        """Calls wait as long as the server keeps answering others: a long queue is no outage."""
        now, connections = self._runtime.clock(), self._pool.all()
        asking_provider = any(each.asking_provider for each in connections)
        backing_off = any(each.backing_off for each in connections)  # That is not its silence.
        connecting = any(
            each.connecting for each in connections
        )  # That takes many of a loop's passes.
        answer = max((each.answered_at for each in connections), default=0.0)
        del connections  # Or `reclaim` could not free them.
        answered, self._last_answer = answer > self._last_answer, max(answer, self._last_answer)
        with self._runtime.mutex:
            waiting = [*self.background_calls, *self.calls]
        for call in waiting:
            if not call.looked_at:
                call.patient_until = now + provider_time(call.requests, 0, now)
            if answered or not call.looked_at or (asking_provider and now < call.patient_until):
                call.silence = 0.0
            elif not backing_off:
                call.silence += min(
                    now - call.looked_at, TICK if connecting else call.timeout / SPELLS
                )
            call.looked_at = now
        overdue = [call for call in waiting if call.silence >= call.timeout]
        if overdue and self._pool.reclaim():
            for call in overdue:
                call.silence = 0.0
        else:
            self._fail(overdue, TimedOut(f"{self._address} did not answer in time"))
        self.start_sender()

    def _fail_all(self, error: Exception) -> None:
        with self._runtime.mutex:
            self._fail([*self.background_calls, *self.calls], error)

    def _fail(self, calls: Sequence[_Call], error: Exception) -> None:
        """Those that a sender has not taken meanwhile."""
        with self._runtime.mutex:
            for queue in (self.background_calls, self.calls):
                for call in filter(queue.__contains__, calls):
                    del queue[call]
                    call.fail(error)
