"""One Redis primary: checks it, registers the scripts, and sends it requests."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import redis

from redlock_py.errors import LockError, Outage, UnsafeServer
from redlock_py.runtime import PATIENCE, Job, Runtime, clock
from redlock_py.transport.facts import Facts, Policy, examine
from redlock_py.transport.faults import Demoted, MissingScript
from redlock_py.transport.link import Link, Pool
from redlock_py.transport.replicas import CENSUS, Replicas
from redlock_py.transport.request import Request
from redlock_py.transport.settings import Address

CALLER_LINKS = 7
WATCHDOG_LINKS = 2  # Apart from the callers', so that no crowd of them can hold up a renewal.


class Node:
    def __init__(
        self,
        runtime: Runtime,
        address: Address,
        policy: Policy,
        vouch: Callable[[], Job[None]] | None = None,
    ) -> None:
        self.address = address
        self.facts: Facts | None = None
        self.started_by = -math.inf  # The server process began no later than this, on `clock`.
        self.restart_seen = -math.inf
        self._policy = policy
        self._discovered = vouch is not None
        self._replicas = Replicas(address, policy.replicas, vouch)
        self._callers = Pool(runtime, address, CALLER_LINKS)
        self._watchdog = Pool(runtime, address, WATCHDOG_LINKS)
        self._epoch = 0  # Advancing it retires every open link.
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
                if self.facts is None and not self._discovered:
                    raise UnsafeServer(f"{self.address} is a read-only replica: use its primary")
                raise Demoted(f"{self.address} is now a read-only replica")
            if self.facts is None or self.facts.run_id != facts.run_id:
                await self._register(link, timeout)
                self._meet(facts)
        except BaseException:
            await link.close()
            raise
        link.epoch = epoch

    def _meet(self, facts: Facts) -> None:
        if self.facts is not None:
            self.restart_seen = clock()
        if facts.uptime is not None:
            self.started_by = clock() - max(facts.uptime - 1, 0)  # It may be rounded up.
        self.facts = facts
        self._replicas.forget()

    async def _register(self, link: Link, timeout: float) -> None:
        scripts = self._policy.scripts
        data = b"".join(script.load for script in scripts)
        for reply in await link.exchange(data, len(scripts), max(timeout, PATIENCE)):
            if isinstance(reply, LockError):
                raise reply

    async def _exchange(
        self, link: Link, requests: Sequence[Request], timeout: float, reload: bool = True
    ) -> list[Any]:
        replicas = self._replicas
        data = []
        expected = False
        for request in requests:
            data.append(request.data)
            expected = expected or (request.expected and request.confirm is not None)
            request.sent = True
            request.unanswered += 1
        if expected and clock() > replicas.alone_until and replicas.unknown:
            data.append(CENSUS)
        replies = await link.exchange(b"".join(data), len(data), timeout)
        census = replies.pop() if len(replies) > len(requests) else None

        unconfirmed, unrun = [], []
        for index, request in enumerate(requests):
            request.unanswered -= 1
            reply = replies[index]
            if isinstance(reply, LockError):
                if isinstance(reply, MissingScript):
                    unrun.append(index)
                elif isinstance(reply, Demoted):
                    self._epoch += 1  # The host name may lead to the new primary by now.
            elif request.confirm is not None and request.confirm(reply):
                unconfirmed.append(index)

        if unconfirmed and clock() > replicas.alone_until:
            try:
                await replicas.confirm(link, timeout, census)
            except LockError as error:
                for index in unconfirmed:
                    replies[index] = error
                    requests[index].unanswered += 1  # It ran, and its write may survive.
        if unrun and reload:
            await self._register(link, timeout)
            again = await self._exchange(link, [requests[i] for i in unrun], timeout, False)
            for index, reply in zip(unrun, again, strict=True):
                replies[index] = reply
        return replies
