"""Reads the Lua files. Every script made here is registered when a client starts."""

import re
from importlib.resources import files

from redlock_py.transport.request import Script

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
        text = files(__package__).joinpath(f"lua/{path}.lua").read_text(encoding="utf-8")
        text = text.replace("#include $FORMAT", f"#include lib/{format}_format")
        return re.sub(r"^--#include (\S+)$", lambda line: read(line[1]), text, flags=re.MULTILINE)

    return ALL.setdefault(f"{name} {format}".strip(), Script(read(name)))
