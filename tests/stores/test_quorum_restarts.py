"""Restarts, and a close, between the rounds of a quorum. In virtual time."""

import asyncio

import pytest

from redlock_py import ClientClosed, LockError, LockLost
from tests.simulation import World


@pytest.fixture
def world():
    with World(quorum=5) as world:
        yield world


def test_a_hold_outlives_a_rolling_restart_of_every_node(world):
    async def scenario():
        async with world.redlock().lock("x") as hold:
            for server in world.servers:
                server.restart()
                await asyncio.sleep(65)
            assert not await world.redlock().lock("x").acquire(timeout=0) and not hold.lost

    world.run(scenario())


def test_votes_that_are_retaken_hide_no_restart_of_a_majority(world):
    async def scenario():
        await (lock := world.redlock().lock("x")).acquire()
        await asyncio.sleep(1)
        for server in world.servers[:3]:
            server.restart()
        world.servers[2].freeze(3)  # So at first only a minority is seen to have restarted.
        await asyncio.gather(lock.hold.extend(), return_exceptions=True)
        await asyncio.sleep(25)
        assert lock.hold.lost

    world.run(scenario())


@pytest.mark.parametrize("renewals", [0, 2])
def test_a_hold_that_no_node_confirms_is_lost_though_one_is_silent(world, renewals):
    async def scenario():
        await (lock := world.redlock().lock("x")).acquire()
        await asyncio.sleep(1)
        for server in world.servers[3:]:  # As if it had never got their votes.
            server.keyspace.data.clear()
        for server in world.servers[:3]:
            server.restart()
        async with world.redlock().lock("x"):
            world.servers[2].freeze(100)
        for _ in range(renewals):
            with pytest.raises(LockError):
                await lock.hold.extend()
        with pytest.raises(LockLost):
            await lock.release()

    world.run(scenario())


def test_close_ends_a_wait_between_two_rounds(world):
    async def scenario():
        await world.redlock().lock("x").acquire()
        await (client := world.redlock()).start()
        for server in world.servers[:3]:
            server.freeze(100)
        waiting = asyncio.ensure_future(client.lock("x").acquire())
        await asyncio.sleep(0.1)
        await client.close()
        with pytest.raises(ClientClosed):
            await asyncio.wait_for(waiting, 0.5)

    world.run(scenario())
