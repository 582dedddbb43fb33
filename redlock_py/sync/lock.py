"""The handle that every primitive returns."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import TracebackType
from typing import TYPE_CHECKING

from redlock_py.core.arguments import Default, Duration, acquire_time
from redlock_py.core.handle import BaseLock, Block
from redlock_py.core.hold import release_once
from redlock_py.core.owner import current_owner
from redlock_py.protocols.store import Busy
from redlock_py.runtime.threads import drive
from redlock_py.sync.hold import Hold

if TYPE_CHECKING:
    from redlock_py.sync.client import SyncClient


class Lock(BaseLock[Hold]):
    """Cheap to make, and safe to share. The owner is the calling thread, greenlet or task."""

    __slots__ = ()
    _client: SyncClient

    def acquire(
        self, blocking: bool = True, timeout: Duration | Default | None = Default.DEFAULT
    ) -> bool:
        """As `threading.RLock.acquire`. `False` means that somebody else has it."""
        target = self._target
        wait = acquire_time(blocking, timeout, target.options.timeout)
        outcome = drive(target.acquire(self._client._engine, current_owner(), wait))
        return not isinstance(outcome, Busy)

    def release(self) -> None:
        """Undo one acquire by this owner. Raises `NotOwner`, or `LockLost` if it was lost."""
        drive(release_once(self._to_release(current_owner())))

    def locked(self) -> bool:
        """Whether anyone holds it. Asks the server."""
        return drive(self._target.locked(self._client._engine))

    def owned(self) -> bool:
        """Whether this owner holds it, and has not lost it."""
        return self._owned(current_owner())

    @contextlib.contextmanager
    def attempt(self) -> Iterator[Hold | None]:
        """Try once, without waiting. Gives the `Hold`, or `None` if the lock is busy."""
        block = self._open(0, [])
        if isinstance(block, Busy):
            yield None
            return
        try:
            yield block.hold
        except BaseException as error:
            drive(self._leave(block, error))
            raise
        drive(self._leave(block, None))

    def __enter__(self) -> Hold:
        block = self._open(self._target.options.timeout, self._blocks)
        if isinstance(block, Busy):
            raise self._timeout_error(block)
        hold: Hold = block.hold
        return hold

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        drive(self._leave(self._take_block(), error))

    def _open(self, timeout: float, blocks: list[Block]) -> Block | Busy:
        me = current_owner(acting=False)
        outcome = drive(self._target.acquire(self._client._engine, me.acting_as or me, timeout))
        if isinstance(outcome, Busy):
            return outcome
        block = None
        try:
            blocks.append(block := Block(outcome, me))
        except BaseException as interrupt:  # From a signal handler: the exit will not be run.
            if block in blocks:
                blocks.remove(block)
            drive(self._release_for(outcome, interrupt))
            raise
        return block
