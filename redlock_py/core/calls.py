"""The verb `call`: send a request again until it is answered, or the caller's time is up."""

import contextlib
import logging
import math
from collections.abc import Callable
from typing import NamedTuple

from redlock_py.core.events import Events
from redlock_py.core.flag import Flag
from redlock_py.errors import LockError, NotPrimary, Outage, Stalled
from redlock_py.runtime import REQUEST_TIMEOUT, Coro, Runtime, T
from redlock_py.stores.base import Store

LONGEST_TIMEOUT = 5.0  # For a request, after several have failed.
LONGEST_BACKOFF = 0.25
CLEAN_UP_TIMEOUT = 0.25
FAILURES_TO_WARN = 5  # In a row, of a call that has the patience to go on in silence.

Attempt = Callable[[float], Coro[T | LockError]]
"""Sends a request with the timeout given, and returns its result or its error."""


class Wait(NamedTuple):
    """How long a caller goes on."""

    name: str
    deadline: float
    outage_limit: float  # With no deadline, it gives up when an outage has lasted this long.
    patience: float = 0.0  # It rides one out for so long even past that, and at first contact.
    stop: Flag | None = None  # Ends it, as if the time were up.
    on_outage: Callable[[Outage, float], None] | None = None  # Is told of one, and when it began.

    @property
    def stopped(self) -> bool:
        return self.stop is not None and self.stop.is_set

    def gives_up_at(self, outage_since: float) -> float:
        limit = self.deadline if self.deadline < math.inf else outage_since + self.outage_limit
        return max(limit, outage_since + self.patience)

    def outage_began(self, sent: float, now: float) -> float:
        """For a request that has failed. It may have spent seconds in a replica's grace first,
        which must not use up the patience."""
        return max(sent, now - REQUEST_TIMEOUT) if self.patience else sent


def allowance(failures: int, time_left: float) -> float:
    """The timeout for a request. After a failure, the server may be slow rather than gone."""
    allowed = min(REQUEST_TIMEOUT * (1 + failures), LONGEST_TIMEOUT)
    return max(min(allowed, time_left), REQUEST_TIMEOUT)


def backoff(failures: int) -> float:
    return min(0.01 * failures**2, LONGEST_BACKOFF)


class Calls:
    """A session's way of riding out outages."""

    def __init__(
        self, runtime: Runtime, store: Store, events: Events, check_open: Callable[[], None]
    ) -> None:
        self._runtime = runtime
        self._store = store
        self._events = events
        self._check_open = check_open

    async def call(self, attempt: Attempt[T], wait: Wait) -> T:
        clock, failures, since = self._runtime.clock, 0, math.inf
        while True:
            self._check_open()
            sent = clock()
            result = await attempt(allowance(failures, wait.gives_up_at(since) - sent))
            if not isinstance(result, LockError):
                return result
            failures, since = failures + 1, min(since, wait.outage_began(sent, clock()))
            if goes_on := self.rides_out(result, wait, failures, since):
                pause = min(backoff(failures), wait.gives_up_at(since) - clock())
                await self._runtime.signal().wait(max(pause, 0))
                goes_on = not wait.stopped and clock() < wait.gives_up_at(since)
            if wait.on_outage and isinstance(result, Outage):
                wait.on_outage(result, since)
            if not goes_on:
                raise result

    def rides_out(self, error: LockError, wait: Wait, failures: int, since: float) -> bool:
        """Whether to try again. Until the server has answered for the first time, a refusal is
        final, as the address may be wrong. Silence is not."""
        now = self._runtime.clock()
        if isinstance(error, Outage | NotPrimary) and now < since + wait.patience:
            if failures == FAILURES_TO_WARN:
                self._runtime.log(logging.WARNING, "lock %r: still trying: %s", wait.name, error)
                if wait.patience == math.inf:  # No error will ever tell of it.
                    self._events.unavailable(wait.name, now - since, str(error))
            return True
        may_pass = isinstance(error, Outage if self._store.reached else Stalled)
        return may_pass and now < wait.gives_up_at(since)

    async def undo(self, attempt: Attempt[object], cause: BaseException, wait: Wait) -> None:
        """Withdraw what a call that has failed may have left. It makes one brief try, even if it is
        cancelled again, and any further ones in the background."""

        async def keep_trying() -> None:
            with contextlib.suppress(LockError):
                await self.call(attempt, wait)

        async def try_now() -> None:
            if isinstance(await attempt(CLEAN_UP_TIMEOUT), Outage) and wait.outage_limit:
                self._runtime.spawn("redlock-request", keep_trying)

        if not isinstance(cause, GeneratorExit):  # A collected coroutine cannot await.
            await self._runtime.shielded(try_now())
