"""Scenarios in virtual time."""

import asyncio

import pytest

from redlock_py import LockLost
from tests.simulation import World


def test_a_fixed_lease_frees_the_lock_when_it_runs_out(world):
    holder, other = world.client(), world.client()

    async def scenario():
        lock = holder.lock("a", ttl=600, renew=False)
        await lock.acquire()
        await asyncio.sleep(599)
        assert not await other.lock("a").acquire(timeout=0)
        await asyncio.sleep(2)
        assert await other.lock("a").acquire(timeout=0)
        with pytest.raises(LockLost):
            await lock.release()

    world.run(scenario())


def test_a_killed_holder_costs_the_rest_of_its_lease(world):
    async def take():
        lock = world.client().lock("a", ttl=30)
        await lock.acquire()
        return lock.hold

    victim = world.process("victim")
    hold = world.run(take(), victim)
    world.sleep(100)
    assert not hold.lost
    victim.kill()
    world.run(take())
    assert 100 + 20 <= world.now <= 100 + 30.01


def test_a_paused_process_runs_nothing_until_it_wakes(world):
    world.main.pause(5)
    world.run(asyncio.sleep(1))
    assert world.now == pytest.approx(6, abs=0.01)


def test_an_error_in_a_callback_fails_the_scenario():
    with pytest.raises(AssertionError, match="ZeroDivisionError"), World() as world:
        world.main.call_soon(lambda: 1 / 0)
        world.sleep(1)
