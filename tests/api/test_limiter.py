import time

import pytest

from redlock_py import LockTimeout
from redlock_py.stores.native.passing import RateStore
from tests.support import eventually
from tests.support.stage import await_queue, stored_claims


def spent(client, name="api"):
    info = client.inspect(name)
    return sum(holder.permits for holder in info.holders) if info else 0


def test_it_gives_its_limit_and_no_more_among_all_clients(stage):
    one, other = (stage.client().rate_limiter("api", 3, per=60) for _ in range(2))
    assert [each.acquire(False) for each in (one, other, one, other, one)] == [1, 1, 1, 0, 0]


def test_permits_are_weighed_and_shown(stage):
    client = stage.client()
    with client.rate_limiter("api", 10, 60, permits=7):
        pass
    with pytest.raises(LockTimeout, match="7 of its 10 permits are spent"):
        client.rate_limiter("api", 10, 60, permits=4, timeout=0.01).__enter__()
    assert client.rate_limiter("api", 10, 60, permits=3).acquire(False)
    (info,) = client.list()
    assert (info.name, info.kind, info.limit, spent(client)) == ("api", "rate_limiter", 10, 10)
    assert info.waiters == ()


def test_each_permit_comes_back_a_whole_window_after_its_own_grant(stage):
    client = stage.client()
    limiter, grants = client.rate_limiter("api", 3, per=0.6), []
    for pause in (0, 0.3, 0, 0, 0, 0, 0):
        time.sleep(pause)
        assert limiter.acquire()
        # The token of the spent permits is the time of the last grant, on the server's clock.
        grants.append(client.inspect("api").holders[0].token)
    assert all(later - grant >= 600_000 for grant, later in zip(grants, grants[3:], strict=False))


def test_waiters_are_served_in_order_and_a_heavy_one_is_not_passed(stage):
    client = stage.client()
    assert client.rate_limiter("api", 3, 60, permits=2).acquire()
    heavy = stage.other(stage.client().rate_limiter("api", 3, 60, permits=3)).soon.acquire()
    await_queue(client, "api", 1)
    light = stage.other(stage.client().rate_limiter("api", 3, 60))
    assert not light.acquire(False)
    behind = light.soon.acquire()
    await_queue(client, "api", 2)
    assert client.force_release("api") and heavy.result(15) and not behind.done()
    assert client.force_release("api") and behind.result(15)


def test_waiting_does_not_poll(real, proxy):
    limiter = real.client(proxy.url).rate_limiter("api", 1, per=1.5)
    assert limiter.acquire() and limiter.acquire()
    assert proxy.count(RateStore.ACQUIRE.sha) <= 6


def test_a_lock_or_semaphore_of_the_same_name_is_another_thing(stage):
    client = stage.client()
    with client.semaphore("api", 1), client.rate_limiter("api", 1, 60):
        assert [info.kind for info in client.list()] == ["semaphore", "rate_limiter"]
    assert client.semaphore("api", 1).acquire(False)


def test_what_has_come_back_takes_up_no_room(stage):
    client = stage.client()
    limiter = client.rate_limiter("api", 5, per=0.05)
    for _ in range(30):
        assert limiter.acquire()
    assert stage.redis.hlen("redlock:{api}:rate") <= 2 * 5 + 8
    eventually(lambda: client.inspect("api") is None)
    assert 0 < stage.redis.ttl("redlock:{api}:rate") <= 61


@pytest.mark.parametrize("action", ["lose_reply", "stall"])
def test_a_request_that_is_sent_twice_spends_once(real, proxy, action):
    client = real.client(proxy.url)
    client.start()
    trap = proxy.trap(action, RateStore.ACQUIRE.sha)
    assert client.rate_limiter("api", 5, 60).acquire(False) and trap.sprung.is_set()
    if action == "stall":
        trap.deliver()
    assert spent(client) == 1


def test_a_copy_that_arrives_after_its_window_spends_nothing(real, proxy):
    client = real.client(proxy.url)
    client.start()
    trap = proxy.trap("stall", RateStore.ACQUIRE.sha)
    assert client.rate_limiter("api", 5, 0.05).acquire()
    eventually(lambda: not stored_claims(real.redis))
    trap.deliver()
    assert stored_claims(real.redis) == []


@pytest.mark.parametrize(
    ("arguments", "keywords", "text"),
    [
        ((0, 1), {}, "limit must be from 1 to 20,000"),
        ((20_001, 1), {}, "limit must be from 1 to 20,000"),
        ((1, 0), {}, "per must be"),
        ((1, 1), {"permits": 2}, "must not be more than limit"),
        ((1, 1), {"timeout": -2}, "timeout must be"),
    ],
)
def test_bad_arguments_are_refused(real, arguments, keywords, text):
    with pytest.raises(ValueError, match=text):
        real.client().rate_limiter("api", *arguments, **keywords)
