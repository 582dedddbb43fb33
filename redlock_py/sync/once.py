"""Running a block or a function once in a while, on whichever host comes first."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from redlock_py.api.hold import running_under
from redlock_py.api.naming import finished, is_async
from redlock_py.owners.blocks import Block
from redlock_py.recipes.once import BaseOnce
from redlock_py.runtime.threads import drive
from redlock_py.stores.results import Busy
from redlock_py.sync.hold import Hold
from redlock_py.sync.lock import Lock

P = ParamSpec("P")
R = TypeVar("R")


class Once(BaseOnce[Lock]):
    """As a block it gives the `Hold`, or `None`. As a decorator, a skipped call returns `None`."""

    def __enter__(self) -> Hold | None:
        frame, opened = sys._getframe().f_back, list[Block]()
        try:
            block = self._lock._open(0, opened, frame, self._take)
            if isinstance(block, Busy):
                opened.append(block := self._skip(block, frame))
            else:
                self._begin(block)
            self._lock._blocks.append(block)
            hold: Hold | None = block.hold
            return hold
        except BaseException as interrupt:  # From a signal handler: the exit will not be run.
            for block in opened:
                with contextlib.suppress(ValueError):
                    self._lock._blocks.remove(block)
                if block.hold is not None:
                    self._take_back(block)
                    drive(self._lock._leave(block, interrupt))
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        block = self._lock._take_block(sys._getframe().f_back)
        if block.hold is not None:
            try:
                self._end(block, error)
            finally:
                drive(self._lock._leave(block, error))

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
