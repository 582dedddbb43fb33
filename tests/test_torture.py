"""A short fault run, and proof that its checker can fail."""

import pytest

from tests.torture import checker
from tests.torture.history import ACCEPTED, FAIR, LOCK, REFUSED, UNFENCED, Attempt, Fault
from tests.torture.mutants import MUTANTS
from tests.torture.run import TOPOLOGIES, run

# One run at a time: each keeps two cores busy.
pytestmark = [pytest.mark.xdist_group("torture"), pytest.mark.timeout(240)]


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_a_short_fault_run_breaks_no_promise(redis_installed, topology):
    report = run(topology, seconds=10, seed=1)
    assert report.violations == [] and report.contended and report.landed


@pytest.mark.parametrize("mutant", MUTANTS)
def test_the_checker_catches_a_broken_lock(redis_installed, mutant):
    expected = MUTANTS[mutant][0]
    runs = (run("single", 0.1, seed, mutant, patience=3 + 2 * seed) for seed in range(6))
    assert any(each.startswith(expected) for report in runs for each in report.violations)


@pytest.mark.parametrize(
    ("loses_data", "fence", "excused"),
    [
        (True, REFUSED, True),
        (True, ACCEPTED, False),
        (True, UNFENCED, False),
        (False, REFUSED, False),
    ],
)
def test_an_overlap_is_excused_only_by_lost_data_and_fencing(loses_data, fence, excused):
    stale = Attempt(LOCK, 0, fence, token=1, asked=1, entered=2, trusted=8, fenced=9)
    fresh = Attempt(LOCK, 1, token=2, asked=5, entered=6, trusted=7)
    violations, count = checker.check([stale, fresh], [Fault("", None, 3, 4, loses_data)], True)
    assert (len(violations), count) == ((0, 1) if excused else (1, 0))


@pytest.mark.parametrize(("struck", "violations"), [(0, 0), (2, 1)])
def test_a_grant_without_a_ticket_jumped_the_queue_unless_it_lost_a_reply(struck, violations):
    first = Attempt(FAIR, 0, token=20, asked=1, entered=4, trusted=4, worker=0)
    second = Attempt(FAIR, 0, token=30, ticket=10, asked=3, entered=5, trusted=5, worker=1)
    found, _ = checker.check([first, second], [Fault("", struck, 1, 2)], True)
    assert len(found) == violations
