"""Gives equal values one text, in every process, so that they name one lock."""

import dataclasses
import decimal
import enum
import numbers
import os
import re
from collections import Counter, UserList, UserString, deque
from collections.abc import Callable, Mapping, MappingView, Set
from datetime import UTC, datetime, time
from types import SimpleNamespace
from typing import Any


class _Text(str):
    """Text that gets no quotes inside a container."""

    __repr__ = str.__str__


def canonical(value: Any, show: Callable[[Any], str] = format) -> Any:
    """What to show in place of `value`, and of everything equal to it. Or raises `TypeError`."""
    match value:
        case str():
            return str.__str__(value)
        case UserString():
            return str(value)
        case bytes() | bytearray() | memoryview():
            return bytes(value)
        case numbers.Number():
            return _number(value)
        case datetime() if value.utcoffset() is not None:
            return value.astimezone(UTC)
        case tuple():
            return tuple(map(_item, value))
        case list() | UserList():
            return list(map(_item, value))
        case deque():
            return deque(map(_item, value))
        case Counter() if 0 in value.values():  # Those count as absent.
            return canonical({key: count for key, count in value.items() if count != 0})
        case Mapping():
            items = ((_item(key), _item(each)) for key, each in value.items())
            return dict(sorted(items, key=lambda item: repr(item[0])))
        case Set() | MappingView() | range():
            raise _unstable(value)
        case time() if value.utcoffset() is not None:
            raise _unstable(value)

    text = show(value)
    if isinstance(value, SimpleNamespace) and text == SimpleNamespace.__repr__(value):
        return _record("namespace", canonical(vars(value)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        name, fields = type(value).__qualname__, dataclasses.fields(value)
        shown = {each.name: getattr(value, each.name) for each in fields if each.repr}
        if text == _record(name, shown):  # Else the class has chosen its own text.
            compared = (each.name for each in fields if each.repr and each.compare)
            return _record(name, {key: _item(shown[key]) for key in compared})
    # An address, or a set or dict inside an object that cannot be taken apart.
    if re.search(r" at 0x\w+>|\{.*, .*\}", text) and not isinstance(value, os.PathLike | enum.Enum):
        raise _unstable(value)
    return value


def _item(value: Any) -> Any:
    return canonical(value, repr)


def _record(name: str, fields: Mapping[str, Any]) -> _Text:
    return _Text(f"{name}({', '.join(f'{key}={each!r}' for key, each in fields.items())})")


def _number(value: Any) -> Any:
    """The first of int, float and Decimal that can say it exactly."""
    for kind in (int, float):
        try:
            if (plain := kind(value.real)) == value:
                return plain
        except (ArithmeticError, ValueError):  # Infinite, too large, or not a number.
            continue
    if isinstance(value, decimal.Decimal):
        return value.normalize(decimal.Context(prec=decimal.MAX_PREC))
    if isinstance(value, float):
        return value
    raise _unstable(value)


def _unstable(value: object) -> TypeError:
    return TypeError(
        f"name cannot be made from a {type(value).__name__}, whose text differs from one process "
        "to the next, or between equal values: use a field of it, as in {order.id}, or a callable"
    )
