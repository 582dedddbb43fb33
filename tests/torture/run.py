"""One run: faults for a while, then calm, then the verdict."""

import itertools
import random
import time
from collections import Counter
from typing import NamedTuple

from tests.torture import checker
from tests.torture.history import LOCK, NAMES
from tests.torture.nemesis import Nemesis
from tests.torture.worker import CALLERS
from tests.torture.world import World

TOPOLOGIES = ["single", "sentinel", "quorum"]


class Report(NamedTuple):
    acquisitions: int
    contended: int
    landed: Counter
    excused: int
    violations: list


def run(topology, seconds, seed, mutant=None, patience=40):
    dice = random.Random(seed)
    with World(topology, seed, mutant, oddity=20 if mutant else 1) as world:
        callers = list(itertools.product(world.workers, range(CALLERS)))
        names = {NAMES[LOCK]} if topology == "quorum" else set(NAMES.values())

        def stuck(since, limit):
            while complaints := list(
                checker.progress(world.attempts(since), since, callers, names)
            ):
                if time.monotonic() > since + limit:
                    break
                time.sleep(0.3)
            return complaints

        stuck(time.monotonic(), patience)  # Faults begin once everybody is at work.
        nemesis, end = Nemesis(world, dice), time.monotonic() + seconds
        while time.monotonic() < end:
            if not mutant:
                nemesis.strike()
            time.sleep(dice.uniform(0.2, 1.8))
        violations = stuck(time.monotonic(), patience)
        if errors := world.stop_workers():
            violations.append(f"a worker failed: {errors[-3000:]}")
        for server in world.servers:
            violations += checker.leftovers(server.redis)
        attempts = world.attempts()

    found, excused = checker.check(attempts, nemesis.faults, fenced=topology != "quorum")
    grants = [each for each in attempts if each.entered]
    return Report(
        len(grants),
        sum(bool(each.ticket) for each in grants),
        Counter(fault.kind for fault in checker.landed(attempts, nemesis.faults)),
        excused,
        violations + found,
    )
