import time
import uuid

import pytest

from redlock_py import LockError, LockLost
from redlock_py.recipes.latch import CountDown, LatchOpen
from tests.support import eventually
from tests.support.proxy import Proxy
from tests.support.servers import HOST
from tests.support.stage import await_waiters

KEY = "redlock:{jobs}:latch"


def waiting(stage, client, count, number=1, **keywords):
    latch = client.latch("jobs", count, **keywords)
    waits = [stage.other(latch).soon.wait() for _ in range(number)]
    await_waiters(client, number)
    return waits


def test_it_opens_for_all_at_zero_and_stays_open(stage):
    latch = stage.client().latch("jobs", 2)
    assert latch.count() == 2 and not latch.wait(0) and not stage.redis.exists(KEY)
    waits = waiting(stage, stage.client(), 2, number=3) + waiting(stage, stage.client(), 2)
    latch.count_down()
    assert latch.count() == 1 and not latch.wait(0.05) and not any(w.done() for w in waits)
    latch.count_down()
    assert [each.result(15) for each in waits] == [True] * 4
    latch.count_down()
    assert latch.wait(0) and latch.wait() and latch.count() == 0


def test_each_id_counts_once(stage):
    latch, one = stage.client().latch("jobs", 10), uuid.uuid4()
    for each in ("a", "a", 7, "7", one, one, "state", "x 1 \0{}"):
        latch.count_down(each)
    assert latch.count() == 5


def test_only_the_count_down_that_opens_it_is_true_and_so_is_a_repeat_of_its_id(stage):
    latch = stage.client().latch("jobs", 3)
    ids = ("a", "a", None, "last", "last", "a", "b", None)
    assert [each for each in ids if latch.count_down(each)] == ["last", "last"]
    assert stage.client().latch("one", 1).count_down()
    assert not stage.client().latch("none", 0).count_down()


def test_it_lasts_a_week_and_once_open_keeps_nothing_of_its_count_downs(stage):
    latch = stage.client().latch("jobs", 30)
    for shard in range(30):
        latch.count_down(shard)
        assert stage.redis.ttl(KEY) > 7 * 86_400 - 60
    assert stage.redis.hlen(KEY) <= 5 and stage.redis.hexists(KEY, "#29")


def test_an_id_is_never_taken_for_a_flag_of_the_script(stage):
    stage.client().latch("jobs", 2).count_down("pin")
    assert stage.redis.ttl(KEY) > 0


def test_a_waiter_is_told_nothing_that_a_failover_could_undo(real, start_server, cleanup):
    primary, replica = start_server(), start_server()
    link, endpoint = (cleanup.enter_context(Proxy(primary.port)) for _ in range(2))
    replica.redis.execute_command("REPLICAOF", HOST, link.port)
    eventually(lambda: primary.redis.set("x", 1) and primary.redis.wait(1, 100))
    latch = real.client(endpoint.url).latch("jobs", 1)
    assert latch.count() == 1
    link.silent = True
    wait = real.other(latch).soon.wait()
    eventually(lambda: primary.redis.exists(KEY))
    time.sleep(0.7)  # The reply waits behind a WAIT.
    primary.kill()
    replica.redis.execute_command("REPLICAOF", "NO", "ONE")
    endpoint.target = replica.port
    real.client(endpoint.url).latch("jobs", 1).count_down()
    assert wait.result(15)


def test_a_count_down_rides_out_a_server_that_is_down_when_the_process_starts(real, proxy, caplog):
    proxy.go_down()
    counting = real.client(proxy.url).latch("jobs", 1).soon.count_down()
    eventually(lambda: "still trying" in caplog.text)
    proxy.heal()
    assert counting.result(15)


def test_a_count_of_zero_is_open(stage):
    assert stage.client().latch("jobs", 0).wait()


def test_after_its_ttl_the_name_makes_a_new_latch(stage):
    client = stage.client()
    latch = client.latch("jobs", 1, ttl=0.1)
    latch.count_down("a")
    eventually(lambda: latch.count() == 1)
    larger = client.latch("jobs", 2)
    larger.count_down("b")
    assert not stage.redis.hexists(KEY, "#a")
    larger.count_down("a")
    assert larger.wait(0)


def test_a_waiter_keeps_it_past_its_ttl(real):
    client = real.client()
    (wait,) = waiting(real, client, 2, ttl=0.05)
    client.latch("jobs", 2, ttl=0.05).count_down()
    time.sleep(0.3)
    client.latch("jobs", 2, ttl=5).count_down()
    assert wait.result(15)


