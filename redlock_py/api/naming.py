"""What `synchronized` and `once` ask of a function: a name from its arguments, and no work left."""

import asyncio
import contextlib
import inspect
import re
import string
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Iterator
from datetime import datetime
from typing import Any

from redlock_py.api.canonical import canonical
from redlock_py.runtime import T

Name = str | Callable[..., str]


class _StableFormatter(string.Formatter):
    """Formats equal values alike, or each would lock a name of its own."""

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        if conversion is None:
            return value
        show = str if conversion == "s" else repr
        return super().convert_field(canonical(value, show), conversion)

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec and isinstance(value, datetime):  # `{now:%F}` means the local day.
            return format(value, format_spec)
        plain = canonical(value, lambda each: format(each, format_spec))
        if type(plain) is int and re.search(r"\.\d+$", format_spec):  # An int has no precision.
            plain = float(plain)
        return format(plain, format_spec)


_formatter = _StableFormatter()


def _fields(template: str) -> Iterator[str]:
    for _, field, spec, _ in _formatter.parse(template):
        if field is not None:
            yield re.split(r"[.\[]", field)[0]
            yield from _fields(spec or "")


def namer(
    name: Name, function: Callable[..., Any], decorator: str = "synchronized"
) -> Callable[..., str]:
    """Returns what takes the function's arguments, and gives the lock's name."""
    if not callable(function) or isinstance(function, staticmethod | type):
        raise TypeError(
            f"{decorator} decorates a function, not {function!r}: write @{decorator}('name'), "
            "below any @classmethod or @staticmethod"
        )
    _refuse_hidden_body(function, decorator)
    if callable(name):
        return name
    if not isinstance(name, str):
        raise TypeError(f"name must be a str or a callable, not {type(name).__name__}")
    if not name:
        raise ValueError("name must not be empty")
    signature = inspect.signature(function)
    for field in _fields(name):
        if field not in signature.parameters:
            known = ", ".join(signature.parameters) or "none"
            raise ValueError(f"name has the field {{{field}}}, but the parameters are: {known}")

    def from_arguments(*args: Any, **kwargs: Any) -> str:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return _formatter.vformat(name, (), bound.arguments)

    return from_arguments


def is_async(function: Callable[..., Any]) -> bool:
    tests = (inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    return any(test(each) for test in tests for each in (function, type(function).__call__))


def finished(result: T, function: Callable[..., Any]) -> T:
    """A function's result, unless that is work which would run only after the release."""
    lazy = result.gen if isinstance(result, contextlib._GeneratorContextManagerBase) else result
    # From an async def, another awaitable is more likely a resource, such as a connection pool.
    awaits = isinstance(lazy, Awaitable) and not is_async(function)
    if not (awaits or isinstance(lazy, Coroutine | Generator | AsyncGenerator)):
        return result
    if isinstance(lazy, Coroutine | Generator):
        lazy.close()
    elif asyncio.isfuture(lazy):
        lazy.cancel()
    raise TypeError(
        f"{getattr(function, '__qualname__', function)} returned a {type(lazy).__name__}, which "
        "would run after the lock was released: await it or make a list of it before returning, "
        "or lock the async def or generator function itself"
    )


def _refuse_hidden_body(function: Callable[..., Any], decorator: str) -> None:
    """A plain wrapper, such as @contextmanager, returns before the body under it has run."""

    def is_lazy(each: Callable[..., Any]) -> bool:
        return is_async(each) or inspect.isgeneratorfunction(each)

    if not is_lazy(function) and is_lazy(inspect.unwrap(function)):
        raise TypeError(
            f"{decorator} would release the lock before this generator or async def had run: "
            "put it directly above the def, below the other decorators"
        )
