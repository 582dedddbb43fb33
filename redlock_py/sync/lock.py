"""The handle that every primitive returns."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import TYPE_CHECKING

from redlock_py.core.arguments import Default, Duration, acquire_time
from redlock_py.core.custody import Custody
from redlock_py.core.handle import BaseLock
from redlock_py.core.hold import release_once
from redlock_py.core.owner import current_owner
from redlock_py.core.pairing import Block
from redlock_py.protocols.store import Busy
from redlock_py.runtime.threads import drive
from redlock_py.sync.hold import Hold

if TYPE_CHECKING:
    from redlock_py.sync.client import SyncClient


class Lock(BaseLock[Hold]):
    """Cheap to make, and safe to share. The owner is the calling thread, task or pool job."""

    __slots__ = ("_custody",)  # Unset until the first `acquire()`, as `with` has no use for it.
    _client: SyncClient
    _custody: Custody

    def acquire(
        self, blocking: bool = True, timeout: Duration | Default | None = Default.DEFAULT
    ) -> bool:
        """As `threading.RLock.acquire`. `False` means that somebody else has it."""
        target = self._target
        wait = acquire_time(blocking, timeout, target.options.timeout)
        owner, engine = current_owner(), self._client._engine
        held = drive(target.acquire(engine, owner, wait))
        if isinstance(held, Busy):
            return False
        try:
            with engine.mutex:
                if not hasattr(self, "_custody"):
                    self._custody = Custody()
                self._custody.add(held)
        except BaseException as interrupt:  # From a signal handler: the caller will not release.
            drive(self._release_for(held, interrupt))
            raise
        return True

    def release(self) -> None:
        """Undo one acquire by this owner, or else the oldest that stayed with this handle.

        Raises `NotOwner` if there is neither, and `LockLost` if the hold was lost.
        """
        owner = current_owner()
        held = self._held_by(owner)
        if custody := getattr(self, "_custody", None):
            if held is None:
                held = drive(custody.take_oldest(self._client._engine))
            else:
                with held.engine.mutex:
                    custody.remove(held)
        drive(release_once(held or self._to_release(owner)))

    def locked(self) -> bool:
        """Whether anyone holds it. Asks the server."""
        return drive(self._target.locked(self._client._engine))

    def owned(self) -> bool:
        """Whether this owner holds it, and has not lost it."""
        return self._owned(current_owner())

    @contextlib.contextmanager
    def attempt(self) -> Iterator[Hold | None]:
        """Try once, without waiting. Gives the `Hold`, or `None` if the lock is busy."""
        block = self._open(0, [], None)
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
        block = self._open(self._target.options.timeout, self._blocks, sys._getframe().f_back)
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
        drive(self._leave(self._take_block(sys._getframe().f_back), error))

    def _open(self, timeout: float, blocks: list[Block], frame: FrameType | None) -> Block | Busy:
        me = current_owner(acting=False)
        outcome = drive(self._target.acquire(self._client._engine, me.acting_as or me, timeout))
        if isinstance(outcome, Busy):
            return outcome
        block = None
        try:
            blocks.append(block := Block(outcome, me, frame))
            block.begin()
        except BaseException as interrupt:  # From a signal handler: the exit will not be run.
            if block in blocks:
                blocks.remove(block)
            if block is not None:
                block.end()
            drive(self._release_for(outcome, interrupt))
            raise
        return block
