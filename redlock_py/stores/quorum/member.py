"""Asking all the nodes of a quorum at once, and waiting only for as many as it takes."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from redlock_py.errors import LockError, Outage, UnsafeServer
from redlock_py.runtime import Runtime
from redlock_py.runtime.threads import drive
from redlock_py.runtime.together import wait_awake
from redlock_py.stores.native.store import NativeStore
from redlock_py.transport.request import Request

NODE_TIME = 0.5
REST = 0.1  # How long a member that failed waits before it tries again.
TIMEOUTS_PER_ROUND = 4  # A member may be in mid-request, and each request has a second try.

Answers = dict["Member", Any]
Builder = Callable[["Member"], Request | None]  # Called just before sending. None skips it.
Reader = Callable[["Member", Request | None, Any], Any]


def _as_it_is(member: Member, request: Request | None, reply: Any) -> Any:
    return reply


class Member:
    """A node and its send queue, which keeps order, so that no undo overtakes what it undoes."""

    def __init__(self, runtime: Runtime, store: NativeStore) -> None:
        self._runtime = runtime
        self.store = store
        self.node = store.server.topology.node_for(b"")
        self.down = False
        self.timeout = self.node.address.allowing(NODE_TIME)
        self._send_queue: deque[tuple[Builder, Reader]] = deque()
        self._ticker = runtime.ticker("redlock-sender", self._work)
        self._rest_until = 0.0
        self._working = threading.Lock()

    def post(self, build: Builder, read: Reader = _as_it_is) -> None:
        if self._runtime.stopped:  # Nothing would send it.
            read(self, None, Outage("the client is closed"))
            return
        self._send_queue.append((build, read))
        if not self._ticker.wake_by(self._rest_until):
            drive(self._work())

    def _check_node(self) -> None:
        info, address = self.node.info, self.node.address
        if info and info.cluster:
            raise UnsafeServer(f"{address} is part of a cluster: a quorum needs standalone servers")
        if self.store.server.traits.one_slot:
            raise UnsafeServer(f"{address} is sharded: a quorum needs servers that are not")
        if info and (info.uptime is None or not info.run_id):
            raise UnsafeServer(
                f"{address} hides its uptime or run_id, which a quorum needs: allow INFO"
            )

    async def _work(self) -> None:
        if self._working.acquire(blocking=False):
            try:
                await self._send_queued()
            finally:
                self._working.release()

    async def _send_queued(self) -> None:
        batch = [self._send_queue.popleft() for _ in range(len(self._send_queue))]
        requests = [build(self) for build, _ in batch]
        sending = [request for request in requests if request]
        replies: list[Any] = [Outage("the request was interrupted")] * len(sending)
        try:
            if sending:
                await self.store.start()
                self._check_node()
                replies = await self.store.server.call(sending, self.timeout)
        except LockError as error:
            replies = [error] * len(sending)
        finally:
            if sending:
                self.down = all(isinstance(reply, Outage) for reply in replies)
                self._rest_until = self._runtime.clock() + REST if self.down else 0.0
            answers = iter(replies)
            for (_, read), request in zip(batch, requests, strict=True):
                read(self, request, request and next(answers))


class Round:
    """One question put to every member, and the answers so far."""

    def __init__(self, runtime: Runtime, members: Sequence[Member]) -> None:
        self.answers: Answers = {}
        self.over = False
        self._runtime = runtime
        self._members = members
        self._signal = runtime.signal()

    def send(
        self, build: Builder, read: Reader = _as_it_is, again: Sequence[Member] | None = None
    ) -> Round:
        """Ask every member, or ask some `again` and forget what they said before."""

        def finish(member: Member, request: Request | None, reply: Any) -> None:
            self.answers[member] = read(member, request, reply)
            self._signal.set()

        for member in self._members if again is None else again:
            self.answers.pop(member, None)
            member.post(build, finish)
        return self

    async def until(
        self, decided: Callable[[Answers], bool], timeout: float | None = None
    ) -> Answers:
        """The answers, once they decide the matter or no more will come. Ends the round."""
        if timeout is None:
            timeout = TIMEOUTS_PER_ROUND * max(member.timeout for member in self._members)
        try:
            return await self.wait(decided, timeout)
        finally:
            self.over = True

    async def wait(self, decided: Callable[[Answers], bool], timeout: float) -> Answers:
        """The same, but the round goes on."""
        while True:
            answers = dict(self.answers)
            if len(answers) == len(self._members) or decided(answers) or timeout <= 0:
                return answers
            timeout = await wait_awake(self._runtime, self._signal, timeout)
