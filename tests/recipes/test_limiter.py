"""What a rate limiter gives, on both faces, on Redis and on fakeredis."""

import asyncio
import concurrent.futures
import pickle
import time
from datetime import timedelta

import pytest

import redlock_py.asyncio
from redlock_py import ClientClosed, LockError, LockTimeout, NotOwner
from tests.support import eventually
from tests.support.actors import bare
from tests.support.stage import await_queue

KEY = "redlock:{api}:rate"


def spent(client, name="api"):
    info = client.inspect(name)
    return sum(holder.permits for holder in info.holders) if info else 0


def spend(client, costs, **keywords):
    return client.spend({bare(limiter): cost for limiter, cost in costs.items()}, **keywords)


def test_it_gives_its_limit_and_no_more_among_all_clients(stage):
    one, other = (stage.client().rate_limiter("api", 3, per=60) for _ in range(2))
    assert [each.acquire(False) for each in (one, other, one, other, one)] == [1, 1, 1, 0, 0]


def test_a_grant_says_what_remains_and_a_refusal_when_to_retry(stage):
    limiter = stage.client().rate_limiter("api", 10**12, 60, permits=4 * 10**11, timeout=0)
    with limiter as first:
        assert (bool(first), first.remaining, first.retry_after) == (True, 6 * 10**11, 0)
    assert limiter.spend(6 * 10**11 - 1).remaining == 1
    refused = limiter.spend()
    assert not refused and refused.remaining == 1 and 30 < refused.retry_after <= 60
    assert limiter.spend(1).remaining == 0


def test_a_timeout_says_when_to_retry(stage):
    client = stage.client()
    assert client.rate_limiter("api", 10, 60).spend(7)
    text = "rate limiter 'api' gave no permits in 0.01 s: 7 of its 10 permits are spent"
    with pytest.raises(LockTimeout, match=text) as raised:
        client.rate_limiter("api", 10, 60, permits=4, timeout=0.01).__enter__()
    assert 30 < pickle.loads(pickle.dumps(raised.value)).retry_after <= 60
    (info,) = client.list()
    assert (info.name, info.kind, info.limit, spent(client)) == ("api", "rate_limiter", 10, 7)
    assert info.waiters == ()


def test_each_permit_comes_back_a_whole_window_after_its_own_grant(stage):
    client = stage.client()
    limiter, grants = client.rate_limiter("api", 3, per=0.4), []
    for pause in (0, 0.2, 0, 0, 0, 0, 0):
        time.sleep(pause)
        assert limiter.acquire()
        # The token of the spent permits is the time of the last grant, on the server's clock.
        grants.append(client.inspect("api").holders[0].token)
    assert all(later - grant >= 400_000 for grant, later in zip(grants, grants[3:], strict=False))


def test_each_per_of_a_name_is_a_window_of_its_own(stage):
    client = stage.client()
    hourly, quick = client.rate_limiter("api", 2, 3600), client.rate_limiter("api", 1, 0.05)
    assert hourly.spend(2) and all(quick.spend(timeout=15) for _ in range(3))
    assert not spend(client, {quick: 1, hourly: 1}, timeout=0)
    assert client.inspect("api").holders[0].owner == "2 per 3600 s"


def test_several_limiters_give_at_one_instant_or_not_at_all(stage):
    client = stage.client()
    calls, tokens = client.rate_limiter("calls", 5, 60), client.rate_limiter("tokens", 100, 600)
    assert spend(client, {calls: 1, tokens: 90}).remaining == 4
    refused = spend(client, {calls: 1, tokens: 20}, timeout=0)
    assert not refused and refused.remaining == 4 and 500 < refused.retry_after <= 600
    assert (spent(client, "calls"), spent(client, "tokens")) == (1, 90)


