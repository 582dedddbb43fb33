"""One seed, from its plan to its verdict."""

import asyncio
import contextlib
import gc
import logging
import re
from collections import Counter
from typing import NamedTuple
from unittest import mock

from redlock_py import LockLost, Unavailable
from redlock_py.stores import scripts
from redlock_py.transport import pool
from tests.simulation.calls import RATES, SURVIVOR
from tests.simulation.checks import Checks
from tests.simulation.client_faults import ClientFaults
from tests.simulation.clock_steps import ClockSteps
from tests.simulation.coordination import OWN_NAMES, Coordination
from tests.simulation.evictions import Evictions
from tests.simulation.history import History, describe
from tests.simulation.observer import Observer
from tests.simulation.plan import Plan
from tests.simulation.server_faults import ServerFaults
from tests.simulation.truth import Truth
from tests.simulation.workload import NAMES, Workload
from tests.simulation.world import World
from tests.support.mutation import rewrite

QUORUM_SKEW = 0.05
DRAIN_TIME = 120.0  # For the last calls to be served.
EXPIRY_TIME = 50 + 20 + 61  # The latest copy of a request, the longest lease, and a key's minute.
TIDY_TIME = 12  # Between two searches for pinned keys.
SMALL = {"ALLOWANCE": 12, "PAGE": 3, "MOST_OFFERS": 1, "LONG_QUEUE": 1}
SMALL |= {"MOST_WORK": 80, "EXACT": 3}  # Those of rate limiters.
SIZES = rf"\b({'|'.join(SMALL)}) = \d+"


class Outcome(NamedTuple):
    """What is kept of a run."""

    seed: int
    acquisitions: int
    faults: Counter
    excuses: Counter
    violations: list[str]  # The kind of each.
    digest: str
    report: list[str]  # The first violation, and the steps that led to it.


def run(seed, steps=60, trace=False, stop_at=None, **choices):
    """`choices` are for `Plan.of`. A violation of the kind `stop_at` ends the run early."""
    plan = Plan.of(seed, **choices)
    skew = QUORUM_SKEW if plan.quorum else 0.0
    connections = mock.patch.object(pool, "FOR_CALLERS", plan.connections)
    with _no_collections(), connections, _small_scripts(plan.small_scripts):
        world = World(
            seed,
            replicas=plan.replicas,
            sentinels=plan.sentinels,
            quorum=plan.quorum,
            version=plan.version,
            skew=skew,
        )
        with _errors_logged_to(world.errors), contextlib.closing(world):
            history = _play(world, plan, stop_at)
            return _outcome(seed, plan, history, steps, trace)


def _play(world, plan, stop_at):
    world.network.latency = plan.latency
    names = NAMES + tuple(dict.fromkeys([*OWN_NAMES.values(), *RATES]))
    history, truth = History(world.scheduler), Truth(world, bool(plan.quorum), names)
    truth.small_scripts, truth.rate_horizon = plan.small_scripts, max(2 * plan.period, 4)
    if plan.small_scripts:
        truth.exact_grants = SMALL["EXACT"]
    checks = Checks(world, truth, history, bool(plan.coordination))
    workload = Workload(world, plan, truth, history, checks)
    if plan.coordination:
        Coordination(world, plan, truth, history, checks, workload)
    observer = Observer(world, truth, history, checks)
    if plan.evicting:
        Evictions(world, plan, truth, history, observer)
    ClientFaults(world, plan, history, workload, observer)
    ServerFaults(world, plan, truth, history)
    if plan.clock_steps:
        ClockSteps(world, plan, truth, history)

    def unserved():
        return [call for call in workload.running if call.process.killed_at is None]

    while world.now < plan.seconds or (unserved() and world.now < plan.seconds + DRAIN_TIME):
        world.sleep(1)
        if any(each.kind == stop_at for each in history.violations):
            return history
    for call in unserved():
        history.violation("progress", call.waiting_for, f"{call} was never served")
    world.sleep(1)
    for process, client in workload.clients.items():
        process.create_task(_close(client))
    expiry_time = EXPIRY_TIME + truth.stepped_back
    if plan.evicting:
        # A key that is too large for one script to read gets its minute from when it is unpinned.
        expiry_time += 61 * plan.small_scripts
        world.run(_stay_in_use(world, plan, expiry_time), world.process("survivor"))
    else:
        world.sleep(expiry_time)
    checks.finished()
    return history


async def _stay_in_use(world, plan, seconds):
    """Pinned keys go away only while some client is in use. This one touches none of them."""
    client = world.redlock(max_ttl=plan.max_ttl) if plan.quorum else world.client()
    end = world.now + seconds + TIDY_TIME
    while world.now < end:
        with contextlib.suppress(Unavailable, LockLost):  # The last fault may still be going on.
            async with client.lock(SURVIVOR, ttl=plan.max_ttl):
                pass
        await asyncio.sleep(1)
    await client.close()


async def _close(client):
    await client.close()


def _outcome(seed, plan, history, steps, trace):
    report = [str(plan), *map(describe, history.steps)] if trace else []
    if history.violations:
        first = history.violations[0]
        report = report or [str(plan), *history.leading_to(first, steps)]
        report.append(f"seed {seed}: {first.kind}: {first.text}")
    return Outcome(
        seed,
        history.acquisitions,
        history.faults.copy(),
        history.excuses.copy(),
        [each.kind for each in history.violations],
        history.digest(),
        report,
    )


@contextlib.contextmanager
def _small_scripts(wanted):
    """The sizes at which scripts divide their work are far above those of a run."""
    with contextlib.ExitStack() as stack:
        for script in scripts.ALL.values() if wanted else ():
            stack.callback(rewrite, script, script.source)
            smaller = re.sub(SIZES, lambda size: f"{size[1]} = {SMALL[size[1]]}", script.source)
            rewrite(script, smaller)
        yield


@contextlib.contextmanager
def _no_collections():
    """The library watches weak references, so the collector's timing could change a run."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextlib.contextmanager
def _errors_logged_to(errors):
    """The level is fixed too, as the library starts a task for some of what it logs."""
    logger, handler = logging.getLogger("redlock_py"), logging.Handler()
    handler.emit = lambda each: errors.append((each.getMessage(), (each.exc_info or [0, None])[1]))
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.ERROR)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
