"""Leader election."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from redlock_py.api.arguments import Duration
from redlock_py.api.naming import finished, is_async
from redlock_py.errors import LockLost, NotOwner
from redlock_py.info import Leader
from redlock_py.recipes.election import BaseElection, BaseTerm, Changes
from redlock_py.runtime.threads import drive
from redlock_py.sync.hold import Hold

R = TypeVar("R")


class Term(BaseTerm[Hold]):
    """The time for which this process leads."""

    def wait(self, timeout: Duration | None = None) -> bool:
        """Sleep until the term has ended (`True`), or the time is up (`False`)."""
        return drive(self._wait(timeout))


class Election(BaseElection):
    """One candidate in an election, or only an onlooker."""

    def run(self, lead: Callable[[Term], R]) -> R | None:
        """Campaign, and call `lead(term)` on winning.

        If `lead` returns or raises by itself, this resigns and passes that on. It campaigns again
        if the lease was lost, or an outage of the term's hold ended `lead`. After `stop()` it
        returns, once `lead` has.
        """
        if not callable(lead) or is_async(lead):
            raise TypeError(f"lead must be a plain function that takes the term, not {lead!r}")
        while hold := drive(self._campaign(Hold)):
            result, leaving, term = None, None, Term(hold, self._stop)
            try:
                result = finished(lead(term), lead)
            except BaseException as error:
                leaving = error
            finally:
                lost = hold.lost
                with contextlib.suppress(LockLost, NotOwner):
                    hold.release()
            if not term._resigned(leaving, lost):
                return result
        return None

    def leader(self) -> Leader | None:
        """Who leads now, if anybody. It needs no campaign."""
        return drive(self._leader())

    def watch(self) -> Iterator[Leader | None]:
        """The present leader, and then each change, until `stop()`. It may skip a term."""
        changes = Changes(self)
        while drive(changes.next()):
            yield changes.leader
