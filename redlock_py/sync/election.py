"""Leader election."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from redlock_py.api.arguments import Duration
from redlock_py.api.election import BaseElection, BaseTerm, Changes
from redlock_py.api.naming import is_async
from redlock_py.errors import LockLost, NotOwner
from redlock_py.info import Leader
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
        """Campaign, and call `lead(term)` on winning. After a lost lease, campaign again.

        If `lead` returns or raises by itself, this resigns and passes that on. It also returns
        after `stop()`, once `lead` has.
        """
        if not callable(lead) or is_async(lead):
            raise TypeError(f"lead must be a plain function that takes the term, not {lead!r}")
        while hold := drive(self._campaign(Hold)):
            term = Term(hold, self._stop)
            try:
                result = lead(term)
                if self._stop.is_set or not hold.lost:
                    return result
            except BaseException as error:
                if not term._explains(error):
                    raise
            finally:
                with contextlib.suppress(LockLost, NotOwner):
                    hold.release()
        return None

    def leader(self) -> Leader | None:
        """Who leads now, if anybody. It needs no campaign."""
        return drive(self._leader())

    def watch(self) -> Iterator[Leader | None]:
        """The present leader, and then each change. It may skip a term, but never goes back."""
        changes = Changes(self)
        while True:
            yield drive(changes.next())
