"""What sets each primitive apart: who is let in, and when."""

import pytest

from redlock_py import DeadlockError, LockLost, LockTimeout, NotOwner
from tests.support import eventually
from tests.support.stage import await_queue, stored_claims


@pytest.fixture
def client(stage):
    return stage.client()


@pytest.fixture
def queue_up(stage, client):
    """Queues each handle for "x" under a new owner, in order. Gives (view, future) for each."""

    def queue_up(*handles, **how):
        entries = []
        for handle in handles:
            before = len(client.inspect("x").waiters)
            view = stage.other(handle)
            entries.append((view, view.soon.acquire(**how)))
            await_queue(client, "x", before + 1)
        return entries

    return queue_up


def admitted(client, entries, indexes):
    """Exactly these of the entries have got in, and the rest are still queued."""
    for index in indexes:
        assert entries[index][1].result(15)
    assert len(client.inspect("x").waiters) == len(entries) - max(indexes) - 1
    assert not any(future.done() for _, future in entries[max(indexes) + 1 :])


def test_a_fair_lock_is_granted_in_arrival_order_and_a_try_does_not_jump(stage, client, queue_up):
    clients = [client, stage.client()] * 3
    with client.lock("x"):
        entries = queue_up(*(each.fair_lock("x") for each in clients))
    for index, (lock, _) in enumerate(entries[:-1]):
        admitted(client, entries, [index])
        lock.release()
        assert not lock.acquire(blocking=False)


def test_the_exclusive_kinds_are_one_lock(stage, client):
    handles = [client.lock("x"), client.fair_lock("x"), client.rw_lock("x").write]
    for handle in handles:
        with handle:
            for other in handles:
                assert not stage.other(other).acquire(blocking=False)
                with other:
                    assert client.inspect("x").holders[0].depth == 2


def test_neighbouring_readers_enter_together_and_writers_alone(client, queue_up):
    rw = client.rw_lock("x")
    with rw.write:
        entries = queue_up(rw.read, rw.read, rw.write, rw.read, rw.read, rw.write)
    for group in ([0, 1], [2], [3, 4]):
        admitted(client, entries, group)
        assert rw.read.locked() == (len(group) == 2) != rw.write.locked()
        for index in group:
            entries[index][0].release()
    admitted(client, entries, [5])


def test_a_waiting_writer_stops_new_readers_but_not_reentry(stage, client, queue_up):
    rw = client.rw_lock("x")
    with rw.read:
        queue_up(rw.write)
        assert not stage.other(rw.read).acquire(blocking=False)
        assert rw.read.acquire(blocking=False)
        rw.read.release()


def test_readers_enter_in_the_step_in_which_a_writer_gives_up(stage, client, queue_up):
    rw = client.rw_lock("x")
    with rw.read:
        ((_, writer),) = queue_up(rw.write, timeout=1.5)
        readers = queue_up(rw.read, rw.read)
        assert not writer.result(15)
        assert not any(each.startswith(b"w ") for each in stored_claims(stage.redis))
        admitted(client, readers, [0, 1])


def test_a_writer_can_downgrade_past_the_queue(client, queue_up):
    rw = client.rw_lock("x")
    rw.write.acquire()
    entries = queue_up(rw.read, rw.write)
    with rw.read:
        with rw.write:  # It still is the writer, so this is re-entry, not an upgrade.
            pass
        rw.write.release()
        admitted(client, entries, [0])
        entries[0][0].release()
        assert not entries[1][1].done()
    admitted(client, entries, [1])


def test_a_writer_that_drops_its_read_hold_still_excludes(stage, client):
    rw = client.rw_lock("x")
    with rw.write:
        with rw.read:
            pass
        assert not stage.other(rw.read).acquire(blocking=False)
    assert not stored_claims(stage.redis)


def test_a_reader_cannot_upgrade(client):
    with client.rw_lock("x").read:
        for exclusive in (client.rw_lock("x").write, client.lock("x"), client.multi_lock("a", "x")):
            with pytest.raises(DeadlockError, match="for reading"):
                exclusive.acquire()
        assert [info.name for info in client.list()] == ["x"]


