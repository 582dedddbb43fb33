"""Running a block or a function once in a while, on whichever host comes first."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, ParamSpec, TypeVar

from redlock_py.api.hold import running_under
from redlock_py.api.naming import is_async
from redlock_py.api.once import BaseOnce
from redlock_py.asyncio.hold import Hold
from redlock_py.asyncio.lock import Lock
from redlock_py.core.owner import current_owner
from redlock_py.runtime import Coro

P = ParamSpec("P")
R = TypeVar("R")


class Once(BaseOnce[Lock]):
    """As a block it gives the `Hold`, or `None`. As a decorator, a skipped call returns `None`."""

    async def __aenter__(self) -> Hold | None:
        hold = await (run := self._run(self._name)).__aenter__()
        self._blocks.append((current_owner(acting=False), run))
        return hold

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._take_block().__aexit__(*exc_info)

    def __call__(self, function: Callable[P, Awaitable[R]]) -> Callable[P, Coro[R | None]]:
        name_for = self._namer(function)
        if not is_async(function):
            raise TypeError("an asyncio client can run only an async def: use redlock_py.Client")

        @functools.wraps(function)
        async def call(*args: P.args, **kwargs: P.kwargs) -> R | None:
            async with self._run(name_for(*args, **kwargs)[0]) as hold:
                if hold is None:
                    return None
                with running_under(hold):
                    return await function(*args, **kwargs)

        return call

    @contextlib.asynccontextmanager
    async def _run(self, name: object) -> AsyncIterator[Hold | None]:
        async with self._lock(name).attempt() as hold:
            yield hold
            self._succeeded(hold)
