"""A hold, and its fenced pipeline."""

import functools
from collections.abc import Awaitable, Callable, Generator
from typing import Any, ParamSpec, Self, cast

from redlock_py.api.arguments import Duration
from redlock_py.api.hold import BaseHold, release_once
from redlock_py.api.pipeline import BasePipeline
from redlock_py.asyncio.threads import Work, outwait
from redlock_py.core.session import Session
from redlock_py.errors import NotOwner
from redlock_py.recipes.transfer import detach
from redlock_py.runtime import Coro, T
from redlock_py.runtime.loop import LoopRuntime

P = ParamSpec("P")


def at_home(session: Session, job: Coro[T]) -> Awaitable[T]:
    """A hold's requests run on the loop that took it, whichever loop asks."""
    return cast(LoopRuntime, session.runtime).run(job)


class Pipeline(BasePipeline):
    """Redis commands that are applied, in one atomic step, only if the hold still stands."""

    async def execute(self, raise_on_error: bool = True) -> list[Any]:
        """Apply the queued commands, or raise `LockLost` and apply none. Never sent twice."""
        return await at_home(self._hold._session, self._execute(raise_on_error))

    def __await__(self) -> Generator[Any, None, Self]:
        """As in redis-py, awaiting a queued command is allowed, and does nothing."""
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.reset()


class Hold(BaseHold):
    """One owner's possession of a lock, from its first acquire to its last release.

    `on_lost` callbacks run on the event loop, and may be `async def`.
    """

    __slots__ = ("_works",)  # Unset until the first `to_thread`.
    _works: set[Work]

    async def extend(self, ttl: Duration | None = None) -> None:
        """Make the remaining lease at least `ttl`, by default the lock's. Never shortens it."""
        await at_home(self._session, self._extend(ttl))

    async def release(self) -> None:
        """Undo one acquire, from any task."""
        await self._after_threads(release_once(self._session, self._held))

    async def detach(self, ttl: Duration) -> str:
        """Give the hold up, and keep the name locked for `ttl`. Returns what `adopt` takes."""
        if cancel := await outwait(getattr(self, "_works", ())):
            raise cancel
        return await at_home(self._session, detach(self, ttl))

    async def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Sleep until the hold is lost (`True`), or is released or the time is up (`False`)."""
        return await self._wait_lost(timeout)

    async def to_thread(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """As `asyncio.to_thread`, but a cancel, a loss and the last release wait for its end."""
        self.check()
        if not self._held.depth:
            raise NotOwner(f"lock {self.name!r} was released already", name=self.name)
        work = Work(self, functools.partial(function, *args, **kwargs))
        works = self._works = getattr(self, "_works", set())
        works.add(work)
        work.done.add_done_callback(lambda _: works.discard(work))
        if cancel := await outwait([work]):
            raise cancel from work.error
        work.done.result()  # The executor may have been shut down.
        if work.error is not None:
            raise work.error
        return cast(T, work.result)

    def pipeline(self) -> Pipeline:
        """Queue Redis writes that the server applies only while this hold stands."""
        return Pipeline(self)

    def _after_threads(self, release: Coro[None]) -> Awaitable[None]:
        """Run a release, but not over work that other tasks have begun with `to_thread`."""
        if self._held.depth == 1 and getattr(self, "_works", None):
            return self._outwait_and(release)
        return at_home(self._session, release)

    async def _outwait_and(self, release: Coro[None]) -> None:
        cancel = await outwait(self._works)
        try:
            await at_home(self._session, release)
        finally:
            if cancel is not None:
                raise cancel
