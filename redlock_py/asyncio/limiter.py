"""The rate limiter."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from redlock_py.api.arguments import Default, Duration
from redlock_py.api.naming import is_async
from redlock_py.recipes.limiter import BaseGrant, BaseRateLimiter
from redlock_py.runtime import Coro

F = TypeVar("F", bound=Callable[..., Any])


class Grant(BaseGrant):
    """What spending gives. It is true if granted, and has `remaining` and `retry_after`."""

    def settle(self, permits: "int | Mapping[RateLimiter, int]") -> Coro[None]:
        """Replace the cost by the true one, once. For several limiters, give a mapping.

        Less gives the rest back now. More is spent now, even past the limit.
        """
        return self._settle(permits)


class RateLimiter(BaseRateLimiter[Grant]):
    """Cheap to make, and safe to share. Permits come back by themselves, so there is no release."""

    _grant_class = Grant

    def spend(
        self,
        permits: int | Default = Default.DEFAULT,
        *,
        timeout: Duration | Default | None = Default.DEFAULT,
    ) -> Coro[Grant]:
        """Spend permits, waiting in order of arrival if need be. `timeout=0` tries once."""
        return self._spend(permits, timeout)

    def acquire(
        self, blocking: bool = True, timeout: Duration | Default | None = Default.DEFAULT
    ) -> Coro[bool]:
        """`spend`, with the arguments and the result of a lock's `acquire`."""
        return self._acquire(blocking, timeout)

    def pause(self, seconds: Duration) -> Coro[None]:
        """Give nobody a permit of this name for so long. It never shortens a pause."""
        return self._pause(seconds)

    async def __aenter__(self) -> Grant:
        return await self._enter()

    async def __aexit__(self, *exc_info: object) -> None:
        pass

    def __call__(self, function: F) -> F:
        """As a decorator: spend before each call, or raise `LockTimeout`."""
        if not callable(function):
            raise TypeError(f"a limiter decorates a function, not {function!r}: use spend()")
        if not is_async(function) or inspect.isasyncgenfunction(function):
            raise TypeError("an asyncio limiter decorates only a coroutine function")

        @functools.wraps(function)
        async def call(*args: Any, **kwargs: Any) -> Any:
            async with self:
                return await function(*args, **kwargs)

        return cast(F, call)
