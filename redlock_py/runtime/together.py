"""Ways to wait for other jobs, built on `Runtime`."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from redlock_py.errors import LockError, Stalled
from redlock_py.runtime import Coro, Runtime, Signal, T

LONGEST_NAP = 0.1


async def wait_awake(runtime: Runtime, signal: Signal, left: float) -> float:
    """Wait a while for the signal, and return what is left of a timeout.

    A spell in which the event loop was blocked counts for little, as the jobs could not run in it.
    """
    began, nap = runtime.clock(), min(left, LONGEST_NAP)
    await signal.wait(nap)
    return left - min(runtime.clock() - began, nap)


class SingleFlight:
    """Runs a job once for all callers that overlap. They share its failure too."""

    def __init__(self, runtime: Runtime, job: Callable[..., Coro[None]]) -> None:
        self._runtime = runtime
        self._job = job
        self._mutex = runtime.mutex
        self._followers: list[Signal] | None = None
        self._outcome: LockError | bool = False

    async def run(self, *arguments: object, follow_for: float = math.inf) -> None:
        """The job gets the arguments of the caller that runs it. Others wait for a time at most."""
        while True:
            signal = self._runtime.signal()
            with self._mutex:
                if self._followers is None:
                    followers = self._followers = []
                    break
                self._followers.append(signal)
            if not await signal.wait(min(follow_for, 60)) and follow_for < 60:
                raise Stalled("the server did not answer in time")
            if isinstance(outcome := self._outcome, LockError):
                raise type(outcome)(str(outcome))
            if outcome:
                return
        outcome = False  # Stays so if this caller is cancelled: a follower then takes over.
        try:
            await self._job(*arguments)
            outcome = True
        except LockError as error:
            outcome = error
            raise
        finally:
            with self._mutex:
                self._outcome, self._followers = outcome, None
            for signal in followers:
                signal.set()


async def gather(
    runtime: Runtime,
    jobs: Sequence[Callable[[], Coro[T]]],
    timeout: float,
    enough: Callable[[list[T | LockError]], bool] = lambda _: False,
) -> list[T | LockError]:
    """Run jobs side by side, until `timeout` or until the results so far are `enough`.

    Each gives its result or its error. One that is not done by then runs on, and is ignored.
    """
    results: dict[int, T | LockError] = {}
    done = runtime.signal()

    async def run(index: int) -> None:
        try:
            results[index] = await jobs[index]()
        except LockError as error:
            results[index] = error
        done.set()

    for index in range(len(jobs)):
        if not runtime.spawn("redlock-request", partial(run, index)):
            await run(index)
    while len(results) < len(jobs) and timeout > 0 and not enough(list(results.values())):
        timeout = await wait_awake(runtime, done, timeout)
    return [results.get(index, Stalled("no reply in time")) for index in range(len(jobs))]
