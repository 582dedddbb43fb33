"""One run: faults for a while, then calm, then the verdict."""

import itertools
import random
import time
from typing import NamedTuple

from tests.torture.checks import progress
from tests.torture.eviction import Eviction, finish
from tests.torture.harm import Harm
from tests.torture.history import CALLERS, JOB_CALLER, NAMES, TERM
from tests.torture.nemesis import Nemesis
from tests.torture.world import World


class Record(NamedTuple):
    """All that a run leaves for the checker."""

    attempts: list
    harm: Harm
    readings: list  # Of the log of fenced writes.
    names: set  # Those that were always wanted.
    began: float
    ended: float
    violations: list  # Those that only the live servers and workers could show.
    eviction: Eviction | None
    logs: list  # Of the library and the servers: each line with its time.


def run(
    topology, seed, seconds=0, faults=(), mutant=None, patience=40, evicting=False, brief=False
):
    """Deals each of `faults` in turn, and then random ones for `seconds`.

    If `evicting`, the servers are under memory pressure. Unless it is `brief`, such a run then
    waits until no key is pinned, which takes about a minute.
    """
    # The mutants are broken locks, and a job's key stays pinned for its whole window.
    with World(topology, seed, mutant, evicting, jobs=not (mutant or brief)) as world:
        nemesis = Nemesis(world, random.Random(seed))
        with nemesis.noting_stalls():
            await_everybody(world, patience)
            began = time.monotonic()
            for kind in faults:
                nemesis.strike(kind)
            nemesis.strike_for(seconds)
            violations = await_everybody(world, patience)
            ended = time.monotonic()
            if errors := world.stop_workers():
                violations.append(f"a worker failed: {errors[-3000:]}")
        world.read_log()
        if evicting:
            figures, left = finish(world, nemesis.harm, brief)
        else:
            servers = world.deployment.primaries()
            figures, left = None, [e for each in servers for e in progress.leftovers(each.redis)]
        violations += left + world.violations
        attempts, log = world.attempts(), list(world.logs())
    names = world.names | {NAMES[TERM]} if world.has_jobs else world.names
    harm, readings = nemesis.harm, world.readings
    return Record(attempts, harm, readings, names, began, ended, violations, figures, log)


def await_everybody(world, patience):
    """Wait until every caller has had every contended name, and every candidate has led.

    Returns the complaints if not.
    """
    wishes = list(itertools.product(world.workers, range(CALLERS), sorted(world.names)))
    if world.has_jobs:
        wishes += [(worker, JOB_CALLER, NAMES[TERM]) for worker in world.workers]
    since = time.monotonic()
    while True:
        time.sleep(0.5)
        complaints = list(progress.everybody_served(world.attempts(since), wishes))
        if not complaints or time.monotonic() > since + patience:
            return complaints