def test_one_that_waits_for_its_tenant_holds_up_nobody_at_the_shared_limiter(stage):
    client, other = stage.client(), stage.client()
    shared, tenant = client.rate_limiter("all", 3, 60), client.rate_limiter("a", 1, 600)
    assert spend(client, {shared: 1, tenant: 1})
    waiting = spend(stage.other(client).soon, {shared: 2, tenant: 1})
    await_queue(client, "a", 1)
    assert shared.spend(timeout=0) and other.rate_limiter("all", 3, 60).spend(timeout=0)
    assert client.force_release("a") and not waiting.done()
    assert client.force_release("all") and waiting.result(15)


def test_settling_for_less_gives_the_rest_back_and_for_more_spends_past_the_limit(stage):
    client = stage.client()
    limiter = client.rate_limiter("api", 100, 60, timeout=0)
    first, second = limiter.spend(60), limiter.spend(40)
    first.settle(10)
    assert spent(client) == 50
    second.settle(500)
    assert spent(client) == 510 and not (refused := limiter.spend()) and refused.remaining == 0


def test_settling_one_of_several_leaves_the_others(stage):
    client = stage.client()
    calls, tokens = client.rate_limiter("calls", 5, 60), client.rate_limiter("tokens", 100, 60)
    grant = spend(client, {calls: 1, tokens: 90})
    with pytest.raises(TypeError, match="several limiters"):
        grant.settle(5)
    with pytest.raises(ValueError, match="no permits of <RateLimiter 'x'>"):
        grant.settle({bare(tokens): 1, bare(client.rate_limiter("x", 1, 60)): 1})
    grant.settle({bare(client.rate_limiter("tokens", 100, 60)): 0})  # Any handle of it will do.
    assert (spent(client, "calls"), spent(client, "tokens")) == (1, 0)


def test_a_grant_is_settled_once_and_a_refusal_never(stage):
    client = stage.client()
    limiter = client.rate_limiter("api", 10, 60, timeout=0)
    limiter.spend(5)
    (grant := limiter.spend(5)).settle(3)
    with pytest.raises(NotOwner, match="called for it already"):
        grant.settle(0)
    with pytest.raises(NotOwner, match="refused"):
        limiter.spend(5).settle(0)
    assert spent(client) == 8


@pytest.mark.parametrize("meanwhile", ["forced", "deleted"])
def test_a_refund_takes_nothing_from_later_grants(stage, meanwhile):
    client = stage.client()
    limiter = client.rate_limiter("api", 10, 60)
    grant = limiter.spend(10)
    assert client.force_release("api") if meanwhile == "forced" else stage.redis.delete(KEY)
    assert limiter.spend(10, timeout=0)
    grant.settle(0)
    assert spent(client) == 10


def test_a_pause_stops_every_window_of_the_name_and_is_never_shortened(stage):
    client = stage.client()
    limiter = client.rate_limiter("api", 10, 1)
    for seconds in (timedelta(minutes=10), 5, 0, -1):
        limiter.pause(seconds)
    assert 500 < stage.client().rate_limiter("api", 10, 60).spend(timeout=0).retry_after <= 600
    with pytest.raises(LockTimeout, match="it is paused"):
        client.rate_limiter("api", 10, 1, timeout=0).__enter__()
    (holder,) = client.inspect("api").holders
    assert holder.permits == 0 and holder.lease_left > 500 and stage.redis.ttl(KEY) > 600
    assert client.force_release("api") and limiter.spend(timeout=0)
    assert client.force_release("api") and not client.force_release("api")


def test_waiters_are_served_in_order_and_a_heavy_one_is_not_passed(stage):
    client = stage.client()
    assert client.rate_limiter("api", 3, 60, permits=2).acquire()
    heavy = stage.other(stage.client().rate_limiter("api", 3, 60, permits=3)).soon.acquire()
    await_queue(client, "api", 1)
    light = stage.other(stage.client().rate_limiter("api", 3, 60))
    assert not light.acquire(False)
    behind = light.soon.acquire()
    await_queue(client, "api", 2)
    assert [each.permits for each in client.inspect("api").waiters] == [3, 1]
    assert client.force_release("api") and heavy.result(15) and not behind.done()
    assert client.force_release("api") and behind.result(15)


