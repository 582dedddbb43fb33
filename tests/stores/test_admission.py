"""The admission rule is all that tells the primitives apart."""

import re
from importlib.resources import files
from pathlib import Path

import pytest

from redlock_py.stores.native.store import NativeStore
from tests.support.mutation import mutated


def test_only_the_admission_rule_looks_at_a_claims_kind():
    scripts = Path(files("redlock_py.stores") / "lua").rglob("*.lua")
    readers = [
        each.name
        for each in scripts
        if re.search(r"kind *[=~]=|\[[\w.]*kind\]|match\([\w.]*kind", each.read_text())
    ]
    assert readers == ["admission.lua"]


@pytest.mark.parametrize("kind", "lfwrs")
@pytest.mark.parametrize(("rule", "tag"), [("true", b"granted"), ("false", b"busy")])
def test_another_rule_decides_every_grant(server, kind, rule, tag):
    source = mutated(NativeStore.ACQUIRE.source, admission=f"do return {rule} end")
    words = (f"{kind} 1 1 1 host owner", 10**7, 1, 0, "-", "")
    assert [server.redis.eval(source, 1, "x", f"a:{n}", *words)[0] for n in (1, 2)] == [tag, tag]
