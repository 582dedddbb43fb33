"""Text for people. Names, hosts and owners come from other programs, so none is printed raw."""

import contextlib
import logging
import re
import sys
from collections.abc import Sequence

from redlock_py import HolderInfo, WaiterInfo
from redlock_py.cli.deadlocks import Owner
from redlock_py.cli.options import as_flags


def printable(text: str) -> str:
    """Escape whatever could move the cursor, hide text or reorder it."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(message: str) -> None:
    """One line on stderr."""
    # A URL typed in the wrong place comes back as a lock's name or a command.
    message = re.sub(r"(?<=://)\S*@|(?<=password=)[^&\s]+", "***", message)
    if sys.stderr is not None:
        with contextlib.suppress(OSError):  # A terminal that has hung up must not stop clean-up.
            print(f"redlock: {printable(message)}", file=sys.stderr, flush=True)


class Say(logging.Handler):
    """Prints what the library logs, as the command's own lines."""

    def __init__(self, lock: str | None = None) -> None:
        super().__init__()
        self._lock_name = lock
        self.spoke = False

    def emit(self, record: logging.LogRecord) -> None:
        self.spoke = True
        say(as_flags(record.getMessage(), self._lock_name))


def who(party: HolderInfo | WaiterInfo | Owner) -> str:
    return printable(f"{party.host} pid {party.pid} ({party.owner})")


def duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    # One very long name should not push every other row off the screen.
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
