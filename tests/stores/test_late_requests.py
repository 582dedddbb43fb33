"""A copy of a request that arrives after what superseded it changes nothing."""

import time

import pytest

from redlock_py import LockLost, Unavailable
from tests.support import eventually
from tests.support.actors import bare
from tests.support.stage import FOREIGN, MUTEXES, ONE_SERVER, marker, stored_claims

formats = pytest.mark.parametrize("kind", ["lock", "simple_lock", "redisson_lock"])


@pytest.fixture
def client(real, proxy):
    client = real.client(proxy.url)
    client.start()
    return client


@pytest.mark.parametrize("kind", ONE_SERVER)
@pytest.mark.parametrize("later", ["write", "read"])
def test_a_stalled_pipeline_does_not_act_after_a_later_one(real, proxy, client, kind, later):
    with MUTEXES[kind](client, "x") as hold:
        trap = proxy.trap("stall", marker("FENCE", kind))
        with pytest.raises(Unavailable, match="outcome is unknown"):
            hold.pipeline().set("n", "stale").execute()
        pipe = hold.pipeline()
        (pipe.set("n", "fresh") if later == "write" else pipe.get("n")).execute()
        trap.deliver()
    assert real.redis.get("n") == (b"fresh" if later == "write" else None)


def test_a_multi_locks_stalled_pipeline_is_superseded_through_any_of_its_names(real, proxy, client):
    with client.multi_lock("a", "b") as both, client.lock("b") as one:
        trap = proxy.trap("stall", marker("FENCE"))
        with pytest.raises(Unavailable):
            both.pipeline().set("n", "stale").execute()
        one.pipeline().set("n", "fresh").execute()
        trap.deliver()
    assert real.redis.get("n") == b"fresh"


@formats
def test_pipelines_and_renewals_that_overtake_each_other_all_count_once(stage, kind):
    with MUTEXES[kind](stage.client(), "x") as hold:
        views = [stage.other(hold) for _ in range(6)]
        steps = [view.pipeline().incr("n") for view in views for _ in range(15)]
        results = [pipe.soon.execute() for pipe in steps]
        for _ in range(15):
            hold.extend()
        assert sorted(each.result(30)[0] for each in results) == list(range(1, 91))


@formats
def test_a_slow_pipeline_is_sent_once_whatever_overtakes_it(real, proxy, client, kind):
    with MUTEXES[kind](client, "x") as hold:
        proxy.delay = 0.5
        slow = real.other(hold).pipeline().incr("slow").soon.execute()
        eventually(lambda: proxy.count(b"slow"))
        time.sleep(0.05)
        proxy.delay = 0
        hold.extend()
        hold.pipeline().incr("quick").execute()
        assert slow.result(15) == [1] and proxy.count(b"slow") == 1
    assert len(real.redis.keys("redlock:*")) == 1  # The name's hash, or the release's receipt.


def test_a_forced_release_works_on_a_name_that_keeps_changing_hands(real, proxy, client):
    direct = real.client()
    with direct.lock("x"):
        trap = proxy.trap("hold_reply", marker("LOCKED"))
        forcing = real.other(client).soon.force_release("x")
        trap.wait()
    direct.lock("x").acquire()
    time.sleep(0.2)
    trap.go.set()
    assert forcing.result(15) and direct.inspect("x") is None


def test_an_extend_that_a_later_request_overtook_is_sent_again(real, proxy, client):
    with client.lock("x", ttl=5) as hold:
        proxy.delay = 0.3
        proxy.requests.clear()
        extending = real.other(hold).soon.extend(40)
        while not proxy.requests:
            time.sleep(0.001)
        time.sleep(0.02)
        proxy.delay = 0
        with client.lock("x"):
            pass
        extending.result(15)
        assert client.inspect("x").holders[0].lease_left > 30


@pytest.mark.parametrize("handle", [lambda c: c.lock("x"), lambda c: c.rw_lock("x").read])
def test_a_stalled_forced_release_spares_later_holders(real, proxy, client, handle):
    direct = real.client()
    with handle(direct):
        trap = proxy.trap("stall", marker("FORCE"))
        with pytest.raises(Unavailable):
            client.force_release("x")
    with handle(direct) as hold:
        trap.deliver()
        hold.extend()


@pytest.mark.parametrize("ending", ["forced", "ran out"])
def test_a_stalled_acquire_does_not_bring_back_a_hold_that_has_ended(real, proxy, client, ending):
    trap = proxy.trap("stall", marker("ACQUIRE"))
    client.lock("x", ttl=0.5 if ending == "ran out" else 30, renew=False).acquire()
    direct = real.client()
    if ending == "forced":
        direct.force_release("x")
    with direct.lock("x", timeout=10):
        pass
    trap.deliver()
    assert not stored_claims(real.redis)


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_stalled_acquire_does_not_hide_that_a_foreign_key_was_deleted(real, proxy, client, kind):
    trap = proxy.trap("stall", marker("ACQUIRE", kind))
    with pytest.raises(LockLost), MUTEXES[kind](client, "x"):
        real.redis.delete("x")
        trap.deliver()


@pytest.mark.parametrize("script", ["ACQUIRE", "RENEW"])
def test_a_stalled_copy_does_not_lengthen_the_lease(proxy, client, script):
    trap = proxy.trap("stall", marker(script))
    with client.lock("x") as hold:
        if script == "RENEW":
            hold.extend()
        time.sleep(0.05)
        before = client.inspect("x").holders[0].lease_left
        trap.deliver()
        assert client.inspect("x").holders[0].lease_left < before


def test_a_stalled_depth_does_not_overwrite_a_newer_one_in_redissons_format(real, proxy, client):
    with client.redisson_lock("x"):
        trap = proxy.trap("stall", marker("RENEW", "redisson_lock"))
        with client.redisson_lock("x"):
            pass
        trap.deliver()
        assert real.redis.hvals("x") == [b"1"]


@pytest.mark.parametrize("both", ["readers", "permits", "writer and its reader"])
def test_the_first_copy_of_a_release_spares_the_hold_that_is_left(real, proxy, client, both):
    rw, semaphore = client.rw_lock("x"), client.semaphore("x", 2)
    first, second = {
        "readers": (real.other(rw.read), rw.read),
        "permits": (real.other(semaphore), semaphore),
        "writer and its reader": (rw.write, rw.read),
    }[both]
    assert first.acquire() and second.acquire()
    late = proxy.trap("stall", marker("RELEASE"))
    entry = bare(second.hold)._held.entry
    proxy.refusing = True
    second.release()
    entry.in_doubt = True  # As when a renewal times out now. The second copy leaves a tombstone.
    proxy.refusing = False
    eventually(lambda: real.redis.hget("redlock:{x}", entry.id).startswith(b"x "))
    late.deliver()
    assert not real.other(client.lock("x")).acquire(blocking=False)
