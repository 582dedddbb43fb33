"""Reads the Lua files. Every script made here is registered when a client starts."""

from __future__ import annotations

import re
from importlib.resources import files

from redlock_py.transport.request import Script

ALL: list[Script] = []


def script(name: str, format_part: str = "") -> Script:
    """The script in `lua/NAME.lua`. `format_part` is what `--#include $FORMAT` brings in."""

    def read(path: str) -> str:
        text = files(__package__).joinpath(f"lua/{path}.lua").read_text(encoding="utf-8")
        text = text.replace("$FORMAT", format_part)
        return re.sub(r"^--#include (\S+)$", lambda line: read(line[1]), text, flags=re.MULTILINE)

    ALL.append(made := Script(read(name)))
    return made