def test_a_refund_wakes_a_waiter(real, monkeypatch):
    monkeypatch.setattr("redlock_py.core.turns.HEARTBEAT", 600)
    client = real.client()
    grant = client.rate_limiter("api", 10, 600).spend(10)
    waiting = real.other(real.client().rate_limiter("api", 10, 600)).soon.spend(5)
    await_queue(client, "api", 1)
    eventually(lambda: real.redis.pubsub_channels("redlock:inbox:*"))
    time.sleep(0.1)  # It asks once more when it has subscribed.
    grant.settle(5)
    assert waiting.result(15).remaining == 0


def test_waiters_that_arrive_together_have_their_places_in_order(server):
    """Else the first place could belong to one that sleeps behind another, and permits lie idle."""

    async def main():
        async with redlock_py.asyncio.Client(server.url) as client:
            await (limiter := client.rate_limiter("api", 100, 60)).pause(60)
            tasks = [asyncio.create_task(limiter.spend(permits)) for permits in range(1, 31)]
            while len(waiters := (await client.inspect("api")).waiters) < len(tasks):
                await asyncio.sleep(0.01)
            for task in tasks:
                task.cancel()
            return [waiter.permits for waiter in waiters]

    assert asyncio.run(main()) == list(range(1, 31))


def test_a_permit_is_handed_on_at_once_among_threads_that_each_have_a_tenant(real, monkeypatch):
    """Their requests reach the server in any order. Its order must be that of their line too."""
    monkeypatch.setattr("redlock_py.core.turns.HEARTBEAT", 600)
    client = real.client()
    shared = client.rate_limiter("all", 1, 600)
    callers = [real.other(client) for _ in range(12)]
    tenants = [client.rate_limiter(f"tenant{n}", 9, 600) for n in range(12)]
    grant = shared.spend()
    waits = {spend(c.soon, {t: 1, shared: 1}) for c, t in zip(callers, tenants, strict=True)}
    await_queue(client, "all", 12)
    while waits:
        grant.settle({bare(shared): 0})
        (done,), waits = concurrent.futures.wait(waits, 15, concurrent.futures.FIRST_COMPLETED)
        grant = real.me(done.result())


def test_retry_after_does_not_overflow_behind_a_far_heavier_waiter(stage):
    client, month = stage.client(), 30 * 86_400
    (large := client.rate_limiter("api", 10**12, month, permits=10**12)).spend()
    stage.other(large).soon.spend()
    await_queue(client, "api", 1)
    assert client.rate_limiter("api", 1, month).spend(timeout=0).retry_after > month


def test_closing_ends_a_wait_and_gives_up_its_place(stage):
    client, operator = stage.client(), stage.client()
    (limiter := client.rate_limiter("api", 1, 60)).spend()
    waiting = stage.other(limiter).soon.spend()
    await_queue(operator, "api", 1)
    client.close()
    assert isinstance(waiting.exception(15), ClientClosed)
    assert operator.inspect("api").waiters == ()


def test_as_a_decorator_it_spends_before_each_call(stage):
    limiter = bare(stage.client().rate_limiter("api", 2, 60, timeout=0))

    def double(number):
        return 2 * number

    async def double_later(number):
        return 2 * number

    right, wrong = (double, double_later)[:: 1 if stage.face == "sync" else -1]
    limited = limiter(right)
    assert [stage.me.run(lambda n=n: limited(n)) for n in (1, 2)] == [2, 4]
    assert limited.__name__ == right.__name__
    with pytest.raises(LockTimeout):
        stage.me.run(lambda: limited(3))
    with pytest.raises(TypeError):
        limiter(wrong)


