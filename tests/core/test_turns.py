"""Callers that sleep in one line, in virtual time."""

import asyncio
import math

import pytest

from redlock_py import Unavailable
from tests.simulation import World


async def once(client, timeout):
    async with client.once("x", within=3600, wait=timeout or math.inf):
        pass


WAITS = {
    "latch": lambda client, timeout: client.latch("x", 2).wait(timeout),
    "wait_free": lambda client, timeout: client.lock("x").wait_free(timeout),
    "once": once,
    "limiter": lambda client, timeout: client.rate_limiter("x", 1, 3600).spend(timeout=timeout),
}


def seconds_to_fail(*calls, running=False):
    """Starts the calls in order, on a client with a ttl of 5, and then crashes the server."""

    async def failing(call, client):
        with pytest.raises(Unavailable):
            await call(client)
        return world.now

    async def main():
        holder, client, waits = world.client(ttl=600), world.client(ttl=5), []
        await holder.rate_limiter("x", 1, 3600).spend()
        async with holder.once("x", within=3600) if running else holder.lock("x"):
            for call in calls:
                waits.append(asyncio.create_task(failing(call, client)))
                await asyncio.sleep(0.2)
            world.server.crash()
            crashed = world.now
            return [each - crashed for each in await asyncio.gather(*waits)]

    with World() as world:
        return world.run(main())


@pytest.mark.parametrize("use", WAITS)
@pytest.mark.parametrize("first_timeout", [None, 60])
def test_waits_with_no_timeout_give_up_after_their_ttl_whoever_is_ahead(use, first_timeout):
    timeouts = (first_timeout, None, None, None)
    calls = [lambda client, timeout=each: WAITS[use](client, timeout) for each in timeouts]
    first, *others = seconds_to_fail(*calls, running=use == "once")
    assert first >= (first_timeout or 6) - 1 and all(5 <= each < 7.5 for each in others)


def test_a_wait_does_not_give_up_with_one_that_has_a_shorter_ttl():
    calls = [lambda client, ttl=ttl: client.lock("x", ttl=ttl).wait_free() for ttl in (1, 30)]
    short, long = seconds_to_fail(*calls)
    assert short < 3 and 30 <= long < 34


@pytest.mark.parametrize("use", WAITS)
def test_a_wait_can_be_cancelled_before_the_primary_has_been_found(use):
    async def main():
        wait = asyncio.ensure_future(WAITS[use](world.client(), None))
        await asyncio.sleep(0)
        wait.cancel()
        with pytest.raises(asyncio.CancelledError):
            await wait

    with World(replicas=1, sentinels=3) as world:
        world.run(main())
