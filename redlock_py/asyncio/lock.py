"""The handle that every primitive returns."""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable
from types import FrameType
from typing import TYPE_CHECKING

from redlock_py.api.arguments import Default, Duration, acquire_time, wait_time
from redlock_py.api.handle import BaseLock
from redlock_py.api.hold import Take, take
from redlock_py.asyncio.guard import Guard
from redlock_py.asyncio.hold import Hold
from redlock_py.core.state import Owner
from redlock_py.core.where import asked_at, caller
from redlock_py.errors import LockLost
from redlock_py.owners.blocks import Block
from redlock_py.owners.identity import current_owner
from redlock_py.recipes.wait_free import wait_free
from redlock_py.runtime import Coro
from redlock_py.stores.results import Busy


class Lock(BaseLock[Hold]):
    """Cheap to make, and safe to share. The owner is the calling task.

    `acquire`, `release` and `owned` bind their owner when they are called, not when they are
    awaited, so they may be passed to `wait_for` or `shield`.
    """

    __slots__ = ()
    _hold_class = Hold

    def acquire(
        self, blocking: bool = True, timeout: Duration | Default | None = Default.DEFAULT
    ) -> Coro[bool]:
        """As `threading.RLock.acquire`. `False` means that somebody else has it."""
        wait = acquire_time(blocking, timeout, self._target.options.timeout)
        return self._acquire(current_owner(), wait, self._target.options.where or caller())

    def release(self) -> Coro[None]:
        """Undo one acquire by this owner. Raises `NotOwner`, or `LockLost` if it was lost."""
        return self._release(current_owner())

    async def locked(self) -> bool:
        """Whether anyone holds it. Asks the server."""
        return await self._locked()

    def wait_free(self, timeout: Duration | None = None) -> Coro[bool]:
        """Wait until the holds that the name has now have ended, and take nothing.

        `False` if the time is up first. All such waiters wake together, and delay nobody.
        """
        return self._wait_free(current_owner(), wait_time(timeout), caller())

    def owned(self) -> Coro[bool]:
        """Whether this owner holds it, and has not lost it."""
        owner = current_owner()

        async def owned() -> bool:
            return self._owned(owner)

        return owned()

    @contextlib.asynccontextmanager
    async def attempt(self) -> AsyncIterator[Hold | None]:
        """Try once, without waiting. Gives the `Hold`, or `None` if the lock is busy."""
        block = await self._open(0)
        if isinstance(block, Busy):
            yield None
            return
        self._guard(block)
        try:
            yield block.hold
        except BaseException as error:
            await self._close(block, error)
            raise
        await self._close(block, None)

    async def __aenter__(self) -> Hold:
        frame = sys._getframe().f_back
        block = await self._open(self._target.options.timeout, frame)
        if isinstance(block, Busy):
            raise self._timeout_error(block)
        self._guard(block)
        self._blocks.append(block)
        hold: Hold = block.hold
        return hold

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._close(self._take_block(sys._getframe().f_back), error)

    async def _acquire(self, owner: Owner, timeout: float, where: bytes) -> bool:
        asked_at.set(where)
        outcome = await take(self._client._session(self.name), self._target, owner, timeout)
        return not isinstance(outcome, Busy)

    async def _wait_free(self, owner: Owner, timeout: float, where: bytes) -> bool:
        session = self._client._session(self.name)
        return await wait_free(session, self._parts, owner, timeout, where)

    async def _release(self, owner: Owner) -> None:
        if (hold := self._hold_of(owner)) is None:
            raise self._not_held()
        await hold.release()

    async def _open(
        self, timeout: float, frame: FrameType | None = None, take: Take = take
    ) -> Block | Busy:
        me, session = current_owner(acting=False), self._client._session(self.name)
        asked_at.set(self._target.options.where or caller(frame))
        outcome = await take(session, self._target, me.acting_as or me, timeout)
        if isinstance(outcome, Busy):
            return outcome
        (block := Block(Hold._of(session, outcome), me, frame)).begin()
        return block

    async def _enter(self) -> Block:
        block = await self._open(self._target.options.timeout)
        if isinstance(block, Busy):
            raise self._timeout_error(block)
        return block

    def _guard(self, block: Block) -> None:
        if self._target.options.cancel_on_loss:
            block.guard = Guard(block.hold)

    async def _close(self, block: Block, leaving: BaseException | None) -> None:
        guard: Guard | None = block.guard
        hold: Hold = block.hold
        loss = None
        if guard is not None and guard.disarm(leaving) and (loss := hold._loss()):
            loss = leaving if isinstance(leaving, LockLost) else loss
            loss.interrupted = guard.fired
            try:
                await guard.absorb()
            except BaseException as cancel:
                await hold._after_threads(self._leave(block, cancel))
                raise
        await hold._after_threads(self._leave(block, loss or leaving))
        if loss is not None and loss is not leaving:
            raise loss from leaving


if TYPE_CHECKING:

    class TokenlessHold(Hold):
        """One of a `simple_lock` or `redisson_lock`, whose formats have no token."""

        token: None  # type: ignore[assignment]

    class TokenlessLock(Lock):
        """A `Lock` whose holds are those. Only type checkers tell the two apart."""

        hold: TokenlessHold | None
        attempt: Callable[[], contextlib.AbstractAsyncContextManager[TokenlessHold | None]]  # type: ignore[assignment]

        async def __aenter__(self) -> TokenlessHold: ...

else:
    TokenlessLock = Lock
