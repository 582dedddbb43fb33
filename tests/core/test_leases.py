"""How long leases last, in virtual time, with the default ttl of 30 s."""

import asyncio
import functools
import gc

import pytest

from redlock_py import LockLost
from tests.simulation import World
from tests.simulation.network import Mishap
from tests.support.stage import MUTEXES

TTL = 30


@pytest.fixture(params=MUTEXES)
def kind(request):
    return request.param


@pytest.fixture
def world(kind):
    with World(quorum=3 if kind == "quorum" else 0) as world:
        yield world


@pytest.fixture
def new_lock(world, kind):
    """Makes a handle of "x", each in a client of its own."""
    client = world.redlock if kind == "quorum" else world.client
    return lambda **options: MUTEXES[kind](client(), "x", **options)


def in_the_world(test):
    @functools.wraps(test)
    def run(**fixtures):
        fixtures["world"].run(test(**fixtures))

    return run


async def is_free(lock):
    async with lock.attempt() as hold:
        return hold is not None


@in_the_world
async def test_the_watchdog_keeps_a_lease_for_half_an_hour(world, new_lock):
    async with new_lock() as hold:
        await asyncio.sleep(1800)
        assert not await is_free(new_lock()) and not hold.lost


@pytest.mark.parametrize("options", [{"renew": False}, {"max_hold": 5}], ids=str)
@in_the_world
async def test_the_holder_sees_the_end_just_before_the_server(world, new_lock, options):
    lock, rival = new_lock(**options), new_lock()
    await lock.acquire()
    await asyncio.sleep(TTL * 0.98)
    assert not lock.hold.lost
    await asyncio.sleep(TTL * 0.011)
    assert lock.hold.lost and not await is_free(rival)
    assert await rival.acquire(timeout=0.5)


@in_the_world
async def test_a_lease_counts_from_the_end_of_the_wait(world, new_lock):
    await (rival := new_lock()).acquire()
    asyncio.get_running_loop().call_later(2 * TTL, asyncio.ensure_future, rival.hold.release())
    async with new_lock(renew=False) as hold:
        await asyncio.sleep(TTL - 1)
        assert not await is_free(rival) and not hold.lost and world.now > 3 * TTL - 2


@in_the_world
async def test_a_hold_is_renewed_after_its_owner_only_while_it_is_kept(world, new_lock):
    async def take():
        await (lock := new_lock()).acquire()
        return lock.hold

    hold = await asyncio.create_task(take())
    assert not await new_lock().acquire(timeout=3 * TTL) and not hold.lost
    del hold
    assert await new_lock().acquire(timeout=TTL + 1)


@in_the_world
async def test_what_wait_for_took_is_renewed_for_its_caller(world, new_lock):
    assert await asyncio.wait_for((lock := new_lock()).acquire(), 10)
    await asyncio.sleep(3 * TTL)
    assert await lock.owned()


@in_the_world
async def test_a_pause_right_after_a_contended_acquire_costs_no_lease(world, new_lock):
    async def hold_briefly():
        async with new_lock():
            await asyncio.sleep(1)
        await asyncio.sleep(10)  # Longer than an offer lasts.
        return await is_free(new_lock())

    rival = world.process("rival").create_task(hold_briefly())
    await asyncio.sleep(0.5)
    async with new_lock():
        world.main.pause(20)
        await asyncio.sleep(0)
        assert rival.result() is False


@in_the_world
async def test_a_pause_beyond_the_ttl_is_a_loss_from_the_first_step_after_it(world, new_lock):
    with pytest.raises(LockLost):
        async with new_lock(cancel_on_loss=False) as hold:
            world.main.pause(TTL)
            await asyncio.sleep(0)
            assert hold.lost


@pytest.mark.parametrize("kind", ["multi_lock"])
@in_the_world
async def test_a_multi_lock_keeps_its_first_names_while_it_waits_for_the_last(world):
    client = world.client()

    async def take():
        async with client.multi_lock("a", "x", renew=False) as hold:
            await asyncio.sleep(TTL - 1)
            return hold.tokens["a"]

    async with client.lock("x"):
        waiting = asyncio.create_task(take())
        await asyncio.sleep(1)
        (first,) = (await client.inspect("a")).holders
        await asyncio.sleep(3 * TTL)
    assert await waiting == first.token


@pytest.mark.parametrize("kind", ["lock"])
@in_the_world
async def test_a_callback_does_not_keep_its_hold_on_a_crowded_loop(world, new_lock):
    async def take():
        await (lock := new_lock()).acquire()
        nested = functools.reduce(lambda inner, _: [inner], range(10), lock.hold)
        lock.hold.on_lost(lambda _: nested)

    crowd = [asyncio.create_task(asyncio.sleep(10 * TTL)) for _ in range(1000)]
    await asyncio.create_task(take())
    assert await new_lock().acquire(timeout=2 * TTL) and not crowd[0].done()


@pytest.mark.parametrize("kind", ["quorum"])
@in_the_world
async def test_a_slow_first_contact_is_no_part_of_the_lease(world, new_lock):
    world.servers[0].freeze(100)
    assert await new_lock(ttl=0.4).acquire()


def test_a_release_that_a_new_primary_answers_late_still_tells_of_the_loss():
    async def scenario():
        lock = world.client(replicas=1).simple_lock("x", ttl=3, renew=False)
        await lock.acquire()
        old, new, _ = world.servers
        new.keyspace.data.clear()
        old.crash()
        new.promote()
        for sentinel in world.sentinels:
            sentinel.switch_to(new)
        await asyncio.sleep(2.7)
        with pytest.raises(LockLost):  # The wait for a replica outlasts the lease.
            await lock.release()

    with World(replicas=2, sentinels=3) as world:
        world.run(scenario())


@pytest.mark.parametrize("kind", ["lock"])
@in_the_world
async def test_cut_connections_do_not_make_the_watchdog_wait_longer_for_a_reply(world, new_lock):
    mishaps = [Mishap.LOST_REPLY, *[Mishap.CUT_REQUEST] * 3]

    def strike(connection, packet):
        return mishaps.pop() if mishaps and packet.commands[0][0] == b"EVALSHA" else None

    async with new_lock(ttl=2) as hold:
        world.network.choose_mishap = strike
        await asyncio.sleep(5)
        assert not mishaps and not hold.lost


@pytest.mark.parametrize("kind", ["multi_lock"])
@in_the_world
async def test_a_cancelled_release_of_a_lost_multi_lock_leaves_no_error_unretrieved(
    world, new_lock
):
    await (lock := new_lock()).acquire()
    await world.client().force_release("x")
    releasing = asyncio.ensure_future(lock.release())
    await asyncio.sleep(0)
    releasing.cancel()
    await asyncio.wait([releasing])
    del releasing
    await asyncio.sleep(1)
    gc.collect()
    assert world.errors == []