@pytest.mark.parametrize("call", ["count_down", "count", "wait"])
def test_another_count_is_an_error_and_changes_nothing(stage, call):
    client = stage.client()
    client.latch("jobs", 3).count_down()
    with pytest.raises(LockError, match=r"'jobs'.* count of 3") as caught:
        getattr(client.latch("jobs", 2), call)()
    assert isinstance(caught.value, ValueError) and client.latch("jobs", 3).count() == 2


@pytest.mark.parametrize("how", ["force", "delete", "replace"])
def test_waiters_are_told_if_the_server_forgets_it(stage, how):
    client = stage.client()
    waits = waiting(stage, client, 1, number=3)
    assert client.force_release("jobs") if how == "force" else stage.redis.delete(KEY)
    if how == "replace":  # By a latch that opens, which is not the one that they wait for.
        client.latch("jobs", 1).count_down()
    for each in waits:
        with pytest.raises(LockLost, match="no longer has the latch"):
            each.result(15)


def test_or_some_of_its_count_downs(real):
    client = real.client()
    (early,) = waiting(real, real.client(), 2)
    snapshot = real.redis.dump(KEY)
    client.latch("jobs", 2).count_down()
    (late,) = waiting(real, client, 2)
    real.redis.restore(KEY, 60_000, snapshot, replace=True)
    for each in (early, late):
        with pytest.raises(LockLost):
            each.result(15)


def test_it_is_listed_with_its_waiting_clients(stage):
    client = stage.client()
    client.latch("jobs", 3).count_down()
    waiting(stage, client, 3, number=2)
    (info,) = client.list()
    assert (info.kind, info.limit, info.holders[0].permits) == ("latch", 3, 2)
    assert [each.mode for each in info.waiters] == ["watch"]
    assert client.lock("jobs").acquire(False)


def test_one_request_wakes_all_of_a_clients_waiters(real, proxy):
    waits = waiting(real, real.client(proxy.url), 1, number=20)
    eventually(lambda: real.redis.pubsub_numsub(f"{KEY}:watch")[0][1])
    before = proxy.count(LatchOpen.SCRIPT.sha)
    real.client().latch("jobs", 1).count_down()
    assert all(each.result(15) for each in waits)
    assert proxy.count(LatchOpen.SCRIPT.sha) - before <= 5


def test_a_lost_wake_up_is_made_up_for(real, proxy):
    (wait,) = waiting(real, real.client(proxy.url), 1)
    proxy.drop_messages = True
    real.client().latch("jobs", 1).count_down()
    assert wait.result(15)


@pytest.mark.parametrize("action", ["lose_reply", "hold_reply", "stall"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_count_down_that_is_sent_twice_counts_once(real, proxy, action, count):
    client = real.client(proxy.url)
    client.start()
    trap = proxy.trap(action, CountDown.SCRIPT.sha)
    assert client.latch("jobs", count).count_down() is (count == 1)
    assert trap.sprung.is_set()
    trap.deliver()
    assert client.latch("jobs", count).count() == count - 1


def test_a_late_count_down_does_not_count_for_the_next_latch(real, proxy):
    client = real.client(proxy.url)
    client.start()
    trap, latch = proxy.trap("stall", CountDown.SCRIPT.sha), client.latch("jobs", 2)
    latch.count_down()
    client.force_release("jobs")
    latch.count_down()
    trap.deliver()
    assert latch.count() == 1


def test_nor_does_one_that_is_sent_again_after_another_has_opened_it(real, proxy):
    (client := real.client(proxy.url)).start()
    trap, other = proxy.trap("hold_reply", CountDown.SCRIPT.sha), real.client()
    counting = real.other(client.latch("jobs", 2)).soon.count_down()
    trap.wait()
    proxy.go_down()
    assert other.latch("jobs", 2).count_down() and other.force_release("jobs")
    proxy.heal()
    assert counting.result(15) is False and other.latch("jobs", 2).count() == 2


def test_bad_arguments_are_refused(real):
    client = real.client()
    with pytest.raises(ValueError, match="count must be from 0 to 20,000"):
        client.latch("jobs", -1)
    with pytest.raises(TypeError, match="id must be"):
        client.latch("jobs", 1).count_down(1.5)
    with pytest.raises(ValueError, match="id must be"):
        client.latch("jobs", 1).count_down("")
