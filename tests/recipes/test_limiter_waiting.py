"""Who is served when, in virtual time."""

import asyncio
import bisect
import collections

import pytest

import redlock_py.asyncio
from redlock_py import Unavailable
from redlock_py.core.calls import Wait
from redlock_py.recipes.spending import Spending
from redlock_py.stores.limiter.store import APPLY, LimiterStore
from tests.simulation import World


@pytest.fixture
def world():
    with World() as world:
        yield world


def count_scripts(world):
    runs = collections.Counter()
    world.server.on_script = lambda _server, _packet, words, _reply: runs.update([words[1]])
    return lambda: runs[APPLY.sha]


def busiest(times, span):
    return max(bisect.bisect_left(times, start + span) - n for n, start in enumerate(times))


async def keep_spending(limiters, client, pause=0.0):
    while True:
        await client.spend(dict.fromkeys(limiters, 1), timeout=0 if pause else None)
        await asyncio.sleep(pause)


def test_a_crowd_is_served_in_order_at_the_full_rate_with_few_requests(world):
    scripts, passed = count_scripts(world), []

    async def main():
        limiter = world.client().rate_limiter("api", 200, 1)

        async def call(number):
            await limiter.spend()
            passed.append((number, world.now))

        await asyncio.gather(*map(call, range(1200)))

    world.run(main())
    numbers, times = zip(*passed, strict=True)
    assert list(numbers) == list(range(1200))
    assert times[-1] - times[199] < 5 / 0.98 and busiest(times, 0.98) == 200
    assert scripts() < 150


def test_a_crowd_needs_few_passes_of_its_event_loop(server):
    """If each waiter woke the next, a busy loop would serve only one in each pass."""

    async def main():
        async with redlock_py.asyncio.Client(server.url) as client:
            limiter, served = client.rate_limiter("api", 200, 600), []
            grant = await limiter.spend(200)
            waits = [asyncio.create_task(limiter.spend()) for _ in range(200)]
            while client._session().turns.weight_ahead(*behind_all(client, limiter)) < 200:
                await asyncio.sleep(0.01)
            await grant.settle(0)
            while sum(served) < 200:
                await asyncio.sleep(0)
                served.append(sum(each.done() for each in waits) - sum(served))
            return max(served)

    def behind_all(client, limiter):
        session = client._session()
        return limiter._need(session, 1).window, session.turns.new(Wait("", 0, 0), "")

    assert asyncio.run(main()) > 20


def test_waiters_of_any_weight_are_served_in_order(world):
    passed = []

    async def main():
        limiter = world.client().rate_limiter("api", 10, 1)

        async def call(number):
            await asyncio.sleep(number * 0.01)
            await limiter.spend((1, 10, 1, 6, 2)[number % 5])
            passed.append(number)

        await asyncio.gather(*map(call, range(100)))

    world.run(main())
    assert passed == list(range(100))


def test_no_permit_lies_idle_if_a_caller_is_overtaken_before_its_first_request(world, monkeypatch):
    """As a thread is, if it is not scheduled. The client and the server must agree who is next."""
    run, delays = Spending.run, iter([0, 0.05, 0, 0, 0])

    async def run_late(self):
        await asyncio.sleep(next(delays))
        return await run(self)

    async def main():
        limiter = world.client().rate_limiter("api", 1, 0.2)
        await limiter.spend()
        began = world.now
        await asyncio.gather(*(limiter.spend() for _ in range(4)))
        return world.now - began

    monkeypatch.setattr(Spending, "run", run_late)
    assert world.run(main()) == pytest.approx(0.8, abs=0.02)


def test_a_line_of_waiters_asks_once_a_second(world):
    scripts = count_scripts(world)

    async def main():
        limiter = world.client().rate_limiter("api", 1, 3600)
        waits = [asyncio.create_task(limiter.spend()) for _ in range(200)]
        await asyncio.sleep(5)
        before = scripts()
        await asyncio.sleep(60)
        assert sum(each.done() for each in waits) == 1
        return scripts() - before

    assert 55 <= world.run(main()) <= 61


def test_a_client_that_waits_for_very_many_names_spaces_its_heartbeats_out(world, monkeypatch):
    monkeypatch.setattr("redlock_py.core.turns.HEARTBEATS_PER_SECOND", 5)
    scripts = count_scripts(world)

    async def main():
        client = world.client()
        limiters = [client.rate_limiter(f"{n}", 1, 3600) for n in range(50)]
        waits = [asyncio.create_task(each.spend()) for each in limiters * 2]
        await asyncio.sleep(15)
        before = scripts()
        await asyncio.sleep(30)
        assert sum(len(info.waiters) for info in await client.list()) == len(waits) / 2
        return scripts() - before

    assert world.run(main()) <= 5 * 30


@pytest.mark.parametrize("rivals", ["wait", "try"])
@pytest.mark.parametrize("limiters", [1, 2])
def test_a_heavy_waiter_does_not_starve(world, rivals, limiters):
    """With two, each has rivals of its own, so they are never both free by chance."""

    def made_by(client):
        return [client.rate_limiter(f"{n}", 10, 1 + 0.3 * n) for n in range(limiters)]

    async def main():
        tasks = [
            asyncio.create_task(keep_spending([limiter], client, 0.03 * (rivals == "try")))
            for client in (world.client(), world.client())
            for limiter in made_by(client)
        ]
        await asyncio.sleep(2.5)
        client = world.client()
        assert await client.spend(dict.fromkeys(made_by(client), 10), timeout=8)
        assert not any(each.done() for each in tasks)

    world.run(main())


