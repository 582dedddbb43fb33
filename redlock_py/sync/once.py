"""Running a block or a function once in a while, on whichever host comes first."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from redlock_py.api.hold import running_under
from redlock_py.api.naming import is_async
from redlock_py.api.once import BaseOnce
from redlock_py.core.owner import current_owner
from redlock_py.sync.hold import Hold
from redlock_py.sync.lock import Lock

P = ParamSpec("P")
R = TypeVar("R")


class Once(BaseOnce[Lock]):
    """As a block it gives the `Hold`, or `None`. As a decorator, a skipped call returns `None`."""

    def __enter__(self) -> Hold | None:
        hold = (run := self._run(self._name)).__enter__()
        self._blocks.append((current_owner(acting=False), run))
        return hold

    def __exit__(self, *exc_info: Any) -> None:
        self._take_block().__exit__(*exc_info)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R | None]:
        name_for = self._namer(function)
        if is_async(function):
            raise TypeError("a sync client cannot run an async def: use redlock_py.asyncio.Client")

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R | None:
            with self._run(name_for(*args, **kwargs)[0]) as hold:
                if hold is None:
                    return None
                with running_under(hold):
                    return function(*args, **kwargs)

        return call

    @contextlib.contextmanager
    def _run(self, name: object) -> Iterator[Hold | None]:
        with self._lock(name).attempt() as hold:
            yield hold
            self._succeeded(hold)
