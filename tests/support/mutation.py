"""Changes the Lua at its named points. A line `--@name` names the line that follows it."""

import re

from redlock_py.stores import scripts


def mutated(source, **lines):
    """The source, with each named line replaced. A `$` in the new line stands for the old one."""
    for name, new in lines.items():
        source = re.sub(
            rf"(?m)^( *--@{name}\n)(.*)",
            lambda old, new=new: old[1] + new.replace("$", old[2].partition("  -- ")[0]),
            source,
        )
    return source


def rewrite(script, source):
    script.__dict__ = {"source": source, "after": script.after}


def in_lua(**lines):
    """A function that makes those changes in every script."""

    def apply():
        for name in lines:
            assert any(f"--@{name}\n" in each.source for each in scripts.ALL.values()), name
        for script in scripts.ALL.values():
            rewrite(script, mutated(script.source, **lines))

    return apply
