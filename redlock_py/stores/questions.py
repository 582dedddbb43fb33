"""Requests that are no claim's: a call of one script, and what a watcher asks and sees."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from redlock_py.errors import LockError
from redlock_py.stores.primary import AGAIN, PrimaryStore, Subscriptions
from redlock_py.transport.policies import WRITE, Policy
from redlock_py.transport.request import Request


class Sight(NamedTuple):
    """One reply."""

    passed: bool  # The wait is over.
    covers: range = range(0)  # So is that of the waiters with these tickets.
    retry_in: float = 0.0  # When it may be over with no message to say so.
    token: int = 0  # Of a hold that stands, if there is one.
    terms: bytes = b""


class ScriptCall:
    """One caller's requests about a key, and what has become of them."""

    def __init__(self, store: PrimaryStore, key: bytes) -> None:
        self.server = store.server
        self.key = key
        self.sent = False  # Before that, the primary may not even have been found.
        self.in_doubt = False  # A copy may still be on its way.

    async def run(
        self,
        pack: Callable[[bytes], bytes],
        policy: Policy,
        timeout: float,
        deadline: float = math.inf,
    ) -> Any:
        """The last reply, or a `LockError`. `pack` is given what `again` said to resume with."""
        resume = b""
        while True:
            if error := await self.server.reach(timeout, deadline):
                return error
            request = Request(self.key, pack(resume), policy)
            request.deadline, self.sent = deadline, True
            was_in_doubt, self.in_doubt = self.in_doubt, True
            reply = await self.server.send(request, timeout)
            self.in_doubt = was_in_doubt or request.unanswered > 0
            if isinstance(reply, LockError) or reply[0] != AGAIN:
                return reply
            resume = reply[1]


class Question(ScriptCall, Subscriptions):
    """Each caller has one of its own. `terms` say who that is, for `inspect`.

    The first reply fixes what exactly it waits for, as its `ticket`, unless it is given one.
    """

    def __init__(self, store: PrimaryStore, key: bytes, terms: bytes, ticket: int = 0) -> None:
        super().__init__(store, key)
        self.ticket = ticket
        self.line: Hashable = (type(self), key)  # Those with the same one can share an answer.
        self.heartbeat = store.heartbeat
        self._store = store
        self._terms = terms
        self._answered = False

    @property
    def rank(self) -> int:
        """The wait of a caller with a lower one ends no later."""
        return self.ticket

    async def ask(
        self, id: bytes, waits: bool, deadline: float, timeout: float
    ) -> Sight | LockError:
        # If a failover undid what a waiter had been told, it would take that for a loss.
        if_news = Policy(self._is_news, waits=not self._answered)
        policy = if_news if waits or self._answered else WRITE
        reply = await self.run(partial(self._pack, id, waits), policy, timeout, deadline)
        if isinstance(reply, LockError):
            return reply
        self._answered = True
        return self._read(reply)

    async def withdraw(self, id: bytes, timeout: float) -> LockError | None:
        """Tell the server that it has stopped waiting."""
        return None

    @abstractmethod
    def _pack(self, id: bytes, waits: bool, resume: bytes) -> bytes: ...

    @abstractmethod
    def _is_news(self, reply: Any) -> bool: ...

    @abstractmethod
    def _read(self, reply: Any) -> Sight | LockError: ...
