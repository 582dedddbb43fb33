"""The second workload breaks no promise and repeats, and its checks catch what is broken."""

import pytest

from tests.selection import sample
from tests.simulation import coordination_mutants, mutants
from tests.simulation.coordination import EVERY_USE
from tests.simulation.network import Mishap
from tests.simulation.plan import Plan
from tests.simulation.run import run

ONCE, DETACH = ("once",), ("detach",)
CAMPAIGN, WATCH = ("campaign",), ("campaign", "watch")
LATCH = ("count down", "count down", "latch wait")
RESENT = (Mishap.CUT_REPLY,)
ALONE = {
    "deployment": "single",
    "uses": ("fair",),
    "processes": 3,
    "callers": 0,
    "coordinators": 3,
    "period": 1,
    "evicting": False,
    "small_scripts": False,
}

# Runs of the kind in which a mutant shows soonest.
HABITATS = {
    "finished runs leave no mark": {"coordination": ("once with retry",)},
    "killed runs leave no mark": {
        "coordination": ONCE,
        "ttls": (0.3,),
        "period": 3,
        "mishaps": RESENT,
    },
    "once is a single try": {"coordination": ONCE},
    "reservations are taken for runs": {"coordination": ONCE, "period": 0.3, "ttls": (0.3,)},
    "runs end in silence": {"coordination": ONCE, "period": 0.3},
    "runs under way are taken for done": {"coordination": ONCE},
    "runs that never began stay": {
        "coordination": ONCE,
        "period": 0.3,
        "processes": 2,
        "coordinators": 2,
        "mishaps": RESENT,
    },
    "windows begin when a run ends": {"coordination": ("once with retry",)},
    "terms outlast their lease": {
        "coordination": CAMPAIGN,
        "ttls": (0.3,),
        "processes": 2,
        "coordinators": 1,
    },
    "campaigns end in an outage": {"coordination": CAMPAIGN, "ttls": (0.3,)},
    "new candidates go first": {"coordination": CAMPAIGN},
    "watch repeats the first leader": {"coordination": WATCH},
    "values are not kept": {"coordination": WATCH},
    "watchers miss a new leader": {"coordination": WATCH, "coordinators": 1},
    "transfers outlast their adoption": {"coordination": DETACH},
    "adoption frees the item": {"coordination": DETACH, "uses": ("pool",)},
    "transfers end early": {"coordination": DETACH},
    "adopters keep the token": {"coordination": DETACH},
    "adoptions are refused early": {"coordination": DETACH},
    "failed adoptions use the transfer up": {"coordination": DETACH, "uses": ("permit",)},
    "latches open at one": {"coordination": LATCH},
    "resent count-downs count again": {"coordination": LATCH, "mishaps": RESENT},
    "resent count-downs forget that they opened": {"coordination": LATCH, "mishaps": RESENT},
    "latches open in silence": {"coordination": LATCH},
    "waiters miss that a latch is gone": {"coordination": (*LATCH, *["latch wait"] * 5)},
    "count-downs are taken for a loss": {"coordination": LATCH},
    "adoption ends a hold for its watchers": {"coordination": ("detach", "wait free")},
    "fast releases wake no watcher": {
        "coordination": ("detach", "wait free", "wait free"),
        "processes": 2,
        "coordinators": 1,
        "long_holds": 0.6,
    },
}
# Where the search begins, to save time.
FIRST_SEEDS = {"runs that never began stay": 23, "reservations are taken for runs": 5}


@pytest.mark.parametrize("evicting", [False, True])
@pytest.mark.parametrize("deployment", sample(["single", "endpoint", "sentinel"], "sentinel"))
def test_the_second_workload_breaks_no_promise(deployment, evicting):
    choices = {"coordination": EVERY_USE, "callers": 1, "seconds": 12, "server_calm": 3}
    outcome = run(3 if evicting else 1, deployment=deployment, evicting=evicting, **choices)
    assert not outcome.violations, "\n".join(outcome.report)
    assert outcome.acquisitions > 20 and outcome.faults.total() > 5


@pytest.mark.only_in_all
def test_a_seed_gives_one_history_with_the_second_workload_too():
    digests = [run(seed, coordination=EVERY_USE, seconds=3, callers=1).digest for seed in (1, 2, 1)]
    assert digests[0] == digests[2] != digests[1]


def test_some_seeds_have_each_use_and_some_have_none():
    mixes = [Plan.of(seed).coordination for seed in range(1, 21)]
    assert () in mixes and set(sum(mixes, ())) == set(EVERY_USE)


@pytest.mark.only_in_all
@pytest.mark.parametrize("mutant", coordination_mutants.MUTANTS)
def test_the_simulation_catches_broken_coordination(mutant):
    expected, choices = mutants.MUTANTS[mutant][0], ALONE | HABITATS[mutant]
    with mutants.applied(mutant):
        seeds = range(first := FIRST_SEEDS.get(mutant, 0), first + 30)
        outcomes = (run(seed, stop_at=expected, **choices) for seed in seeds)
        assert any(expected in each.violations for each in outcomes)
