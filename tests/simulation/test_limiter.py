"""Rate limiters break no promise, and their checks catch what is broken."""

import asyncio

import pytest

from tests.simulation import limiter_mutants, mutants
from tests.simulation.coordination import SPENDING
from tests.simulation.network import Mishap
from tests.simulation.run import run

ALONE = {
    "deployment": "single",
    "coordination": SPENDING,
    "processes": 3,
    "callers": 0,
    "coordinators": 3,
    "period": 1,
    "rate_scale": 1,
    "seconds": 10,
    "evicting": False,
    "small_scripts": False,
}

# Runs of the kind in which a mutant shows soonest.
HABITATS = {
    "lone takes get a permit too many": {"processes": 2, "coordinators": 1},
    "limiters in use are not pinned": {"evicting": True},
    "permits come back late": {"period": 0.3},
    "a limiter's clock goes back": {"clock_steps": True, "period": 0.3},
    "pauses are halved": {"seconds": 2},
    "late grants are not given back": {"mishaps": (Mishap.SLOW_REPLY,), "seconds": 4},
    "resent batches act again": {"mishaps": (Mishap.CUT_REPLY,)},
    "late batches act": {"mishaps": (Mishap.DUPLICATE,)},
    "late grants are used": {"mishaps": (Mishap.SLOW_REPLY,)},
    "refunds wake nobody": {"processes": 2, "coordinators": 2, "period": 3, "seconds": 40},
    "limiters outlast their use": {"seconds": 1},
    "limiters stay pinned": {"evicting": True, "seconds": 1},
}


@pytest.mark.parametrize(
    "condition",
    [
        {"deployment": "sentinel", "server_calm": 3},
        {"clock_steps": True, "evicting": True},
        {"small_scripts": True, "rate_scale": 8},
    ],
    ids=lambda condition: next(iter(condition)),
)
def test_rate_limiters_break_no_promise(condition):
    outcome = run(1, **ALONE | {"period": 0.3} | condition)
    assert not outcome.violations, "\n".join(outcome.report)
    assert outcome.acquisitions > 20 and outcome.faults.total() > 5


@pytest.mark.parametrize("rate", [1, 1.0099])
def test_waiters_that_come_at_one_instant_return_in_order_and_at_the_full_rate(world, rate):
    """With a fast clock each asks a little too soon, and the next may be granted before it."""
    client, returned = world.client(), []

    async def spend(number):
        await client.rate_limiter("a", 2, per=0.3).spend()
        returned.append(number)

    async def scenario():
        await asyncio.gather(*map(spend, range(40)))

    world.run(scenario(), world.process("p", rate=rate))
    assert returned == list(range(40))
    assert world.now < 20 * 0.3


@pytest.mark.only_in_all
@pytest.mark.parametrize("mutant", limiter_mutants.MUTANTS)
def test_the_simulation_catches_a_broken_limiter(mutant):
    expected, choices = mutants.MUTANTS[mutant][0], ALONE | HABITATS.get(mutant, {})
    with mutants.applied(mutant):
        outcomes = (run(seed, stop_at=expected, **choices) for seed in range(30))
        assert any(expected in each.violations for each in outcomes)
