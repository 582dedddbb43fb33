"""The handle that every primitive returns."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING

from redlock_py.api.arguments import Default, Duration, acquire_time, wait_time
from redlock_py.api.handle import BaseLock
from redlock_py.api.hold import Take, release_once, take
from redlock_py.core.where import asked_at, caller
from redlock_py.owners.blocks import Block
from redlock_py.owners.custody import Custody
from redlock_py.owners.identity import current_owner
from redlock_py.recipes.wait_free import wait_free
from redlock_py.runtime.threads import drive
from redlock_py.stores.results import Busy
from redlock_py.sync.hold import Hold


class Lock(BaseLock[Hold]):
    """Cheap to make, and safe to share. The owner is the calling thread, task or pool job."""

    __slots__ = ("_custody",)  # Unset until the first `acquire()`, as `with` has no use for it.
    _hold_class = Hold
    _custody: Custody

    def acquire(
        self, blocking: bool = True, timeout: Duration | Default | None = Default.DEFAULT
    ) -> bool:
        """As `threading.RLock.acquire`. `False` means that somebody else has it."""
        wait = acquire_time(blocking, timeout, self._target.options.timeout)
        owner, session = current_owner(), self._client._session()
        asked_at.set(self._target.options.where or caller())
        held = drive(take(session, self._target, owner, wait))
        if isinstance(held, Busy):
            return False
        try:
            with session.runtime.mutex:
                if not hasattr(self, "_custody"):
                    self._custody = Custody()
                self._custody.add(held)
        except BaseException as interrupt:  # From a signal handler: the caller will not release.
            drive(self._release_for(session, held, interrupt))
            raise
        return True

    def release(self) -> None:
        """Undo one acquire by this owner, or else the oldest that stayed with this handle.

        Raises `NotOwner` if there is neither, and `LockLost` if the hold was lost.
        """
        owner, session = current_owner(), self._client._session()
        held = self._held_in(session, owner)
        if custody := getattr(self, "_custody", None):
            if held is None:
                held = drive(custody.take_oldest(session))
            else:
                with session.runtime.mutex:
                    custody.remove(held)
        if held is None:
            raise self._not_held()
        drive(release_once(session, held))

    def locked(self) -> bool:
        """Whether anyone holds it. Asks the server."""
        return drive(self._locked())

    def wait_free(self, timeout: Duration | None = None) -> bool:
        """Wait until the holds that the name has now have ended, and take nothing.

        `False` if the time is up first. All such waiters wake together, and delay nobody.
        """
        wait, owner = wait_time(timeout), current_owner()
        return drive(wait_free(self._client._session(), self._parts, owner, wait, caller()))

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

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        drive(self._leave(self._take_block(sys._getframe().f_back), error))

    def _open(
        self, timeout: float, blocks: list[Block], frame: FrameType | None, take: Take = take
    ) -> Block | Busy:
        me, session = current_owner(acting=False), self._client._session()
        asked_at.set(self._target.options.where or caller(frame))
        outcome = drive(take(session, self._target, me.acting_as or me, timeout))
        if isinstance(outcome, Busy):
            return outcome
        block = None
        try:
            blocks.append(block := Block(Hold._of(session, outcome), me, frame))
            block.begin()
        except BaseException as interrupt:  # From a signal handler: the exit will not be run.
            if block in blocks:
                blocks.remove(block)
            if block is not None:
                block.end()
            drive(self._release_for(session, outcome, interrupt))
            raise
        return block


if TYPE_CHECKING:

    class TokenlessHold(Hold):
        """One of a `simple_lock` or `redisson_lock`, whose formats have no token."""

        token: None  # type: ignore[assignment]

    class TokenlessLock(Lock):
        """A `Lock` whose holds are those. Only type checkers tell the two apart."""

        hold: TokenlessHold | None
        attempt: Callable[[], contextlib.AbstractContextManager[TokenlessHold | None]]  # type: ignore[assignment]

        def __enter__(self) -> TokenlessHold: ...

else:
    TokenlessLock = Lock
