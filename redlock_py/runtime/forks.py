"""Notices that this process is a forked child, even if the fork ran none of Python's hooks."""

from __future__ import annotations

import os
from collections.abc import Callable

in_child: list[Callable[[], None]] = []
"""What to run, once, in each new process."""

_pid = os.getpid()


def notice() -> None:
    """Call this before using any state that a parent process may have left."""
    global _pid
    if (pid := os.getpid()) != _pid:
        _pid = pid
        for handler in in_child:
            handler()
