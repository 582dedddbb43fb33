"""Leader election."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from redlock_py.api.arguments import Duration
from redlock_py.api.election import BaseElection, BaseTerm, Changes
from redlock_py.asyncio.guard import Guard
from redlock_py.asyncio.hold import Hold
from redlock_py.errors import LockLost, NotOwner
from redlock_py.info import Leader

R = TypeVar("R")


class Term(BaseTerm[Hold]):
    """The time for which this process leads. `lead` is cancelled when it ends."""

    async def wait(self, timeout: Duration | None = None) -> bool:
        """Sleep until the term has ended (`True`), or the time is up (`False`)."""
        return await self._wait(timeout)


class Election(BaseElection):
    """One candidate in an election, or only an onlooker."""

    async def run(self, lead: Callable[[Term], Awaitable[R]]) -> R | None:
        """Campaign, and await `lead(term)` on winning. After a lost lease, campaign again.

        If `lead` returns or raises by itself, this resigns and passes that on. It also returns
        after `stop()`, once `lead` has.
        """
        if not callable(lead):
            raise TypeError(f"lead must be an async def that takes the term, not {lead!r}")
        while hold := await self._campaign(Hold):
            try:
                result = await self._serve(lead, Term(hold, self._stop))
                if self._stop.is_set or not hold.lost:
                    return result
            finally:
                with contextlib.suppress(LockLost, NotOwner):
                    await hold.release()
        return None

    async def leader(self) -> Leader | None:
        """Who leads now, if anybody. It needs no campaign."""
        return await self._leader()

    async def watch(self) -> AsyncIterator[Leader | None]:
        """The present leader, and then each change. It may skip a term, but never goes back."""
        changes = Changes(self)
        while True:
            yield await changes.next()

    async def _serve(self, lead: Callable[[Term], Awaitable[R]], term: Term) -> R | None:
        """Await `lead`, and cancel it if the term ends first."""
        guard, leaving = Guard(term.hold), None
        self._stop.sleepers.append(guard)
        try:
            if term.ended:
                return None
            if not inspect.isawaitable(leading := lead(term)):
                raise TypeError("lead must be an async def: for a plain one, use redlock_py.Client")
            return await leading
        except BaseException as error:
            leaving = error
        finally:
            self._stop.sleepers.remove(guard)
            ours = guard.disarm(leaving)
            if not isinstance(leaving, GeneratorExit):
                await guard.absorb()
        if not (term._explains(leaving) or (ours and _only_cancels(leaving))):
            raise leaving
        return None


def _only_cancels(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_only_cancels, error.exceptions))
    return isinstance(error, asyncio.CancelledError)
