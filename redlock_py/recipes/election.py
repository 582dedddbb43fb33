"""The part of `Election` and `Term` that both faces share."""

import contextlib
import logging
import math
from dataclasses import replace
from typing import Any, Generic, TypeVar

from redlock_py.api import arguments
from redlock_py.api.arguments import Duration
from redlock_py.api.client import BaseClient
from redlock_py.api.hold import BaseHold, release_once, take
from redlock_py.core.calls import Wait
from redlock_py.core.flag import Flag
from redlock_py.core.target import Nesting, Target
from redlock_py.core.where import asked_at, caller
from redlock_py.errors import LockError, LockLost, Unavailable
from redlock_py.info import Leader
from redlock_py.owners.identity import current_owner
from redlock_py.recipes.watching import about, look, watch
from redlock_py.stores.base import LEADER
from redlock_py.stores.native.reports import decode_leader
from redlock_py.stores.native.watching import HoldBegun, HoldsEnded
from redlock_py.stores.questions import Question, Sight
from redlock_py.stores.results import Busy

H = TypeVar("H", bound=BaseHold)

LONGEST_VALUE = 4096


class Candidacy(Target):
    """A leader that campaigned again would wait for itself."""

    nesting = Nesting.REFUSED


class BaseTerm(Generic[H]):
    """The time for which one candidate leads."""

    def __init__(self, hold: H, stop: Flag) -> None:
        self.hold = hold
        self._stop = stop

    @property
    def ended(self) -> bool:
        """Whether the lease is lost or released, or `stop()` has been called. Needs no I/O."""
        return self._stop.is_set or self.hold._over

    async def _wait(self, timeout: object) -> bool:
        await self.hold._sleep(arguments.wait_time(timeout), self._stop)
        return self.ended

    def _explains(self, error: BaseException) -> bool:
        """Whether an exception from `lead` only says that this term's hold is lost or cut off."""
        if isinstance(error, BaseExceptionGroup):
            return all(map(self._explains, error.exceptions))
        ours = isinstance(error, LockError) and error.name == self.hold.name
        return ours and (
            isinstance(error, Unavailable) or (isinstance(error, LockLost) and self.hold.lost)
        )

    def _resigned(self, error: BaseException | None, lost_before: bool) -> bool:
        """After the release, given what `lead` raised: whether to campaign again.

        Raises what `run` is to pass on.
        """
        hold, log = self.hold, self.hold._session.runtime.log
        if (loss := hold._loss()) and not lost_before:  # Nobody has been told yet.
            log(logging.WARNING, "%s", loss)
        if error is not None and not self._explains(error):
            if loss is not None:
                error.add_note(str(loss))
            raise error
        if error is not None and loss is None:
            log(logging.WARNING, "the leader has resigned in an outage: %s", error)
        return (error is not None or loss is not None) and not self._stop.is_set


class BaseElection:
    """The leader is the holder of a fair lock, and the candidates are its waiters."""

    def __init__(self, client: BaseClient[Any], name: str, value: object, ttl: object) -> None:
        arguments.text(name)
        encoded = arguments.text(value, "value", least=0, most=LONGEST_VALUE)
        options = replace(client._defaults, where=caller())  # `run` is often a whole task.
        if ttl is not None:
            options = replace(options, ttl=arguments.lease(ttl, "ttl"))
        self.name = name
        self._client = client
        self._stop = Flag()
        self._target = Candidacy(
            name, LEADER, options, value=b"\0" + encoded, stop=self._stop, patience=math.inf
        )
        self._grace = 0.0

    def stop(self, grace: Duration = 0) -> None:
        """End the campaign or the term, and any `watch()`. From any thread, or a signal handler.

        It is final, and does not wait: `run` returns when `lead` has, and keeps the lease until
        then. In asyncio `lead` is cancelled after `grace`, once.
        """
        if not (seconds := arguments.seconds(grace, "grace")) >= 0:
            raise ValueError(f"grace must be 0 or more, not {grace!r}")
        self._grace = seconds
        self._stop.set()

    def __repr__(self) -> str:
        return f"<Election {self.name!r}>"

    async def _campaign(self, hold_class: type[H]) -> H | None:
        """Wait to win. `None` if it is stopped."""
        if self._stop.is_set:
            return None
        session = self._client._session(self.name)
        asked_at.set(self._target.options.where)
        claim = await take(session, self._target, current_owner(), math.inf)
        if isinstance(claim, Busy):
            return None
        if self._stop.is_set:
            with contextlib.suppress(LockLost):
                await release_once(session, claim)
            return None
        with session.runtime.mutex:
            session.stoppable.update(claim.claims)
        return hold_class._of(session, claim)

    async def _see(self, kind: type[Question], ticket: int, wait: Wait) -> Sight:
        session, owner = self._client._session(self.name), current_owner()
        asked_at.set(self._target.options.where)
        question = about(session, self._target, owner, kind, ticket)
        return await watch(session, question, wait, "election", (self._target, owner))

    async def _leader(self) -> Leader | None:
        session = self._client._session(self.name)
        question = about(session, self._target, current_owner(), HoldBegun)
        sight = await look(session, question, self.name, "election")
        return decode_leader(sight.token, sight.terms)


class Changes:
    """Follows the holds of an election's name, each with a greater token than the last."""

    def __init__(self, election: BaseElection) -> None:
        self.leader: Leader | None = None
        self._see, self._stop = election._see, election._stop
        self._wait = Wait(election.name, math.inf, math.inf, patience=math.inf, stop=self._stop)
        self._token = 0  # The greatest so far.
        self._held = self._begun = False

    async def next(self) -> bool:
        """Wait until `leader` is another. False if the election is stopped first."""
        while not self._stop.is_set:
            # The first look waits for the holds up to token 1 to end, and so returns at once.
            kind = HoldBegun if self._begun and not self._held else HoldsEnded
            sight = await self._see(kind, self._token or 1, self._wait)
            self._held = sight.token > self._token
            self._token = max(self._token, sight.token)
            leader = decode_leader(sight.token, sight.terms) if self._held else None
            if leader != self.leader or not self._begun:
                self._begun, self.leader = True, leader
                break
        return not self._stop.is_set
