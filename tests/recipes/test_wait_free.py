import pytest

from redlock_py import DeadlockError, LockError
from redlock_py.stores.native.watching import HoldsEnded
from tests.support import eventually
from tests.support.stage import MUTEXES, ONE_SERVER, await_queue, await_waiters, stored_claims


@pytest.mark.parametrize("kind", ONE_SERVER)
def test_all_wake_when_the_hold_ends_and_take_nothing(stage, kind):
    client = stage.client()
    holder, lock = MUTEXES[kind](stage.client(), "x"), MUTEXES[kind](client, "x")
    assert lock.wait_free(0) and lock.wait_free()
    with holder:
        assert not lock.wait_free(0) and not lock.wait_free(0.05)
        waits = [stage.other(lock).soon.wait_free() for _ in range(3)]
        await_waiters(client, 3)
    assert [each.result(15) for each in waits] == [True] * 3
    assert stored_claims(stage.redis) == [] and client.inspect("x") is None


def test_it_waits_for_no_later_hold_and_delays_nobody(stage):
    client, watcher = stage.client(), stage.client()
    with client.fair_lock("x"):
        watching = stage.other(watcher.lock("x")).soon.wait_free()
        await_waiters(watcher, 1)
        acquiring = stage.other(client.fair_lock("x")).soon.acquire()
        await_queue(client, "x", 2)
        assert [each.mode for each in client.inspect("x").waiters] == ["exclusive", "watch"]
    assert acquiring.result(15) and watching.result(15)


def test_with_shared_holds_each_waits_for_those_that_it_saw(stage):
    client, watcher = stage.client(), stage.client()
    readers, waits = [stage.other(client.rw_lock("x").read) for _ in range(3)], []
    for reader in readers[:2]:
        reader.acquire()
        waits.append(stage.other(watcher.lock("x")).soon.wait_free())
        await_waiters(watcher, len(waits))
    readers[2].acquire()
    readers[0].release()
    assert waits[0].result(15)
    await_waiters(watcher, 1)
    readers[1].release()
    assert waits[1].result(15)


def test_a_reader_is_not_passed_when_the_last_to_enter_has_gone_back_to_the_queue(stage):
    """So it is when a waiter that was taken for dead returns, ahead of one that has an offer."""
    client, key = stage.client(), "redlock:{x}"
    with client.rw_lock("x").read:
        stage.other(client.rw_lock("x").write).soon.acquire()
        await_waiters(client, 1)
        waiter = stage.redis.hget(key, "queue").split()[1]
        state = stage.redis.hget(key, "state").rpartition(b" ")[0]
        stage.redis.hset(key, "state", b"%b %b" % (state, waiter))
        assert not stage.client().lock("x").wait_free(0)


def test_a_multi_lock_looks_at_all_its_names_first(stage):
    client, watcher = stage.client(), stage.client()
    with client.lock("a"):
        watching = stage.other(watcher.multi_lock("a", "b")).soon.wait_free()
        await_waiters(watcher, 1)
        client.lock("b").acquire()
    assert watching.result(15)


@pytest.mark.parametrize("kind", ["lock", "redisson_lock"])
def test_a_lease_that_runs_out_ends_the_wait(stage, kind):
    MUTEXES[kind](stage.client(), "x", ttl=0.2, renew=False).acquire()
    assert MUTEXES[kind](stage.client(), "x").wait_free(15)


def test_the_release_itself_wakes_them(real):
    client, watcher, messages = real.client(), real.client(), real.redis.pubsub()
    messages.subscribe("redlock:{x}:watch")
    with client.lock("x"):
        real.other(watcher.lock("x")).soon.wait_free()
        await_waiters(watcher, 1)
    eventually(lambda: messages.get_message(ignore_subscribe_messages=True))
    messages.close()


def test_the_holder_cannot_wait_for_itself(stage):
    with (lock := stage.client().lock("x")):
        assert not lock.wait_free(0)
        with pytest.raises(DeadlockError):
            lock.wait_free(5)


def test_a_quorum_refuses(real, nodes):
    with pytest.raises(LockError, match="no wait_free"):
        real.client([node.url for node in nodes]).lock("x").wait_free()


def test_among_many_holders_it_is_woken_only_by_the_one_that_it_waits_for(real, proxy):
    permits, watcher = real.client().semaphore("x", 300), real.client(proxy.url)
    holds = [permits.acquire() and permits.hold for _ in range(300)]
    watching = real.other(watcher.lock("x")).soon.wait_free()
    eventually(lambda: real.redis.pubsub_numsub("redlock:{x}:watch")[0][1])
    for hold in holds:
        assert not watching.done()
        hold.release()
    assert watching.result(15) and proxy.count(HoldsEnded.SCRIPT.sha) < 50
