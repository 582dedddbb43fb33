"""The `redlock` command. However a subcommand ends, it gives a status and at most one line."""

import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

import redis

from redlock_py import LockError
from redlock_py.cli import status
from redlock_py.cli.options import as_flags, parse
from redlock_py.cli.output import Say, say

_SIGPIPE = 13


def main(argv: Sequence[str] | None = None) -> int:
    _prepare_process()
    try:
        return _dispatch(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        if os.name == "posix" and any(map(os.isatty, (0, 1, 2))):
            # A shell abandons its loop or script only if the signal is what ended us.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        return status.of_signal(signal.SIGINT)
    except BrokenPipeError:
        return status.of_signal(_SIGPIPE)
    except (status.Failure, LockError, redis.RedisError, ValueError, ImportError, OSError) as error:
        say(as_flags(str(error), error.name if isinstance(error, LockError) else None))
        return status.of_error(error)


def _dispatch(words: Sequence[str]) -> int:
    try:
        options = parse(words)
        if options.action == "run" and os.name != "posix":
            raise status.Failure("run needs POSIX process groups", status.REFUSED)
        result: int = importlib.import_module(f"redlock_py.cli.{options.action}").main(options)
        return result
    finally:
        try:
            print(end="", flush=True)
        except OSError:  # The interpreter would try again at exit, and complain in its own way.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            raise


def _prepare_process() -> None:
    # What the library logs reaches us as an error too, and would be printed twice.
    logging.getLogger("redlock_py").addHandler(logging.NullHandler())
    logging.getLogger("redlock_py.list").addHandler(Say())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in signal.Signals:
        # Unwind, so that locks are released and keys removed. Under nohup, SIGHUP stays ignored.
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(status.of_signal(received)))
