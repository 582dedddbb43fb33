"""Reads the Lua files. Every script made here is registered when a client starts."""

import functools
import re
import string
from collections.abc import Sequence
from importlib.resources import files

from redlock_py.transport.request import Script

LUA = files(__package__) / "lua"
ALL: dict[str, Script] = {}

_FUNCTION = re.compile(r"(?m)^(local function .*\n(?:(?!end\n).*\n)*end\n)")
_PUNCTUATION = dict.fromkeys(map(ord, string.punctuation.replace("_", "")), " ")


class _Trimmed(Script):
    """Is sent without its comments, and without the included functions that it does not use, as
    Redis would build each of those again on every call."""

    @functools.cached_property
    def body(self) -> bytes:
        code = "\n".join(each for each in self.source.split("\n") if each.lstrip()[:2] != "--")
        kept, words = "", set[str]()
        for part in reversed(_FUNCTION.split(code)):  # Lua defines a function before its uses.
            found = part.translate(_PUNCTUATION).split()
            if found[:2] != ["local", "function"] or found[2] in words:
                kept = part + kept
                words.update(found)
        return "\n".join(map(str.lstrip, kept.split("\n"))).encode()


def script(name: str, format: str = "", after: Sequence[Script] = ()) -> Script:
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

    return ALL.setdefault(f"{name} {format}".strip(), _Trimmed(read(name), after))


@functools.cache
def _parts_of(path: str) -> list[str]:
    """A file's text, split at its includes. Every second part is the path that one names."""
    text = LUA.joinpath(f"{path}.lua").read_text(encoding="utf-8")
    return re.split(r"--#include (\S+)(?=\n)", text)


def pyinstaller_hooks() -> list[str]:
    """An entry point, by which a frozen program gets these files."""
    return [str(files(__package__) / "pyinstaller")]
