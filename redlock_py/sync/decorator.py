"""`synchronized`, for functions and generators."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from redlock_py.api.hold import running_under
from redlock_py.api.naming import Name, finished, is_async, namer
from redlock_py.sync.lock import Lock

F = TypeVar("F", bound=Callable[..., Any])


def synchronize(function: F, name: Name, handle: Callable[[str], Lock]) -> F:
    name_for = namer(name, function)
    if is_async(function):
        raise TypeError("a sync client cannot lock an async def: use redlock_py.asyncio.Client")

    def call(*args: Any, **kwargs: Any) -> Any:
        with handle(name_for(*args, **kwargs)) as hold, running_under(hold):
            return finished(function(*args, **kwargs), function)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with handle(name_for(*args, **kwargs)) as hold:
            generator = function(*args, **kwargs)
            step, value = generator.send, None
            while True:
                try:
                    # Each step may be run by another thread, as when a response is streamed.
                    with hold.as_owner(), running_under(hold):
                        item = step(value)
                except StopIteration as done:
                    return done.value
                try:
                    step, value = generator.send, (yield item)
                except BaseException as error:
                    step, value = generator.throw, error

    wrapper = generate if inspect.isgeneratorfunction(function) else call
    return cast(F, functools.wraps(function)(wrapper))
