"""A hold, and its fenced pipeline."""

from typing import Any, Self

from redlock_py.api.arguments import Duration
from redlock_py.api.hold import BaseHold, release_once
from redlock_py.api.pipeline import BasePipeline
from redlock_py.recipes.transfer import detach
from redlock_py.runtime.threads import drive


class Pipeline(BasePipeline):
    """Redis commands that are applied, in one atomic step, only if the hold still stands."""

    def execute(self, raise_on_error: bool = True) -> list[Any]:
        """Apply the queued commands, or raise `LockLost` and apply none. Never sent twice."""
        return drive(self._execute(raise_on_error))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.reset()


class Hold(BaseHold):
    """One owner's possession of a lock, from its first acquire to its last release."""

    __slots__ = ()

    def extend(self, ttl: Duration | None = None) -> None:
        """Make the remaining lease at least `ttl`, by default the lock's. Never shortens it."""
        drive(self._extend(ttl))

    def release(self) -> None:
        """Undo one acquire, from any thread."""
        drive(release_once(self._session, self._held))

    def detach(self, ttl: Duration) -> str:
        """Give the hold up, and keep the name locked for `ttl`. Returns what `adopt` takes."""
        return drive(detach(self, ttl))

    def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Sleep until the hold is lost (`True`), or is released or the time is up (`False`)."""
        return drive(self._wait_lost(timeout))

    def pipeline(self) -> Pipeline:
        """Queue Redis writes that the server applies only while this hold stands."""
        return Pipeline(self)
