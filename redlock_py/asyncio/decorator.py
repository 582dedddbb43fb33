"""`synchronized`, for coroutine functions and async generators."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable
from typing import Any, TypeVar, cast

from redlock_py.api.hold import running_under
from redlock_py.api.naming import Name, finished, is_async, namer
from redlock_py.asyncio.lock import Lock

F = TypeVar("F", bound=Callable[..., Any])


def synchronize(function: F, name: Name, handle: Callable[[str], Lock]) -> F:
    name_for = namer(name, function)
    if not is_async(function):
        raise TypeError("an asyncio client can lock only an async def: use redlock_py.Client")

    async def call(*args: Any, **kwargs: Any) -> Any:
        async with handle(name_for(*args, **kwargs)) as hold:
            with running_under(hold):
                return finished(await function(*args, **kwargs), function)

    async def generate(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        lock = handle(name_for(*args, **kwargs))
        block = await lock._enter()
        leaving = None
        try:
            generator = function(*args, **kwargs)
            step, value = generator.asend, None
            while True:
                # Guarded only while it runs: between steps a cancel would hit the consumer.
                lock._guard(block)
                with block.hold.as_owner(), running_under(block.hold):
                    item = await step(value)
                if block.guard is not None:
                    if block.guard.fired:  # It swallowed the cancel.
                        break
                    block.guard.disarm(None)
                    block.guard = None
                try:
                    step, value = generator.asend, (yield item)
                except BaseException as error:
                    step, value = generator.athrow, error
        except StopAsyncIteration:
            pass
        except BaseException as error:
            leaving = error
            raise
        finally:
            await lock._close(block, leaving)

    wrapper = generate if inspect.isasyncgenfunction(function) else call
    return cast(F, functools.wraps(function)(wrapper))
