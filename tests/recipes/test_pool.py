"""What a pool adds to a semaphore. `core/test_contract.py` has what it shares with every lock."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from redlock_py import Client, DeadlockError, LockLost
from redlock_py.recipes.pool import PoolStore
from tests.support import eventually
from tests.support.adoption import fail_to_adopt
from tests.support.stage import await_listening, await_queue, await_waiters

GPUS = ["0", "1", "2", "3"]


def take(stage, client, items, **options):
    """The hold of a new owner, or `None`."""
    lock = stage.other(client.pool("gpu", items, **options))
    return lock.hold if lock.acquire(blocking=False) else None


def test_each_acquire_takes_another_item_and_a_waiter_gets_the_one_that_comes_back(stage):
    client = stage.client()
    with contextlib.ExitStack() as stack:
        holds = [client.pool("gpu", GPUS).__enter__() for _ in GPUS]
        assert [hold.item for hold in holds] == GPUS
        with pytest.raises(DeadlockError):
            client.pool("gpu", GPUS).acquire()
        waiters = [stage.other(each.pool("gpu", GPUS)) for each in (client, stage.client())]
        waits = []
        for waiter in waiters:
            waits.append(waiter.soon.acquire())
            await_queue(client, "gpu", len(waits))
        for waiter, wait, freed in zip(waiters, waits, (2, 0), strict=True):
            holds[freed].release()
            assert wait.result(15) and waiter.hold.item == GPUS[freed]
            stack.callback(waiter.release)


def test_an_item_is_given_back_as_it_was_listed_and_shown_so(stage):
    client, items = stage.client(), [7, -1, "#7", "a b\t\0\n%41é", "x" * 1000]
    assert [take(stage, client, items).item for _ in items] == items
    info = client.inspect("gpu")
    assert (info.kind, info.limit, [each.item for each in info.holders]) == ("pool", 5, items)
    with client.lock("x") as hold:
        assert hold.item is None and client.inspect("x").holders[0].item is None


def test_a_number_and_its_digits_are_one_item(stage):
    client = stage.client()
    assert take(stage, client, range(2)).item == 0
    assert take(stage, client, ["0", "1"]).item == "1"
    assert take(stage, client, range(2)) is None


def test_callers_with_different_lists_get_any_free_item_of_their_own_and_no_other(stage):
    client = stage.client()
    first, _ = take(stage, client, ["a", "b"]), take(stage, client, ["a", "b"])
    assert take(stage, client, ["b", "a"]) is None
    other = take(stage, client, ["b", "c"])
    assert other.item == "c"
    waiter = stage.other(stage.client().pool("gpu", ["a"]))
    wait = waiter.soon.acquire()
    await_queue(client, "gpu", 1)
    other.release()  # That makes room, and so an offer, but for no item of the waiter's.
    eventually(lambda: client.inspect("gpu").waiters[0].limit == 2)
    assert not wait.done()
    first.release()
    assert wait.result(15) and waiter.hold.item == "a"


def test_a_later_caller_with_a_longer_list_spares_the_item_that_a_waiter_is_offered(real, proxy):
    client = real.client()
    first = take(real, client, ["a", "b"])
    waiter = real.other(real.client(proxy.url).pool("gpu", ["a"]))
    wait = waiter.soon.acquire()
    await_listening(real.redis, "gpu")
    proxy.drop_messages = True  # So that it takes up its offer only at its next heartbeat.
    first.release()
    assert take(real, client, ["a", "b"]).item == "b"
    assert wait.result(15) and waiter.hold.item == "a"


def test_an_owners_item_from_another_list_is_not_in_its_own_way(stage):
    client = stage.client()
    with client.pool("gpu", ["a"]), client.pool("gpu", ["b"]) as inner:
        assert inner.item == "b"
        with pytest.raises(DeadlockError):
            client.pool("gpu", ["b", "a"]).acquire()


def test_a_semaphore_of_the_same_name_takes_up_room_and_hands_off_no_permit_without_an_item(stage):
    client = stage.client()
    with client.semaphore("gpu", 2):
        take(stage, client, ["a", "b"])
        waiter = stage.other(client.pool("gpu", ["a", "b"]))
        wait = waiter.soon.acquire()
        await_waiters(client, 1)
    assert wait.result(15) and waiter.hold.item == "b"


def test_a_detached_hold_keeps_its_item_for_each_adopter(stage):
    client, items = stage.client(), [1, 2]
    transfer = take(stage, client, items).detach(60)
    for _ in range(2):
        (other := take(stage, client, items)).release()
        assert other.item == 2 and client.inspect("gpu").holders[0].item == 1
        with stage.client().adopt(transfer) as hold:
            assert hold.item == client.inspect("gpu").holders[0].item == 1
            assert take(stage, client, [1]) is None
            transfer = hold.detach(60)
    with client.adopt(transfer):
        pass
    assert take(stage, client, items).item == 1


def test_an_adoption_that_fails_leaves_the_item_taken(real, proxy):
    client = real.client()
    transfer = take(real, client, ["a"]).detach(60)
    fail_to_adopt(real.client(proxy.url), proxy, transfer)
    eventually(lambda: client.inspect("gpu").holders[0].depth == 0)
    assert take(real, client, ["a", "b"]).item == "b"


@pytest.mark.parametrize("end", ["lease", "force"])
def test_the_item_of_a_lost_hold_is_given_out_again(stage, end):
    client = stage.client()
    lost = take(stage, client, ["a"], ttl=0.3 if end == "lease" else 60, renew=False)
    assert end == "lease" or client.force_release("gpu", kind="pool")
    with client.pool("gpu", ["a"]) as hold:
        with pytest.raises(LockLost):
            lost.release()
        assert hold.item == "a" and take(stage, client, ["a"]) is None


def test_a_resent_acquire_has_one_item(real, proxy):
    client = real.client(proxy.url)
    client.start()
    proxy.trap("lose_reply", PoolStore.ACQUIRE.sha)
    with client.pool("gpu", GPUS) as hold:
        assert proxy.count(PoolStore.ACQUIRE.sha) == 2
        assert [each.item for each in client.inspect("gpu").holders] == [hold.item] == ["0"]


def test_the_largest_pool_gives_out_every_item(server):
    with Client(server.url) as client, contextlib.ExitStack() as stack:
        pool = client.pool("ids", range(1024))
        assert [stack.enter_context(pool).item for _ in range(1024)] == list(range(1024))


def test_no_item_is_shared_while_callers_with_many_lists_contend(server):
    in_use = {}

    def work(seed):
        draw = random.Random(seed)
        with Client(server.url) as client:
            for _ in range(40):
                items = draw.sample("abcde", draw.randint(1, 4))
                with client.pool("gpu", items, timeout=60) as hold:
                    assert hold.item in items and in_use.setdefault(hold.item, hold) is hold
                    time.sleep(draw.random() / 500)
                    del in_use[hold.item]

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


@pytest.mark.parametrize(
    ("items", "error", "message"),
    [
        ("0,1", TypeError, "list of str or int"),
        (4, TypeError, "list of str or int"),
        ([1.5], TypeError, "str or an int"),
        ([True], TypeError, "str or an int"),
        ([], ValueError, "1 to 1,024"),
        (range(10**12), ValueError, "1 to 1,024"),
        ([""], ValueError, "each of items must be 1 to"),
        ([1, "1"], ValueError, "'1' repeats 1"),
    ],
)
def test_bad_items_are_refused_at_once(items, error, message):
    with pytest.raises(error, match=message):
        Client("redis://localhost").pool("gpu", items)
