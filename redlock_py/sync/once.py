"""Running a block or a function once in a while, on whichever host comes first."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from redlock_py.api.hold import running_under
from redlock_py.api.naming import finished, is_async
from redlock_py.api.once import BaseOnce
from redlock_py.runtime.threads import drive
from redlock_py.stores.results import Busy
from redlock_py.sync.hold import Hold
from redlock_py.sync.lock import Lock

P = ParamSpec("P")
R = TypeVar("R")


class Once(BaseOnce[Lock]):
    """As a block it gives the `Hold`, or `None`. As a decorator, a skipped call returns `None`."""

    def __enter__(self) -> Hold | None:
        frame = sys._getframe().f_back
        block = self._lock()._open(0, self._blocks, frame, self._take)
        if isinstance(block, Busy):
            self._blocks.append(self._skip(block, frame))
            return None
        self._begin(block)
        hold: Hold = block.hold
        return hold

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        block = self._take_block(sys._getframe().f_back)
        if block.hold is not None:
            self._end(block, error)
            drive(self._lock()._leave(block, error))

    def __call__(self, function: Callable[P, R]) -> Callable[P, R | None]:
        once_for = self._for_calls_of(function)
        if is_async(function):
            raise TypeError("a sync client cannot run an async def: use redlock_py.asyncio.Client")

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R | None:
            with once_for(*args, **kwargs) as hold:
                if hold is None:
                    return None
                with running_under(hold):
                    return finished(function(*args, **kwargs), function)

        return call
