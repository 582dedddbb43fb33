"""Reads the Lua files. Every script made here is registered when a client starts."""

import functools
import re
from importlib.resources import files

from redlock_py.transport.request import Script

LUA = files(__package__) / "lua"
ALL: dict[str, Script] = {}


def script(name: str, format: str = "") -> Script:
    """The script in `lua/NAME.lua`, where each `--#include` brings in a file the first time.

    `--#include $FORMAT` stands for `lib/FORMAT_format.lua`.
    """
    included = set()

    def read(path: str) -> str:
        if path in included:
            return ""
        included.add(path)
        parts = _parts_of(f"lib/{format}_format" if path == "$FORMAT" else path)
        return "".join(read(part) if index % 2 else part for index, part in enumerate(parts))

    return ALL.setdefault(f"{name} {format}".strip(), Script(read(name)))


@functools.cache
def _parts_of(path: str) -> list[str]:
    """A file's text, split at its includes. Every second part is the path that one names."""
    text = LUA.joinpath(f"{path}.lua").read_text(encoding="utf-8")
    return re.split(r"--#include (\S+)(?=\n)", text)
