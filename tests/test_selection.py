"""What `make test` leaves out, and what it must not."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest

MATRIX = """
import pytest

def matrix(test):
    axes = {"kind": "abc", "face": ["sync", "asyncio"], "stage": ["fakeredis", "redis"]}
    for name, values in (axes | {"fault": "xy", "script": "pq"}).items():
        test = pytest.mark.parametrize(name, values)(test)
    return test

@matrix
def test_usual(kind, face, stage, fault, script): ...

@pytest.mark.slow
@matrix
def test_slow(kind, face, stage, fault, script): ...

@pytest.mark.slow
@pytest.mark.parametrize("stage", ["fakeredis"])
def test_fake(stage): ...

@pytest.mark.only_in_all
@matrix
def test_mutant(kind, face, stage, fault, script): ...
"""


@pytest.fixture
def collect(tmp_path):
    """Gives the cases of a test in MATRIX, each as the set of its parameters."""

    def collect(*options):
        (path := tmp_path / "test_matrix.py").write_text(MATRIX)
        command = [sys.executable, "-m", "pytest", "-p", "tests.selection", "--co", "-q", *options]
        output = subprocess.check_output([*command, path], cwd=Path(__file__).parents[1], text=True)
        tests = {}
        for line in output.splitlines():
            name, bracket, case = line.partition("::test_")[2].partition("[")
            if bracket:
                tests.setdefault(name, []).append(set(case.removesuffix("]").split("-")))
        return tests

    return collect


def test_a_slice_has_every_behaviour_and_primitive_on_a_real_server(collect):
    tests = collect()
    assert {name: len(cases) for name, cases in tests.items()} == {"usual": 5, "slow": 4, "fake": 1}
    assert set().union(*tests["usual"]) >= {"sync", "asyncio", "fakeredis"}
    for name in ("usual", "slow"):
        for wanted in [*"abc", *itertools.product("xy", "pq")]:
            assert any(case >= {*wanted, "redis"} for case in tests[name])


def test_all_leaves_nothing_out(collect):
    counts = {name: len(cases) for name, cases in collect("--all").items()}
    assert counts == {"usual": 48, "slow": 48, "fake": 1, "mutant": 48}
