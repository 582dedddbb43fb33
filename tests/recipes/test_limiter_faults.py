"""A rate limiter when requests are lost, late or unanswered."""

import asyncio
import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import redlock_py.asyncio
from redlock_py import Unavailable
from redlock_py.stores.limiter import store
from redlock_py.stores.limiter.store import APPLY
from tests.recipes.test_limiter import spent
from tests.support import eventually

FAULTS = pytest.mark.parametrize("action", ["lose_request", "lose_reply", "stall"])


def meeting(proxy, action, call):
    """Its request meets a fault. A copy that was held up arrives after the call has returned."""
    trap = proxy.trap(action, APPLY.sha)
    result = call()
    assert trap.sprung.is_set()
    if action == "stall":
        trap.deliver()
    return result


@FAULTS
@pytest.mark.parametrize("cost", [2, 9])
def test_a_request_that_is_sent_twice_spends_and_settles_once(real, proxy, action, cost):
    client = real.client(proxy.url)
    (limiter := client.rate_limiter("api", 100, 60, timeout=0)).spend(10)
    grant = meeting(proxy, action, lambda: limiter.spend(5))
    assert grant.remaining == 85 and spent(client) == 15
    meeting(proxy, action, lambda: grant.settle(cost))
    assert spent(client) == 10 + cost


@pytest.mark.parametrize("call", ["spend", "refused", "pause", "force"])
def test_a_late_copy_does_nothing(real, proxy, call):
    client, operator = real.client(proxy.url), real.client()
    limiter = client.rate_limiter("api", 5, 60, timeout=0)
    limiter.spend(5 if call == "refused" else 1)
    trap = proxy.trap("stall", APPLY.sha)
    calls = {"pause": lambda: limiter.pause(60), "force": lambda: client.force_release("api")}
    calls.get(call, limiter.spend)()
    operator.force_release("api")
    assert operator.rate_limiter("api", 5, 60).spend(timeout=0)
    trap.deliver()
    assert limiter.spend().remaining == 3


def test_a_cancel_of_the_caller_that_sends_for_others_costs_them_nothing(server, proxy):
    async def main():
        async with redlock_py.asyncio.Client(proxy.url) as client:
            limiter = client.rate_limiter("api", 100, 60, timeout=0)
            trap = proxy.trap("hold_reply", APPLY.sha, skip=1)
            first, sender, *others = (asyncio.create_task(limiter.spend()) for _ in range(10))
            await first
            await asyncio.to_thread(trap.wait)
            sender.cancel()
            assert all(await asyncio.gather(*others))
            return (await limiter.spend()).remaining

    assert asyncio.run(main()) == 89


def test_an_interrupt_of_the_thread_that_sends_for_others_costs_them_nothing(server, proxy):
    """It strikes at each call within the sending in turn, as a signal's handler can."""

    class Interrupt(BaseException):
        pass

    def spend_until(point):
        points = itertools.count()

        def strike(frame, event, argument):
            ours = frame.f_code.co_filename == store.__file__ and event in ("call", "c_return")
            # Only Python 3.14 has this point, and leaves the mutex locked: see docs/guarantees.md.
            took_mutex = event == "c_return" and argument.__name__ == "__enter__"
            if ours and not took_mutex and next(points) == point:
                raise Interrupt

        sys.setprofile(strike)
        try:
            return limiter.spend()
        except Interrupt:
            return None
        finally:
            sys.setprofile(None)

    def with_others(point):
        trap = proxy.trap("hold_reply", APPLY.sha)
        first = pool.submit(limiter.spend)
        trap.wait()
        (lane,) = client._session().store_for(store.LimiterStore)._lanes.values()
        victim = pool.submit(spend_until, point)
        eventually(lambda: lane.newcomers or victim.done())
        before, others = len(lane.newcomers), [pool.submit(limiter.spend) for _ in range(2)]
        eventually(lambda: len(lane.newcomers) >= before + 2 or victim.done())
        trap.go.set()
        assert all(each.result(15) for each in (first, *others))
        return victim.result(15)

    with ThreadPoolExecutor() as pool, redlock_py.Client(proxy.url) as client:
        limiter = client.rate_limiter("api", 10_000, 600, timeout=0)
        rounds = next(point for point in itertools.count() if with_others(point)) + 1
        assert rounds > 30 and 3 * rounds < spent(client) <= 4 * rounds


def test_a_grant_that_arrives_late_is_exchanged_for_a_fresh_one(real, proxy):
    client, operator = real.client(proxy.url), real.client()
    (limiter := client.rate_limiter("api", 5, 3, timeout=0)).pause(0)
    trap = proxy.trap("hold_reply", APPLY.sha)
    spending = real.other(limiter).soon.spend(5)
    trap.wait()
    granted_at = operator.inspect("api").holders[0].token
    time.sleep(0.5)
    trap.go.set()
    assert spending.result(15)
    (holder,) = operator.inspect("api").holders
    assert holder.permits == 5 and holder.token >= granted_at + 500_000


def test_a_server_that_is_always_further_than_per_still_grants(real, proxy):
    (client := real.client(proxy.url)).start()
    proxy.delay = 0.08
    assert client.rate_limiter("api", 5, 0.05).spend(timeout=0)


def test_a_wait_rides_out_an_outage_and_a_try_does_not(real, proxy):
    limiter = real.client(proxy.url).rate_limiter("api", 5, 60)
    grant = limiter.spend(4)
    proxy.go_down()
    with pytest.raises(Unavailable, match="rate limiter 'api'"):
        limiter.spend(timeout=0)
    waits = [real.other(limiter).soon.spend(3), real.other(grant).soon.settle(2)]
    time.sleep(0.2)
    proxy.heal()
    assert [bool(each.result(15)) for each in waits] == [True, False]
    assert spent(real.client()) == 5


def test_callers_share_the_failure_of_the_request_that_is_ahead_of_them(real, proxy):
    limiter = real.client(f"{proxy.url}?socket_timeout=0.3").rate_limiter("api", 500, 60, timeout=0)
    callers = [real.other(limiter) for _ in range(20)]
    assert limiter.spend()
    proxy.silent, before = True, len(proxy.requests)
    tries = [each.soon.spend() for each in callers]
    assert all(isinstance(each.exception(15), Unavailable) for each in tries)
    assert len(proxy.requests) - before < 10
    proxy.heal()
    assert eventually(lambda: limiter.spend(timeout=5)).remaining == 498
