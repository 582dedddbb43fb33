"""Fixed seeds are clean and repeat, and broken locks are caught."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.selection import sample
from tests.simulation import mutants
from tests.simulation.coordination import EVERY_USE
from tests.simulation.network import Mishap
from tests.simulation.plan import DEPLOYMENTS
from tests.simulation.run import run

LATE = (Mishap.CUT_LATE_REQUEST, Mishap.DUPLICATE)
CUT = (Mishap.CUT_REQUEST,)
CROWD = {"processes": 3, "callers": 3, "server_calm": 2, "evicting": False, "coordination": ()}
CROWD |= {"small_scripts": False}

# Runs of the kind in which a mutant shows soonest.
HABITATS = {
    "writers ignore readers": {"uses": ("read", "write")},
    "readers go first": {"uses": ("read", "write")},
    "one permit too many": {"uses": ("permit", "two permits")},
    "new permits go first": {"uses": ("permit", "two permits")},
    "permits are never given": {"uses": ("permit",)},
    "items are given twice": {"uses": ("pool", "new pool")},
    "killed waiters get offers": {
        "long_holds": 0.05,
        "ttls": (4,),
        "callers": 5,
        "server_calm": 100,
        "mishaps": CUT,
    },
    "renewals hide a loss": {"long_holds": 0.6, "ttls": (1,), "mishaps": CUT},
    "writes need no hold": {"uses": ("read",), "long_holds": 0.4, "ttls": (8,)},
    "refused writes are applied": {"uses": ("read",), "long_holds": 0.4, "ttls": (8,)},
    "a script fails": {"mishaps": LATE},
    "keys never expire": {"seconds": 2},
    "leases never run out": {"long_holds": 0.3, "ttls": (0.3,)},
    "resent release takes absent for success": {
        "uses": ("read",),
        "long_holds": 0.6,
        "ttls": (8,),
        "mishaps": CUT,
    },
    "restored waiters stay": {"long_holds": 0.1, "mishaps": CUT, "callers": 5},
    "late pipelines act": {"uses": ("read",), "mishaps": LATE},
    "late forced releases act": {"long_holds": 0.1, "mishaps": LATE},
    "late acquires act after a release": {"mishaps": LATE},
    "late acquires bring back a hold": {
        "uses": ("read",),
        "long_holds": 0.6,
        "ttls": (0.3,),
        "mishaps": LATE,
    },
    "full lease is taken for granted": {
        "ttls": (20,),
        "long_holds": 0.6,
        "mishaps": CUT,
        "server_calm": 1000,
        "seconds": 300,
    },
    "deposed primary is believed": {"deployment": "endpoint", "long_holds": 0.3, "mishaps": CUT},
    "keys in use are not pinned": {"evicting": True},
    "tombstones do not pin": {"evicting": True, "mishaps": LATE, "processes": 2, "callers": 1},
    "heartbeats outlast a step of the clock": {
        "clock_steps": True,
        "long_holds": 0.3,
        "seconds": 10,
    },
    "nobody tidies": {"evicting": True, "seconds": 10},
}

# Where the search begins, to save time. A change to the library's requests changes every history,
# and then the search just takes longer.
FIRST_SEEDS = {
    "restored waiters stay": 44,
    "resent release takes absent for success": 16,
    "late acquires bring back a hold": 9,
    "killed waiters get offers": 4,
    "late forced releases act": 4,
    "renewals hide a loss": 8,
    "refused writes are applied": 4,
}


def simulate(*arguments, hash_seed="0", before="pass"):
    program = (
        f"{before}; import runpy; runpy.run_module('tests.simulation', {{}}, '__main__', True)"
    )
    return subprocess.run(
        [sys.executable, "-c", program, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("seed", sample(range(1, len(DEPLOYMENTS) + 1), 2, 5))
def test_a_fixed_seed_breaks_no_promise(seed):
    outcome = run(seed)
    assert not outcome.violations, "\n".join(outcome.report)
    assert outcome.acquisitions > 20 and outcome.faults.total() > 5


@pytest.mark.parametrize("deployment", sample(sorted(set(DEPLOYMENTS)), "single"))
def test_eviction_breaks_no_promise(deployment):
    outcome = run(1, deployment=deployment, evicting=True, seconds=10)
    assert not outcome.violations, "\n".join(outcome.report)
    assert outcome.faults["eviction"]


@pytest.mark.parametrize("condition", ["clock_steps", "small_scripts"])
def test_nor_does_a_clock_that_steps_back_or_work_that_is_left_to_the_next_script(condition):
    choices = {"coordination": EVERY_USE, "callers": 2, "seconds": 10, condition: True}
    outcome = run(1, deployment="single", **choices)
    assert not outcome.violations, "\n".join(outcome.report)
    assert outcome.acquisitions > 20


@pytest.mark.parametrize("deployment", sample(sorted(set(DEPLOYMENTS)), "single"))
def test_a_seed_gives_one_history_whatever_ran_before_it(deployment):
    digests = [run(seed, deployment=deployment, seconds=3, callers=1).digest for seed in (1, 2, 1)]
    assert digests[0] == digests[2] != digests[1]


@pytest.mark.only_in_all
def test_the_last_line_is_the_same_in_any_process():
    other = "import gc, socket; gc.set_threshold(50); socket.gethostname = lambda: 'elsewhere'"
    first, second = simulate("2,9"), simulate("2,9", "--jobs", "2", hash_seed="1", before=other)
    assert (first.returncode, first.stderr) == (0, "")
    counts = r"2 seeds, \S+ acquisitions, \S+ faults, \S+ excuses needed, 0 violations"
    assert re.fullmatch(counts + r", digest [0-9a-f]{16}\n", first.stdout)
    assert second.stdout == first.stdout


def test_a_failing_seed_prints_the_steps_that_led_there():
    result = simulate("2", "--mutant", "writes are not sent")
    *_, sent, violation, verdict, counts = result.stdout.splitlines()
    assert result.returncode == 1
    assert " sends write" in sent and violation.endswith("VIOLATION dropped write")
    assert verdict.startswith("seed 2: dropped write: ") and " 0 violations" not in counts


@pytest.mark.only_in_all
@pytest.mark.parametrize("mutant", mutants.OF_LOCKS)
def test_the_simulation_catches_a_broken_lock(mutant):
    expected = mutants.MUTANTS[mutant][0]
    choices = {"deployment": "single", "uses": ("fair",)} | CROWD | HABITATS.get(mutant, {})
    with mutants.applied(mutant):
        seeds = range(first := FIRST_SEEDS.get(mutant, 0), first + 40)
        outcomes = (run(seed, stop_at=expected, **choices) for seed in seeds)
        caught = next((each for each in outcomes if expected in each.violations), None)
    assert caught
