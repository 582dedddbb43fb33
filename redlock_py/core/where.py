"""Which line of the user's code is asking. Operators see it beside each holder and waiter."""

import re
import sys
from contextvars import ContextVar
from pathlib import PurePath
from types import FrameType

LONGEST = 200
PASSED_OVER = {"redlock_py", "contextlib", "asyncio", "threading", "concurrent"}
EVENT_LOOP = {"asyncio.events", "asyncio.runners"}  # Whatever is above these started no task.

asked_at: ContextVar[bytes] = ContextVar("redlock_py.where", default=b"")
"""That of the call which is under way, as in `orders.py:42`. It is empty if there is none."""

# By file: a pattern for the line's number, nothing if the search ends there, or `None` to go on.
_patterns: dict[str, bytes | None] = {}


def caller(frame: FrameType | None = None) -> bytes:
    """The nearest line that is the user's, from `frame` or else from this call, upwards."""
    frame = frame or sys._getframe(1)
    while frame is not None:
        try:
            pattern = _patterns[frame.f_code.co_filename]
        except KeyError:
            pattern = _patterns[frame.f_code.co_filename] = _pattern_for(frame)
        if pattern is not None:
            return pattern and pattern % frame.f_lineno
        frame = frame.f_back
    return b""


def who_asks(who: bytes) -> bytes:
    """What ends the terms of a wait that is no acquire: its owner, and the line in `asked_at`."""
    return b"%b\t%b" % (who, asked_at.get())


def file_name(path: str) -> bytes:
    """With no directory, which may name a person, and nothing that ends a field of the format."""
    return re.sub("[\0\t\n]", " ", PurePath(path).name)[:LONGEST].encode(errors="replace")


def _pattern_for(frame: FrameType) -> bytes | None:
    module = str(frame.f_globals.get("__name__"))
    if module in EVENT_LOOP:
        return b""
    if module.partition(".")[0] in PASSED_OVER:
        return None
    return file_name(frame.f_code.co_filename).replace(b"%", b"%%") + b":%a"  # It may be None.
