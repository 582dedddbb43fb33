"""Running a block or a function once in a while, on whichever host comes first."""

import functools
import sys
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

from redlock_py.api.hold import running_under
from redlock_py.api.naming import finished, is_async
from redlock_py.asyncio.hold import Hold
from redlock_py.asyncio.lock import Lock
from redlock_py.recipes.once import BaseOnce
from redlock_py.runtime import Coro
from redlock_py.stores.results import Busy

P = ParamSpec("P")
R = TypeVar("R")


class Once(BaseOnce[Lock]):
    """As a block it gives the `Hold`, or `None`. As a decorator, a skipped call returns `None`."""

    async def __aenter__(self) -> Hold | None:
        frame, lock = sys._getframe().f_back, self._lock
        block = await lock._open(0, frame, self._take)
        if isinstance(block, Busy):
            lock._blocks.append(self._skip(block, frame))
            return None
        lock._guard(block)
        lock._blocks.append(block)
        self._begin(block)
        hold: Hold = block.hold
        return hold

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        block = self._lock._take_block(sys._getframe().f_back)
        if block.hold is not None:
            if not (block.guard and block.guard.fired):  # Else it may have swallowed the cancel.
                self._end(block, error)
            await self._lock._close(block, error)

    def __call__(self, function: Callable[P, Awaitable[R]]) -> Callable[P, Coro[R | None]]:
        once_for = self._for_calls_of(function)
        if not is_async(function):
            raise TypeError("an asyncio client can run only an async def: use redlock_py.Client")

        @functools.wraps(function)
        async def call(*args: P.args, **kwargs: P.kwargs) -> R | None:
            async with once_for(*args, **kwargs) as hold:
                if hold is None:
                    return None
                with running_under(hold):
                    return finished(await function(*args, **kwargs), function)

        return call
