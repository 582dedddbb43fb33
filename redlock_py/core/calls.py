"""The verb `call`: send a request again until it is answered, or the caller's time is up."""

import math
from collections.abc import Callable
from typing import NamedTuple

from redlock_py.errors import LockError, Outage, Stalled
from redlock_py.runtime import REQUEST_TIMEOUT, Coro, Runtime, T
from redlock_py.stores.base import Store

LONGEST_TIMEOUT = 5.0  # For a request, after several have failed.
LONGEST_BACKOFF = 0.25

Attempt = Callable[[float], Coro[T | LockError]]
"""Sends a request with the timeout given, and returns its result or its error."""


class Wait(NamedTuple):
    """How long a caller goes on."""

    deadline: float
    outage_limit: float  # With no deadline, it gives up when an outage has lasted this long.


def allowance(failures: int, time_left: float) -> float:
    """The timeout for a request. After a failure, the server may be slow rather than gone."""
    allowed = min(REQUEST_TIMEOUT * (1 + failures), LONGEST_TIMEOUT)
    return max(min(allowed, time_left), REQUEST_TIMEOUT)


def backoff(failures: int) -> float:
    return min(0.01 * failures**2, LONGEST_BACKOFF)


async def call(
    runtime: Runtime, store: Store, check_open: Callable[[], None], attempt: Attempt[T], wait: Wait
) -> T:
    """Until the server has answered for the first time, a refusal is final: the address may be
    wrong. Silence is always ridden out."""
    deadline = wait.deadline if wait.deadline < math.inf else runtime.clock() + wait.outage_limit
    failures = 0
    while True:
        check_open()
        result = await attempt(allowance(failures, deadline - runtime.clock()))
        if not isinstance(result, LockError):
            return result
        if not isinstance(result, Outage if store.reached else Stalled):
            raise result
        failures += 1
        if (left := deadline - runtime.clock()) > 0:
            await runtime.signal().wait(min(backoff(failures), left))
        if runtime.clock() >= deadline:
            raise result
