"""Tells a caller's interrupt from a network failure of the same class.

A signal handler or a thread's time limit may raise the built-in `TimeoutError` in the middle of a
socket call, and redis-py then wraps it as it does the socket's own. Only the traceback differs.
"""

import inspect
import itertools
import opcode
import re
import signal
import traceback
from types import FrameType

_RAISE = bytes([opcode.opmap["RAISE_VARARGS"]])
_SOCKET_TIMEOUT = re.compile(r"(.*The (read|write|handshake) operation )?timed out")
_CLIENT = ("redis", "fakeredis")


def interrupt_behind(error: BaseException, blocking: bool) -> BaseException | None:
    """The interrupt that `error` is or wraps. `blocking` says that the call was on a thread."""
    link: BaseException | None = error
    while link is not None:
        if _from_handler(link) or (blocking and _injected(link)):
            return link
        link = link.__context__
        # One that was caught outside redis-py is older than this call, and has been delivered.
        trace = link.__traceback__ if link is not None else None
        if trace is None or _package(trace.tb_frame) not in _CLIENT:
            break
    return None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _from_handler(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(
        _package(frame) not in (*_CLIENT, "redlock_py", "asyncio") and _is_handler(frame, caller)
        for caller, frame in itertools.pairwise(frames)
    )


def _is_handler(frame: FrameType, caller: FrameType) -> bool:
    """A handler is passed the frame that it interrupts. It may have deleted that argument, or
    been uninstalled by now, so either sign will do."""
    names, rest, _, values = inspect.getargvalues(frame)
    arguments = [values.get(name) for name in names]
    if rest is not None and isinstance(values.get(rest), tuple):
        arguments += values[rest]
    return any(each is caller for each in arguments) or any(
        getattr(signal.getsignal(number), "__code__", None) is frame.f_code
        for number in signal.valid_signals()
    )


def _injected(error: BaseException) -> bool:
    """Whether it was thrown into the thread or greenlet: no socket made it, and no `raise`."""
    if not isinstance(error, OSError) or error.errno is not None:
        return False
    kind = type(error)
    if kind.__module__ == "ssl" or (kind is OSError and error.args):
        return False
    if kind is TimeoutError and _SOCKET_TIMEOUT.fullmatch(str(error)):
        return False
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    return trace is not None and not trace.tb_frame.f_code.co_code.startswith(
        _RAISE, trace.tb_lasti
    )
