"""Two ways for jobs to share a wait, built on `Runtime`."""

from collections.abc import Callable, Sequence
from functools import partial

from redlock_py.errors import LockError, Outage
from redlock_py.runtime import Coro, Runtime, Signal, T


class SingleFlight:
    """Runs a job once for all callers that overlap. They share its failure too."""

    def __init__(self, runtime: Runtime, job: Callable[[], Coro[None]]) -> None:
        self._runtime = runtime
        self._job = job
        self._mutex = runtime.mutex
        self._followers: list[Signal] | None = None
        self._outcome: LockError | bool = False

    async def run(self) -> None:
        while True:
            signal = self._runtime.signal()
            with self._mutex:
                if self._followers is None:
                    followers = self._followers = []
                    break
                self._followers.append(signal)
            await signal.wait(60)
            if isinstance(outcome := self._outcome, LockError):
                raise type(outcome)(str(outcome))
            if outcome:
                return
        outcome = False  # Stays so if this caller is cancelled: a follower then takes over.
        try:
            await self._job()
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
        runtime.spawn("redlock-request", partial(run, index))
    deadline = runtime.clock() + timeout
    while len(results) < len(jobs) and (left := deadline - runtime.clock()) > 0:
        if enough(list(results.values())):
            break
        await done.wait(left)
    return [results.get(index, Outage("no reply in time")) for index in range(len(jobs))]
