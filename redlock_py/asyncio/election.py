"""Leader election."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from redlock_py.api.arguments import Duration
from redlock_py.asyncio.guard import Guard
from redlock_py.asyncio.hold import Hold
from redlock_py.errors import LockLost, NotOwner
from redlock_py.info import Leader
from redlock_py.recipes.election import BaseElection, BaseTerm, Changes

R = TypeVar("R")


class Term(BaseTerm[Hold]):
    """The time for which this process leads. `lead` is cancelled when it ends."""

    async def wait(self, timeout: Duration | None = None) -> bool:
        """Sleep until the term has ended (`True`), or the time is up (`False`)."""
        return await self._wait(timeout)


class Election(BaseElection):
    """One candidate in an election, or only an onlooker."""

    async def run(self, lead: Callable[[Term], Awaitable[R]]) -> R | None:
        """Campaign, and await `lead(term)` on winning.

        If `lead` returns or raises by itself, this resigns and passes that on. It campaigns again
        if the lease was lost, or an outage of the term's hold ended `lead`. After `stop()` it
        returns, once `lead` has.
        """
        if not callable(lead):
            raise TypeError(f"lead must be an async def that takes the term, not {lead!r}")
        while hold := await self._campaign(Hold):
            result, leaving, term = None, None, Term(hold, self._stop)
            try:
                result = await self._serve(lead, term)
            except BaseException as error:
                leaving = error
            finally:
                lost = hold.lost
                with contextlib.suppress(LockLost, NotOwner):
                    await hold.release()
            if not term._resigned(leaving, lost):
                return result
        return None

    async def leader(self) -> Leader | None:
        """Who leads now, if anybody. It needs no campaign."""
        return await self._leader()

    async def watch(self) -> AsyncIterator[Leader | None]:
        """The present leader, and then each change, until `stop()`. It may skip a term."""
        changes = Changes(self)
        while await changes.next():
            yield changes.leader

    async def _serve(self, lead: Callable[[Term], Awaitable[R]], term: Term) -> R | None:
        """Await `lead`, and cancel it if the term ends first. Those cancels go no further."""
        guard = Guard(term.hold)
        leaving: BaseException | None = None
        self._stop.sleepers.append(on_stop := lambda: guard.cancel_once(self._grace))
        try:
            if term.ended:
                return None
            if not inspect.isawaitable(leading := lead(term)):
                raise TypeError("lead must be an async def: for a plain one, use redlock_py.Client")
            return await leading
        except BaseException as error:
            leaving = error
        finally:
            self._stop.sleepers.remove(on_stop)
            ours = guard.disarm(leaving)
            if not isinstance(leaving, GeneratorExit):
                await guard.absorb()
        if not (ours and _only_cancels(leaving)):
            raise leaving
        return None


def _only_cancels(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_only_cancels, error.exceptions))
    return isinstance(error, asyncio.CancelledError)
