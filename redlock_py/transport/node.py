"""One Redis primary: checks it, registers the scripts, and sends it requests."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import redis

from redlock_py.errors import LockError, Outage, UnsafeServer
from redlock_py.runtime import PATIENCE, Runtime, clock
from redlock_py.transport.facts import Facts, Policy, examine
from redlock_py.transport.faults import Deposed, MissingScript
from redlock_py.transport.link import Link, Pool
from redlock_py.transport.replicas import (
    WAIT_OVERRUN,
    AllReplicas,
    Authority,
    Replicas,
    SomeReplicas,
)
from redlock_py.transport.request import Request
from redlock_py.transport.settings import Address

CALLER_LINKS = 7
WATCHDOG_LINKS = 2  # Apart from the callers', so that no crowd of them can hold up a renewal.


class Node:
    """`given` is true if the user gave this address, and false if it was discovered."""

    def __init__(
        self, runtime: Runtime, address: Address, policy: Policy, authority: Authority, given: bool
    ) -> None:
        self.address = address
        self.facts: Facts | None = None
        self.started_by = -math.inf  # The server process began no later than this, on `clock`.
        self.restart_seen = -math.inf
        self.given = given
        self._runtime = runtime
        self._policy = policy
        self._authority = authority
        self._replicas: Replicas = SomeReplicas(address, 0)  # No link is open until `_meet`.
        self._callers = Pool(runtime, address, CALLER_LINKS)
        self._watchdog = Pool(runtime, address, WATCHDOG_LINKS)
        self._epoch = 0  # Advancing it retires every open link.
        self._first_epoch = 0  # Links from before it lead to an earlier server process.
        self._closed = False

    async def call(
        self, requests: Sequence[Request], timeout: float, background: bool = False
    ) -> list[Any]:
        """Send requests in one round trip. Each gives its reply, or the error that befell it."""
        pool = self._watchdog if background else self._callers
        link = None
        try:
            link = pool.take() or await pool.wait(timeout)
            if link.epoch == self._epoch:
                try:
                    return await self._exchange(link, requests, timeout)
                except Outage as error:
                    # The connection may just have gone stale, and then so have its siblings.
                    self._epoch += 1
                    if not all(request.may_resend(error) for request in requests):
                        raise
            await self._connect(link, timeout)
            return await self._exchange(link, requests, timeout)
        except LockError as error:
            return [error.with_traceback(None)] * len(requests)
        finally:
            if link is not None:
                pool.give(link)
                if self._closed:
                    await pool.close()

    async def shortcut(self, request: Request) -> Any:
        """`call` for the usual case: one request, an open link, no replica and no trouble.

        Returns `None` if it is not that case after all, and the request should go to `call`.
        """
        if request.confirm is not None and clock() > self._replicas.alone_until:
            return None
        pool = self._callers
        link = pool.take()
        if link is None:
            return None
        try:
            if link.epoch != self._epoch or link.wire is None:
                return None
            request.sent = True
            request.unanswered += 1
            reply = await link.wire.ask(request.data)
            request.unanswered -= 1
            return reply
        except redis.ResponseError:
            request.unanswered -= 1
            return None
        except BaseException as failure:
            error = await link.failed(failure)
            if not isinstance(error, LockError):
                raise
            self._epoch += 1
            return None if request.may_resend(error) else error
        finally:
            pool.give(link)
            if self._closed:
                await pool.close()

    async def close(self) -> None:
        """Close all connections. A request made later gets one just for itself."""
        self._closed = True
        await self._callers.close()
        await self._watchdog.close()

    async def _connect(self, link: Link, timeout: float) -> None:
        epoch = self._epoch
        try:
            await link.connect(timeout)
            facts = await examine(link, self.address, self._policy, timeout)
            # A cluster's replica redirects by itself.
            if facts.replica and not facts.cluster:
                if self.facts is None and self.given:
                    raise UnsafeServer(f"{self.address} is a read-only replica: use its primary")
                raise Deposed(f"{self.address} is now a read-only replica")
            if self.facts is None or self.facts.run_id != facts.run_id:
                await self._register(link, timeout)
            epoch = self._meet(facts, epoch)
        except BaseException:
            await link.close()
            raise
        link.epoch = epoch

    def _meet(self, facts: Facts, epoch: int) -> int:
        """Start afresh if the server process is new. Returns the epoch of the link to it."""
        with self._runtime.mutex:
            if self.facts is not None and self.facts.run_id == facts.run_id:
                return max(epoch, self._first_epoch)
            if epoch < self._first_epoch:  # It may have reached the old server, only slowly.
                raise Outage(f"{self.address} has just changed from one server to another")
            if self.facts is not None:
                self.restart_seen = clock()
                # If the address has moved, older links still work, and lead to the old server.
                epoch = self._first_epoch = self._epoch = self._epoch + 1
            if facts.uptime is not None:
                self.started_by = clock() - max(facts.uptime - 1, 0)  # It may be rounded up.
            self._replicas, self.facts = self._replicas_of(facts), facts
            return epoch

    def _replicas_of(self, facts: Facts) -> Replicas:
        if self._policy.replicas is None:
            return AllReplicas(self._runtime, self.address, facts, self._authority)
        return SomeReplicas(self.address, self._policy.replicas)

    async def _register(self, link: Link, timeout: float) -> None:
        scripts = self._policy.scripts
        data = b"".join(script.load for script in scripts)
        for reply in await link.exchange(data, len(scripts), max(timeout, PATIENCE)):
            if isinstance(reply, LockError):
                raise reply

    async def _exchange(
        self, link: Link, requests: Sequence[Request], timeout: float, reload: bool = True
    ) -> list[Any]:
        replicas, epoch = self._replicas, link.epoch
        data = []
        confirming = checking = False
        for request in requests:
            data.append(request.data)
            if request.confirm is not None:
                confirming |= request.expected
                checking |= not request.hurried
            request.sent = True
            request.unanswered += 1
        sent = clock()
        if (confirming or checking) and sent > replicas.alone_until:
            data += replicas.riders(confirming, timeout)
        overrun = WAIT_OVERRUN if len(data) > len(requests) else 0
        replies = await link.exchange(b"".join(data), len(data), timeout + overrun)
        replies, riders = replies[: len(requests)], replies[len(requests) :]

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

        try:
            if answered and epoch < self._first_epoch:
                raise Deposed(f"{self.address} now leads to another server")
            if unconfirmed and (riders or clock() > replicas.alone_until):
                # A short timeout marks a clean-up, which the watchdog will finish.
                patient = timeout >= PATIENCE or checking
                await replicas.confirm(link, sent, riders, timeout, patient)
            elif answered and checking:
                await replicas.check(sent, riders)
        except LockError as error:
            deposed = isinstance(error, Deposed)
            self._epoch += deposed
            for index in answered if deposed else unconfirmed:
                requests[index].unconfirmed = None if deposed else replies[index]
                requests[index].unanswered += 1  # It ran, and its write may survive.
                replies[index] = error
        if unrun and reload:
            await self._register(link, timeout)
            again = await self._exchange(link, [requests[i] for i in unrun], timeout, False)
            for index, reply in zip(unrun, again, strict=True):
                replies[index] = reply
        return replies
