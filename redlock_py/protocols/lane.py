"""Asking all the nodes of a quorum at once, and waiting only for as many as it takes."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from redlock_py.errors import LockError, Outage, UnsafeServer
from redlock_py.protocols.queue import QueueStore
from redlock_py.runtime import Runtime, clock
from redlock_py.runtime.threads import drive
from redlock_py.transport.request import Request

NODE_TIME = 0.5
REST = 0.1  # How long a lane that failed waits before it tries again.
ROUND_TIME = 4 * NODE_TIME  # A lane may be in mid-request, and each request has a second try.

Answers = dict["Lane", Any]
Reader = Callable[["Lane", Request | None, Any], Any]


@dataclass(slots=True)
class Errand:
    build: Callable[[Lane], Request | None]  # Called just before sending. None skips it.
    finish: Reader


class Lane:
    """One node's requests, sent in order, so that an undo never overtakes what it undoes."""

    def __init__(self, runtime: Runtime, store: QueueStore) -> None:
        self.store = store
        self.node = store.server.topology.node_for(b"")
        self.down = False
        self._backlog: deque[Errand] = deque()
        self._ticker = runtime.ticker("redlock-quorum", self._work)
        self._rest_until = 0.0
        self._working = threading.Lock()

    def post(self, errand: Errand) -> None:
        self._backlog.append(errand)
        try:
            self._ticker.wake_by(self._rest_until)
        except RuntimeError:  # No thread can start, as on Python 3.12 once it is exiting.
            drive(self._work())

    def _check_node(self) -> None:
        facts, address = self.node.facts, self.node.address
        if facts and facts.cluster:
            raise UnsafeServer(f"{address} is part of a cluster: a quorum needs standalone servers")
        if facts and facts.uptime is None:
            raise UnsafeServer(f"{address} hides its uptime, which a quorum needs: allow INFO")

    async def _work(self) -> None:
        if self._working.acquire(blocking=False):
            try:
                await self._send_backlog()
            finally:
                self._working.release()

    async def _send_backlog(self) -> None:
        errands = [self._backlog.popleft() for _ in range(len(self._backlog))]
        requests = [errand.build(self) for errand in errands]
        sending = [request for request in requests if request]
        replies: list[Any] = [Outage("the request was interrupted")] * len(sending)
        try:
            if sending:
                await self.store.start()
                self._check_node()
                replies = await self.store.server.call(sending, NODE_TIME)
        except LockError as error:
            replies = [error] * len(sending)
        finally:
            if sending:
                self.down = all(isinstance(reply, Outage) for reply in replies)
                self._rest_until = clock() + REST if self.down else 0.0
            answers = iter(replies)
            for errand, request in zip(errands, requests, strict=True):
                errand.finish(self, request, request and next(answers))


class Round:
    """One question put to every lane, and the answers so far."""

    def __init__(self, runtime: Runtime, lanes: Sequence[Lane]) -> None:
        self.answers: Answers = {}
        self.over = False
        self._lanes = lanes
        self._signal = runtime.signal()

    def ask(
        self,
        build: Callable[[Lane], Request | None],
        read: Reader = lambda lane, request, reply: reply,
    ) -> Round:
        def finish(lane: Lane, request: Request | None, reply: Any) -> None:
            self.answers[lane] = read(lane, request, reply)
            self._signal.set()

        for lane in self._lanes:
            lane.post(Errand(build, finish))
        return self

    async def until(
        self, decided: Callable[[Answers], bool], timeout: float = ROUND_TIME
    ) -> Answers:
        """The answers, once they decide the matter or no more will come."""
        deadline = clock() + timeout
        try:
            while True:
                answers = dict(self.answers)
                if len(answers) == len(self._lanes) or decided(answers) or clock() >= deadline:
                    return answers
                await self._signal.wait(deadline - clock())
        finally:
            self.over = True
