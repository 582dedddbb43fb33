import asyncio
import json

import pytest

from redlock_py import LockError, LockLost, NotOwner, Unavailable
from tests.simulation import World
from tests.support import eventually
from tests.support.adoption import fail_to_adopt
from tests.support.stage import MUTEXES, await_queue, await_waiters, marker, stored_claims

HANDLES = {
    **{kind: MUTEXES[kind] for kind in ("lock", "fair_lock", "write", "semaphore", "pool")},
    "read": lambda client, name: client.rw_lock(name).read,
}


def detached(client, ttl=60, name="x"):
    with client.lock(name) as hold:
        return hold.detach(ttl)


@pytest.mark.parametrize("kind", HANDLES)
def test_the_hold_passes_on_once_with_no_gap_and_a_greater_token(stage, kind):
    web, worker, name = stage.client(), stage.client(), "export: {é}\n1"
    with HANDLES[kind](web, name).attempt() as hold:
        rival = stage.other(stage.client().lock(name)).soon.acquire()
        await_queue(web, name, 1)
        transfer, (before,) = hold.detach(600), web.inspect(name).holders
    assert not hold.lost and before.depth == 0 and 590 < before.lease_left <= 600
    web.close()
    with worker.adopt(json.loads(json.dumps(transfer)), ttl=5) as adopted:
        (after,) = worker.inspect(name).holders
        assert (adopted.name, after.mode, after.depth) == (name, before.mode, 1)
        assert adopted.token > hold.token and after.lease_left <= 5 and not rival.done()
        with pytest.raises(LockLost, match="adopted already"):
            stage.other(worker.adopt(transfer)).acquire()
        assert adopted.pipeline().set("done", 1).execute() == [True]
    assert rival.result(15)
    with pytest.raises(LockLost):
        worker.adopt(transfer).acquire(False)


def test_an_adopted_hold_is_renewed_reentered_and_can_be_passed_on(stage):
    client = stage.client()
    lock = client.adopt(detached(client), ttl=0.6)
    with lock as hold:
        with lock, client.lock("x"):
            assert not hold.wait_lost(0.8)
        again = hold.detach(60)
    with client.adopt(again) as last:
        assert last.token > hold.token
    assert stored_claims(stage.redis) == []


def test_the_old_owner_has_nothing_left(stage):
    lock = stage.client().lock("x")
    lock.acquire()
    (hold := lock.hold).detach(60)
    assert not lock.owned() and not lock.acquire(False) and hold.remaining == 0
    for call in (lock.release, lambda: hold.detach(60)):
        with pytest.raises(NotOwner):
            call()
    with pytest.raises(LockLost):
        hold.pipeline().set("stale", 1).execute()


def test_one_that_expired_or_was_forced_is_lost(stage):
    client = stage.client()
    expired, forced = detached(client, 0.05, "a"), detached(client, 60, "b")
    eventually(lambda: client.inspect("a") is None)
    assert client.force_release("b")
    for transfer in (expired, forced):
        with pytest.raises(LockLost):
            client.adopt(transfer).acquire()
    assert client.list() == []


def test_a_hold_that_the_server_has_lost_gives_no_transfer(stage):
    client = stage.client()
    with pytest.raises(LockLost), client.lock("x") as hold:
        stage.redis.delete("redlock:{x}")
        hold.detach(60)
    assert client.list() == []


def test_wait_free_waits_for_the_adopter(stage):
    client, watcher = stage.client(), stage.client()
    with client.lock("x") as hold:
        watching = stage.other(watcher.lock("x")).soon.wait_free()
        await_waiters(watcher, 1)
        transfer = hold.detach(60)
    with client.adopt(transfer):
        with pytest.raises(TimeoutError):
            watching.result(0.2)
    assert watching.result(15)


def test_what_is_not_a_whole_transfer_is_refused(real):
    client = real.client()
    transfer = detached(client, name="a long name")
    for text in ("", "x", "é", transfer[:-1], transfer[:-4], transfer[1:], transfer + "AAAA"):
        with pytest.raises(ValueError, match="transfer must be"):
            client.adopt(text)
    with pytest.raises(TypeError):
        client.adopt(None)
    assert client.adopt(f"{transfer}\n").acquire()


@pytest.mark.parametrize("kind", ["multi_lock", "simple_lock", "redisson_lock", "quorum"])
def test_other_primitives_refuse_and_keep_their_hold(real, nodes, kind):
    client = real.client([node.url for node in nodes] if kind == "quorum" else None)
    with (lock := MUTEXES[kind](client, "x")) as hold:
        with pytest.raises(LockError, match="cannot be detached"):
            hold.detach(60)
        assert lock.owned() and lock.locked()


def test_so_does_a_hold_that_other_code_relies_on(stage):
    prices = stage.client().rw_lock("x")
    with prices.write as hold:
        with prices.write, pytest.raises(LockError, match="acquired it 2 times"):
            hold.detach(60)
        with prices.read as reading:
            for each in (hold, reading):
                with pytest.raises(LockError, match="holds it twice"):
                    each.detach(60)


@pytest.mark.parametrize("script", ["KEEP", "ADOPT"])
@pytest.mark.parametrize("action", ["lose_reply", "stall"])
def test_a_request_that_is_sent_twice_changes_nothing(real, proxy, script, action):
    client = real.client(proxy.url)
    client.start()
    trap = proxy.trap(action, marker(script))
    with client.adopt(detached(client)):
        assert trap.sprung.is_set() and len(stored_claims(real.redis)) == 1
    if action == "stall":
        trap.deliver()
    assert stored_claims(real.redis) == []


def test_a_detach_that_fails_does_not_leave_the_name_locked(real, proxy):
    client = real.client(proxy.url)
    with pytest.raises(Unavailable, match="not detached"), client.lock("x") as hold:
        proxy.trap("hold_reply", marker("KEEP"))
        hold.detach(600)
    eventually(lambda: stored_claims(real.redis) == [])


def test_an_adoption_that_fails_leaves_the_transfer_good(real, proxy):
    transfer, client = detached(real.client(), 600), real.client(proxy.url)
    fail_to_adopt(client, proxy, transfer)
    (holder,) = eventually(lambda: [h for h in client.inspect("x").holders if not h.depth])
    assert holder.lease_left > 500 and client.adopt(transfer).acquire()


def test_wait_free_waits_for_the_adopter_of_a_hold_that_began_as_provisional():
    with World() as world:
        first, second, watcher = (world.client() for _ in range(3))

        async def take_and_detach():
            async with second.fair_lock("x") as hold:
                await asyncio.sleep(0.1)
                return await hold.detach(30)

        async def scenario():
            async with first.fair_lock("x"):
                detaching = asyncio.create_task(take_and_detach())
                await asyncio.sleep(0.5)
            transfer = await detaching
            watching = asyncio.create_task(watcher.lock("x").wait_free(5))
            await asyncio.sleep(0.5)
            async with first.adopt(transfer):
                return await watching

        assert not world.run(scenario())


def test_a_detach_that_is_cancelled_has_freed_the_name_when_it_ends():
    with World() as world:
        world.network.latency = 0.01
        client = world.client()

        async def scenario():
            await (lock := client.lock("x")).acquire()
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.015):
                    await lock.hold.detach(600)
            return await client.inspect("x")

        assert world.run(scenario()) is None
