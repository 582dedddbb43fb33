"""The `redlock` command."""

from redlock_py.cli.entry import main

__all__ = ["main"]