def test_one_that_was_sent_back_and_forth_holds_up_nobody_during_a_long_wait(world):
    async def main():
        client, other = world.client(), world.client()
        tenant, shared = client.rate_limiter("a", 10, 3600), client.rate_limiter("all", 10, 1)
        grant = await tenant.spend(10)
        waiting = asyncio.create_task(client.spend({tenant: 5, shared: 8}))
        await asyncio.sleep(0.1)
        await shared.pause(0.5)
        await grant.settle(0)
        await asyncio.sleep(0.1)  # It now waits for the shared one.
        await other.rate_limiter("a", 10, 3600).pause(600)
        await asyncio.sleep(3)
        return bool(await other.rate_limiter("all", 10, 1).spend(10, timeout=0)), waiting.done()

    assert world.run(main()) == (True, False)


def test_a_burst_that_outlasts_a_window_stays_in_order(world):
    """Its last calls reach the server when the first permits have come back."""
    passed = []

    async def main():
        limiter = world.client().rate_limiter("api", 100, 0.05)
        await limiter.pause(0)
        world.network.latency = 0.004

        async def call(number):
            await limiter.spend()
            passed.append(number)

        await asyncio.gather(*map(call, range(1000)))

    world.run(main())
    assert passed == list(range(1000))


def test_one_whose_grant_came_late_keeps_its_turn(world):
    passed = []

    async def main():
        limiter = world.client().rate_limiter("api", 5, 0.5)
        await limiter.spend(5)

        async def call(number):
            await limiter.spend()
            passed.append(number)

        calls = asyncio.gather(*map(call, range(20)))
        await asyncio.sleep(0.497)  # The first five have their grants, and sleep until those begin.
        world.main.pause(0.6)
        await calls

    world.run(main())
    assert passed == list(range(20))


def test_the_first_waiters_of_all_clients_are_served_in_order(world):
    passed = []

    async def call(number):
        await asyncio.sleep(number * 0.05)
        await world.client().rate_limiter("api", 1, 0.5).spend()
        passed.append(number)

    async def main():
        await asyncio.gather(*map(call, range(45)))  # More than there are places.

    world.run(main())
    assert passed == list(range(45))


def test_a_pause_holds_those_that_were_waiting_already(world):
    async def main():
        limiter = world.client().rate_limiter("api", 1, 0.5)
        await limiter.spend()
        waiting = asyncio.create_task(limiter.spend())
        await asyncio.sleep(0.2)
        began = world.now
        await world.client().rate_limiter("api", 9, 60).pause(10)
        await waiting
        return world.now - began

    assert 10 <= world.run(main()) < 10.1


@pytest.mark.parametrize(("end", "costs"), [("cancel", 0.05), ("timeout", 0.05), ("kill", 3.05)])
def test_a_heavy_waiter_that_has_gone_holds_up_nobody(world, end, costs):
    async def spend(permits, timeout=None):
        return await world.client().rate_limiter("api", 10, 3600).spend(permits, timeout=timeout)

    world.run(spend(5))
    victim = world.process("victim")
    heavy = victim.create_task(spend(10, 3.3 if end == "timeout" else None))
    world.sleep(0.1)
    light = world.main.create_task(spend(1))
    world.sleep(3.2)
    assert not light.done()
    {"cancel": lambda: victim.call_soon(heavy.cancel), "kill": victim.kill}.get(end, bool)()
    world.sleep(costs)
    assert light.result().remaining == 4


def test_waiters_that_are_cancelled_together_all_leave_their_places(server):
    async def main():
        async with redlock_py.asyncio.Client(server.url) as client:
            limiter = client.rate_limiter("x", 1, 600)
            await limiter.spend()
            waits = [asyncio.create_task(limiter.spend()) for _ in range(10)]
            while len((await client.inspect("x")).waiters) < 3:
                await asyncio.sleep(0.01)
            for each in waits:
                each.cancel()
            await asyncio.wait(waits)
            return (await client.inspect("x")).waiters

    assert asyncio.run(main()) == ()


def test_in_an_outage_those_with_no_timeout_give_up_together(world):
    async def main():
        limiter = world.client(ttl=5).rate_limiter("api", 1, 3600)
        await limiter.spend()
        waits = asyncio.gather(*(limiter.spend() for _ in range(5)), return_exceptions=True)
        await asyncio.sleep(0.5)
        world.server.crash()
        return [type(each) for each in await waits]

    assert world.run(main()) == [Unavailable] * 5 and 5 < world.now < 8


def test_a_client_keeps_nothing_of_calls_that_have_ended(world):
    async def main():
        client = world.client()
        limiters = [client.rate_limiter(f"{n % 3}", 2, 1) for n in range(60)]
        calls = [asyncio.create_task(each.spend(timeout=n / 9)) for n, each in enumerate(limiters)]
        for call in calls[::4]:
            await asyncio.sleep(0.0004)
            call.cancel()
        await asyncio.wait(calls)
        session = client._session()
        store = session.store_for(LimiterStore)
        return session.idle, session.turns._lines, session.turns._by_channel, store._lanes

    assert world.run(main()) == (True, {}, {}, {})
