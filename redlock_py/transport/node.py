"""One Redis primary: checks it, registers the scripts, and sends it requests."""

import math
from collections.abc import Sequence
from typing import Any

import redis

from redlock_py.errors import LockError, Outage, UnsafeServer
from redlock_py.runtime import REQUEST_TIMEOUT, Runtime
from redlock_py.transport.connection import Connection
from redlock_py.transport.faults import Deposed, MissingScript
from redlock_py.transport.pool import Pool
from redlock_py.transport.preflight import Policy, ServerInfo, preflight
from redlock_py.transport.replicas import AllReplicas, Authority, Replicas, RoundTrip, SomeReplicas
from redlock_py.transport.request import WAIT_OVERRUN, Request
from redlock_py.transport.settings import Address

CALLER_CONNECTIONS = 7
WATCHDOG_CONNECTIONS = 2  # Apart from the callers', so that no crowd of them can hold up a renewal.


class Node:
    """`given` is true if the user gave this address, and false if it was discovered."""

    def __init__(
        self, runtime: Runtime, address: Address, policy: Policy, authority: Authority, given: bool
    ) -> None:
        self.address = address
        self.info: ServerInfo | None = None
        self.started_by = -math.inf  # The server process began no later than this, on our clock.
        self.restart_seen = -math.inf
        self.given = given
        self._runtime = runtime
        self._policy = policy
        self._authority = authority
        self._replicas: Replicas = SomeReplicas(address, 0)  # No connection is open until `_meet`.
        self._callers = Pool(runtime, address, CALLER_CONNECTIONS)
        self._watchdog = Pool(runtime, address, WATCHDOG_CONNECTIONS)
        self._epoch = 0  # Advancing it retires every open connection.
        self._first_epoch = 0  # Connections from before it lead to an earlier server process.
        self._closed = False

    async def call(
        self, requests: Sequence[Request], timeout: float, background: bool = False
    ) -> list[Any]:
        """Send requests in one round trip. Each gives its reply, or the error that befell it."""
        pool = self._watchdog if background else self._callers
        connection = None
        try:
            connection = pool.take() or await pool.wait(timeout)
            if connection.epoch == self._epoch:
                try:
                    return await self._exchange(connection, requests, timeout, reload=True)
                except Outage as error:
                    # The connection may just have gone stale, and then so have its siblings.
                    self._epoch += 1
                    if not all(request.may_resend(error) for request in requests):
                        raise
            await self._connect(connection, timeout)
            return await self._exchange(connection, requests, timeout, reload=True)
        except LockError as error:
            return [error.with_traceback(None)] * len(requests)
        finally:
            if connection is not None:
                pool.give(connection)
                if self._closed:
                    await pool.close()

    async def shortcut(self, request: Request) -> Any:
        """`call` for the usual case: one request, an open connection, no replica and no trouble.

        Returns `None` if it is not that case after all, and the request should go to `call`.
        """
        if request.confirm is not None and self._runtime.clock() > self._replicas.no_replicas_until:
            return None
        pool = self._callers
        connection = pool.take()
        if connection is None:
            return None
        try:
            if connection.epoch != self._epoch or connection.wire is None:
                return None
            request.sent = True
            request.unanswered += 1
            reply = await connection.wire.round_trip(request.data)
            request.unanswered -= 1
            return reply
        except redis.ResponseError:
            request.unanswered -= 1
            return None
        except BaseException as failure:
            error = await connection.failed(failure)
            if not isinstance(error, LockError):
                raise
            self._epoch += 1
            return None if request.may_resend(error) else error
        finally:
            pool.give(connection)
            if self._closed:
                await pool.close()

    async def close(self) -> None:
        """Close all connections. A request made later gets one just for itself."""
        self._closed = True
        await self._callers.close()
        await self._watchdog.close()

    async def _connect(self, connection: Connection, timeout: float) -> None:
        epoch = self._epoch
        try:
            await connection.connect(timeout)
            info = await preflight(connection, self.address, self._policy, timeout)
            # A cluster's replica redirects by itself.
            if info.replica and not info.cluster:
                if self.info is None and self.given:
                    raise UnsafeServer(f"{self.address} is a read-only replica: use its primary")
                raise Deposed(f"{self.address} is now a read-only replica")
            if self.info is None or self.info.run_id != info.run_id:
                await self._register(connection, timeout)
            epoch = self._meet(info, epoch)
        except BaseException:
            await connection.close()
            raise
        connection.epoch = epoch

    def _meet(self, info: ServerInfo, epoch: int) -> int:
        """Start afresh if the server process is new. Returns the new connection's epoch."""
        with self._runtime.mutex:
            if self.info is not None and self.info.run_id == info.run_id:
                return max(epoch, self._first_epoch)
            if epoch < self._first_epoch:  # It may have reached the old server, only slowly.
                raise Outage(f"{self.address} has just changed from one server to another")
            if self.info is not None:
                self.restart_seen = self._runtime.clock()
                # If the address has moved, older connections still lead to the old server.
                epoch = self._first_epoch = self._epoch = self._epoch + 1
            if info.uptime is not None:  # It may have been rounded up by a second.
                self.started_by = self._runtime.clock() - max(info.uptime - 1, 0)
            self._replicas, self.info = self._replicas_of(info), info
            return epoch

    def _replicas_of(self, info: ServerInfo) -> Replicas:
        if self._policy.replicas is None:
            return AllReplicas(self._runtime, self.address, info, self._authority)
        return SomeReplicas(self.address, self._policy.replicas)

    async def _register(self, connection: Connection, timeout: float) -> None:
        scripts = self._policy.scripts
        data = b"".join(script.load for script in scripts)
        for reply in await connection.exchange(data, len(scripts), max(timeout, REQUEST_TIMEOUT)):
            if isinstance(reply, LockError):
                raise reply

    async def _exchange(
        self, connection: Connection, requests: Sequence[Request], timeout: float, reload: bool
    ) -> list[Any]:
        replicas, epoch = self._replicas, connection.epoch
        data = []
        confirming = checking = False
        for request in requests:
            data.append(request.data)
            if request.confirm is not None:
                confirming |= request.expected
                checking |= not request.no_retry
            request.sent = True
            request.unanswered += 1
        sent = self._runtime.clock()
        if (confirming or checking) and sent > replicas.no_replicas_until:
            data += replicas.piggyback(confirming, timeout)
        overrun = WAIT_OVERRUN if len(data) > len(requests) else 0
        replies = await connection.exchange(b"".join(data), len(data), timeout + overrun)
        replies, piggyback = replies[: len(requests)], replies[len(requests) :]

        answered, unconfirmed, unrun = [], [], []
        for index, request in enumerate(requests):
            request.unanswered -= 1
            reply = replies[index]
            if isinstance(reply, LockError):
                if isinstance(reply, MissingScript):
                    unrun.append(index)
                elif isinstance(reply, Deposed):
                    self._epoch += 1  # The host name may lead to the new primary by now.
            elif request.confirm is not None:
                answered.append(index)
                if request.confirm(reply):
                    unconfirmed.append(index)

        # A short timeout marks a clean-up, which the watchdog will finish.
        patient = timeout >= REQUEST_TIMEOUT or checking
        trip = RoundTrip(connection, sent, piggyback, timeout, patient)
        try:
            if answered and epoch < self._first_epoch:
                raise Deposed(f"{self.address} now leads to another server")
            if unconfirmed and (piggyback or self._runtime.clock() > replicas.no_replicas_until):
                await replicas.confirm(trip)
            elif answered and checking:
                await replicas.check(trip)
        except LockError as error:
            deposed = isinstance(error, Deposed)
            self._epoch += deposed
            for index in answered if deposed else unconfirmed:
                requests[index].unconfirmed = None if deposed else replies[index]
                requests[index].unanswered += 1  # It ran, and its write may survive.
                replies[index] = error
        if unrun and reload:
            await self._register(connection, timeout)
            again = await self._exchange(connection, [requests[i] for i in unrun], timeout, False)
            for index, reply in zip(unrun, again, strict=True):
                replies[index] = reply
        return replies