def test_a_try_that_cannot_share_the_name_with_its_own_hold_is_false(client):
    with client.rw_lock("x").read:
        for other in (client.lock("x"), client.semaphore("x", 2), client.multi_lock("a", "x")):
            assert other.acquire(blocking=False) is False
        assert [info.name for info in client.list()] == ["x"]


def test_a_short_reader_does_not_cut_a_long_ones_lease(stage, client):
    with client.rw_lock("x", ttl=20, renew=False).read as long:
        stage.other(client.rw_lock("x", ttl=0.2, renew=False).read).acquire()
        assert not stage.other(client.lock("x")).acquire(timeout=0.5)
        (holder,) = client.inspect("x").holders
        assert holder.token == long.token and holder.lease_left > 5


def test_permits_are_given_in_arrival_order(stage, client, queue_up):
    one, two = client.semaphore("x", 3), client.semaphore("x", 3, permits=2)
    with one, one:
        entries = queue_up(two, one)  # One permit is free, but it is not the second's turn.
        assert not stage.other(one).acquire(blocking=False)
    admitted(client, entries, [0, 1])
    assert sorted(each.permits for each in client.inspect("x").holders) == [1, 2]


def test_each_acquire_takes_a_permit_and_release_gives_back_the_newest(client):
    semaphore = client.semaphore("x", 2)
    semaphore.acquire()
    first = semaphore.hold
    semaphore.acquire()
    assert semaphore.hold.token > first.token
    semaphore.release()
    assert semaphore.hold == first


def test_waiting_for_permits_that_nobody_else_can_return_is_a_deadlock(client):
    semaphore = client.semaphore("x", 2)
    with semaphore:
        semaphore.acquire()
        with pytest.raises(DeadlockError, match="3 of 2"):
            semaphore.acquire()


def test_a_loop_waits_its_turn_for_the_permits_that_it_handed_to_workers(stage, client, queue_up):
    semaphore, holds = client.semaphore("x", 2), []
    for _ in range(2):
        semaphore.acquire()
        holds.append(stage.other(semaphore.hold))
    ((_, earlier),) = queue_up(semaphore)
    next_one = semaphore.soon.acquire()
    await_queue(stage.other(client), "x", 2)
    holds[0].release()
    assert earlier.result(15) and not next_one.done()
    holds[1].release()
    assert next_one.result(15)


def test_a_workers_lost_permit_is_the_workers_error_and_not_the_loops(stage, client):
    (semaphore := client.semaphore("x", 1, ttl=0.6)).acquire()
    hold = stage.other(semaphore.hold)
    client.force_release("x")
    eventually(lambda: hold.lost)
    assert semaphore.acquire(timeout=15)
    with pytest.raises(LockLost):
        hold.release()
    assert semaphore.owned()


def test_a_loop_waits_for_its_own_fixed_permits_to_run_out(client):
    semaphore = client.semaphore("x", 1, ttl=0.3, renew=False)
    assert semaphore.acquire() and semaphore.acquire(timeout=15)


def test_helpers_of_one_owner_wait_for_each_others_permits(stage, client):
    first, second = stage.actor(), stage.actor()
    with client.lock("y") as hold, first(hold).as_owner(), second(hold).as_owner():
        with first(client.semaphore("x", 1)):
            waiting = second(client.semaphore("x", 1)).soon.acquire()
            await_queue(client, "x", 1)
        assert waiting.result(15)


@pytest.mark.parametrize("timeout", [0, 15])
def test_a_nested_permit_passes_those_who_wait_for_the_outer_one(client, queue_up, timeout):
    with client.semaphore("x", 4, permits=3):
        ((_, other),) = queue_up(client.semaphore("x", 4, permits=3))
        with client.semaphore("x", 4, timeout=timeout):
            assert not other.done()
    assert other.result(15)


