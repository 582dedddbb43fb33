"""Starting a program as execvp(3) does, in the environment that `redlock` was started in."""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Callable, Mapping, Sequence

Environment = Mapping[bytes, bytes]
_TRY_NEXT_DIRECTORY = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE, errno.ENODEV, errno.ETIMEDOUT)


def callers_environment() -> dict[bytes, bytes]:
    """`os.environ` will not do: in the C locale, Python sets `LC_CTYPE` as it starts."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = file.read().split(b"\0")
    except OSError:
        return dict(os.environb)
    environment: dict[bytes, bytes] = {}
    for name, equals, value in (entry.partition(b"=") for entry in entries):
        if name and equals:
            environment.setdefault(name, value)  # The first of two is the one that getenv finds.
    return environment


def execute(command: Sequence[bytes], environment: Environment) -> None:
    """Become the command, or raise `OSError`."""

    def attempt(path: bytes) -> None:
        try:
            os.execve(path, list(command), environment)
        except OSError as error:
            _inspect(path)  # It may know the reason better.
            if error.errno != errno.ENOEXEC or b"\0" in _first_line(path):
                raise
        os.execve(b"/bin/sh", [b"/bin/sh", path, *command[1:]], environment)  # It has no `#!`.

    _search(command[0], environment, attempt)


def check(command: Sequence[bytes], environment: Environment) -> None:
    """Raise the `OSError` that `execute` would, as far as that can be told without trying."""
    _search(command[0], environment, _inspect)


def _search(program: bytes, environment: Environment, attempt: Callable[[bytes], None]) -> None:
    if b"/" in program:
        return attempt(program)
    failure: OSError = FileNotFoundError(errno.ENOENT, "not found")
    directories = environment.get(b"PATH", os.defpath.encode()).split(b":") if program else []
    for directory in directories:
        try:
            return attempt(path := os.path.join(directory or b".", program))
        except OSError as error:
            if error.errno not in (errno.EACCES, *_TRY_NEXT_DIRECTORY):
                raise
            if os.path.exists(path):
                failure = error
    raise failure


def _inspect(path: bytes) -> None:
    _require_executable(path)
    if line := re.match(rb"#![ \t]*([^ \t\n\0]+)", _first_line(path)):
        try:
            _require_executable(line[1])
        except OSError as error:
            reason = f"interpreter {os.fsdecode(line[1])!r}: {error.strerror}"
            raise OSError(error.errno, reason) from None


def _require_executable(path: bytes) -> None:
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        raise OSError(errno.ENOENT, "not found") from None
    if stat.S_ISDIR(mode):
        raise OSError(errno.EACCES, "it is a directory")
    if not (stat.S_ISREG(mode) and os.access(path, os.X_OK, effective_ids=True)):
        raise OSError(errno.EACCES, "not executable")


def _first_line(path: bytes) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:  # A program need not be readable.
        return file.readline(256)
    return b""
