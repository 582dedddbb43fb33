"""Runs luacheck on every script, with its includes expanded, and also as Redis gets it."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import redlock_py
from redlock_py.stores import scripts

LUA = Path(redlock_py.__file__).parent / "stores/lua"
OPTIONS = "--std lua51 --read-globals redis KEYS ARGV table.unpack --formatter plain --codes"


def complaints():
    with tempfile.TemporaryDirectory() as folder:
        for name, script in scripts.ALL.items():
            stem = re.sub("[/ ]", "-", name)
            (Path(folder) / f"{stem}.lua").write_text(script.source)
            (Path(folder) / f"{stem}-sent.lua").write_bytes(script.body)
        command = ["luacheck", ".", *OPTIONS.split()]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode <= 2 and not done.stderr, done.stderr

    # A script need not use all that it includes, but some script must use each definition.
    library = "".join(path.read_text() for path in LUA.rglob("*.lua"))
    for line in done.stdout.splitlines():
        unused = re.search(r"\(W211\) unused \w+ '(\w+)'", line)
        if not unused or len(re.findall(rf"\b{unused[1]}\b", library)) < 2:
            yield line


if __name__ == "__main__":
    sys.exit("\n".join(complaints()) or 0)