def test_a_nested_permit_that_must_wait_for_a_third_party_is_first(stage, client, queue_up):
    one, watcher = client.semaphore("x", 3), stage.other(client)
    (third_party := stage.other(one)).acquire()
    with client.semaphore("x", 3, permits=2):
        ((_, other),) = queue_up(client.semaphore("x", 3, permits=2))
        nested = one.soon.acquire(timeout=15)
        await_queue(watcher, "x", 2)
        third_party.release()
        assert nested.result(20) and not other.done()
        one.release()
    assert other.result(15)


def test_a_nested_permit_passes_another_holders_larger_nested_request(stage, client):
    older = stage.actor()
    with older(client.semaphore("x", 4)):
        with client.semaphore("x", 4, permits=2):
            larger = older(client.semaphore("x", 4, permits=2)).soon.acquire(timeout=30)
            await_queue(client, "x", 1)
            with client.semaphore("x", 4, timeout=5):
                assert not larger.done()
        assert larger.result(15)


def test_a_block_whose_permit_was_released_does_not_take_the_outer_blocks(client):
    with client.semaphore("x", 2):
        with pytest.raises(NotOwner), client.semaphore("x", 2) as inner:
            inner.release()
        assert len(client.inspect("x").holders) == 1


def test_callers_that_disagree_on_the_limit_each_go_by_their_own(stage, client):
    def takes(limit):
        return stage.other(client.semaphore("x", limit)).acquire(blocking=False)

    assert [takes(limit) for limit in (1, 1, 3, 2, 3, 3)] == [True, False, True, False, True, False]


def test_a_semaphore_and_a_lock_of_one_name_exclude_each_other(stage, client):
    handles = [client.semaphore("x", 5), client.rw_lock("x").read]
    for mine, theirs in (handles, handles[::-1]):
        with mine:
            assert not stage.other(theirs).acquire(blocking=False)
            with pytest.raises(DeadlockError):
                theirs.acquire()


def test_a_multi_lock_that_times_out_keeps_none_and_names_the_obstacle(stage, client):
    with stage.other(client.lock("b")):
        with pytest.raises(LockTimeout, match="'b' is held by"):
            with client.multi_lock("c", "b", "a", timeout=0.05):
                pass
        assert [info.name for info in client.list()] == ["b"]


def test_multi_locks_in_opposite_orders_do_not_deadlock(stage, client):
    locks = [stage.other(client.multi_lock(*names)) for names in ("abc", "cba", "bca")]
    steps = [
        step
        for _ in range(10)
        for lock in locks
        for step in (lock.soon.acquire(), lock.soon.release())
    ]
    assert [step.result(60) for step in steps] == [True, None] * 30


def test_a_multi_lock_takes_repeated_names_and_ones_already_held(client):
    with client.lock("a") as outer:
        with client.multi_lock("b", "a", "b") as hold, client.lock("b") as inner:
            assert hold.tokens == {"a": outer.token, "b": inner.token}
        assert [info.name for info in client.list()] == ["a"]
        client.force_release("a")
        with pytest.raises(LockLost):
            outer.extend()
        assert not hold.lost  # It was over by then.
        with pytest.raises(LockLost):
            client.lock("a").release()
        client.lock("a").acquire()


def test_losing_one_name_loses_the_multi_lock_and_frees_the_rest(client):
    told = []
    with pytest.raises(LockLost, match="'b'"), client.multi_lock("a", "b", "c", ttl=0.6) as hold:
        hold.on_lost(told.append)
        client.force_release("b")
        eventually(lambda: told)
        assert hold.lost
    assert client.list() == [] and len(told) == 1


def test_a_name_lost_during_the_wait_is_taken_again(stage, client, queue_up):
    with client.lock("x"):
        ((lock, waiting),) = queue_up(client.multi_lock("a", "x"))
        assert client.force_release("a")
    assert waiting.result(15)
    assert {info.name: info.holders[0].token for info in client.list()} == lock.hold.tokens


def test_a_multi_lock_of_1000_names(real):
    client = real.client()
    with client.multi_lock(*map(str, range(1000))) as hold:
        assert len(hold.tokens) == len(client.list()) == 1000
        assert hold.pipeline().incr("n").execute() == [1]
    assert client.list() == []
