"""What a waiter that takes nothing asks about a name, and what it sees."""

from abc import abstractmethod
from collections.abc import Hashable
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


class Question(Subscriptions):
    """Each caller has one of its own. `terms` say who that is, for `inspect`.

    The first reply fixes what exactly it waits for, as its `ticket`, unless it is given one.
    """

    def __init__(self, store: PrimaryStore, key: bytes, terms: bytes, ticket: int = 0) -> None:
        self.server = store.server
        self.key = key
        self.ticket = ticket
        self.line: Hashable = (type(self), key)  # Those with the same one can share an answer.
        self.heartbeat = store.heartbeat
        self.sent = False  # Before that, the primary may not even have been found.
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
        resume = b""
        while True:
            if error := await self.server.reach(timeout, deadline):
                return error
            # If a failover undid what a waiter had been told, it would take that for a loss.
            policy = Policy(self._is_news, waits=not self._answered) if waits else WRITE
            request = Request(self.key, self._pack(id, waits, resume), policy)
            request.deadline, self.sent = deadline, True
            reply = await self.server.send(request, timeout)
            if isinstance(reply, LockError):
                return reply
            if reply[0] != AGAIN:
                self._answered = True
                return self._read(reply)
            resume = reply[1]

    async def withdraw(self, id: bytes, timeout: float) -> LockError | None:
        """Tell the server that it has stopped waiting."""
        return None

    @abstractmethod
    def _pack(self, id: bytes, waits: bool, resume: bytes) -> bytes: ...

    @abstractmethod
    def _is_news(self, reply: Any) -> bool: ...

    @abstractmethod
    def _read(self, reply: Any) -> Sight | LockError: ...
