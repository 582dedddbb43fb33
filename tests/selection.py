"""Which cases `make test` runs. With `--all`, as in `make test-all`, every case runs.

Most tests are repeated over a matrix of primitives, faces and servers. Without `--all`, a test
runs on a slice of its matrix: just enough cases to have each primitive, each face and each server
once. Its other parameters are different behaviours, so every combination of them stays. Those,
and the primitives, must be covered by cases on a real server.

Two marks leave out more. A `slow` test runs on one face, and not on fakeredis as well.
`only_in_all` is for the mutants and other costly tests of the tests, for further seeds and
topologies of long runs, and for a long run whose behaviour another test shows on a real server.
"""

import random
from collections import defaultdict

import pytest

PRIMITIVES = ("kind", "rivals")  # The names of parameters.
BACKENDS = ("redis", "fakeredis", "evicting")  # Values, whatever their parameter is called.


def sample(values, *kept):
    """All of these parameters, marked so that only those in `kept` run without `--all`."""
    mark = pytest.mark.only_in_all
    return [value if value in kept else pytest.param(value, marks=mark) for value in values]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run every case, and the mutants")


@pytest.hookimpl(trylast=True)  # After `-k`, so that a slice is taken of what that chose.
def pytest_collection_modifyitems(config, items):
    if config.getoption("--all"):
        return
    tests = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("only_in_all"):
            tests[item.parent.nodeid, item.originalname].append(item)
    kept = {case for cases in tests.values() for case in slice_of(cases)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def slice_of(cases):
    """Take the case that covers the most that is still missing, until nothing is."""
    covers = {case: covered_by(case) for case in cases}
    # Each test breaks ties in its own way, so that between them they try most of the pairs.
    random.Random(cases[0].originalname).shuffle(cases)
    missing = set().union(*covers.values())
    while missing:
        best = max(cases, key=lambda case: len(covers[case] & missing))
        missing -= covers[best]
        yield best


def covered_by(case):
    if not hasattr(case, "callspec"):
        return {"the test"}
    params = dict(case.callspec.params)
    if "it" in params:
        params["kind"], params["backend"] = params.pop("it")
    face, backend, primitives, behaviour = None, "redis", [], []
    for name, value in params.items():
        if name == "face":
            face = value
        elif isinstance(value, str) and value in BACKENDS:
            backend = value
        elif name in PRIMITIVES:
            primitives.append(("primitive", value))
        else:
            behaviour.append(id(value))  # Not all values can be hashed.
    # Being on fakeredis, or under pressure, does not stand in for a case on a plain real server.
    shown = {"the test"}
    if backend == "redis":
        shown |= {("behaviour", *behaviour), *primitives}
    return shown if case.get_closest_marker("slow") else shown | {("face", face), backend}