def test_a_lock_or_semaphore_of_the_same_name_is_another_thing(stage):
    client = stage.client()
    with client.semaphore("api", 1), client.rate_limiter("api", 1, 60):
        assert [info.kind for info in client.list()] == ["semaphore", "rate_limiter"]
    assert client.semaphore("api", 1).acquire(False)


def test_a_limiter_that_has_ended_is_not_listed_and_its_key_expires(stage):
    client = stage.client()
    assert client.rate_limiter("api", 5, per=0.05).acquire()
    eventually(lambda: client.inspect("api") is None)
    assert 0 < stage.redis.ttl(KEY) <= 56


@pytest.mark.parametrize("field", ["state", "60000000"])
def test_force_release_mends_a_damaged_key(stage, field):
    client = stage.client()
    (limiter := client.rate_limiter("api", 5, 60)).spend()
    stage.redis.hset(KEY, field, "text")
    with pytest.raises(LockError, match="force_release"):
        limiter.spend()
    assert client.force_release("api") and limiter.spend().remaining == 4


def test_a_key_of_another_type_fails_only_the_calls_that_use_it(server):
    server.redis.set("redlock:{bad}:rate", "text")

    async def main():
        async with redlock_py.asyncio.Client(server.url) as client:
            shared = client.rate_limiter("all", 10, 60)
            names = ("a", "b", "bad", "c")
            calls = (client.spend({shared: 1, client.rate_limiter(n, 1, 60): 1}) for n in names)
            return await asyncio.gather(*calls, return_exceptions=True)

    assert [type(each) is LockError for each in asyncio.run(main())] == [False, False, True, False]


def test_a_waiter_may_have_any_name(real):
    client = real.client()
    (limiter := client.rate_limiter("api", 1, 60)).spend()
    real.actor("a\n1 2 3 4 x:1 1 1 y")(limiter).soon.spend()
    await_queue(client, "api", 1)
    assert client.inspect("api").waiters[0].owner.startswith("a 1 2 3 4 x:1 1 1 y")


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda c, _: c.rate_limiter("api", 0, 1), ValueError, "from 1 to 1,000,000,000,000"),
        (lambda c, _: c.rate_limiter("api", 10**12 + 1, 1), ValueError, "limit must be from"),
        (lambda c, _: c.rate_limiter("api", 1, 0), ValueError, "per must be"),
        (lambda c, _: c.rate_limiter("api", 1, 1, permits=2), ValueError, "more than limit"),
        (lambda c, _: c.rate_limiter("api", 1, 1, timeout=-2), ValueError, "timeout must be"),
        (lambda _, limiter: limiter.spend(6), ValueError, "more than limit"),
        (lambda _, limiter: limiter.spend(0), ValueError, "permits must be from 1"),
        (lambda _, limiter: limiter.spend(1.5), TypeError, "whole number"),
        (lambda _, limiter: limiter.pause("3"), TypeError, "number of seconds"),
        (lambda _, limiter: limiter.pause(float("nan")), ValueError, "at most 30 days"),
        (lambda _, limiter: limiter(3), TypeError, "decorates"),
        (lambda c, _: c.spend({}), ValueError, "1 to 16 limiters"),
        (lambda c, _: c.spend({"api": 1}), TypeError, "limiter: permits"),
        (lambda c, limiter: c.spend([limiter]), TypeError, "limiter: permits"),
        (lambda c, one: c.spend({one: 1, c.rate_limiter("api", 9, 1): 1}), ValueError, "same name"),
        (
            lambda c, _: c.spend({c.rate_limiter(str(n), 1, 1): 1 for n in range(17)}),
            ValueError,
            "1 to 16 limiters",
        ),
        (lambda c, one: type(c)("redis://host").spend({one: 1}), ValueError, "another client"),
    ],
)
def test_bad_arguments_are_refused_before_any_request(real, proxy, call, error, text):
    client = bare(real.client(proxy.url))
    with pytest.raises(error, match=text):
        call(client, client.rate_limiter("api", 5, 1))
    assert not proxy.requests
