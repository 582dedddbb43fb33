"""A watcher whose time is up asks once more, as it may have slept through the news."""

import asyncio
import time

import pytest

import redlock_py
import redlock_py.asyncio
from tests.support.stage import MUTEXES, sleeping_turns

TIMEOUT = 0.5


def wait_in_a_blocked_loop(server, wait_of, meanwhile):
    def block():
        meanwhile()
        time.sleep(TIMEOUT)

    async def main():
        async with redlock_py.asyncio.Client(server.url) as client:
            waiting = asyncio.create_task(wait_of(client))
            while not (sleeping_turns(client) or waiting.done()):
                await asyncio.sleep(0.001)
            await asyncio.sleep(0.05)  # It asks again once it is subscribed.
            block()
            return await waiting

    return asyncio.run(main())


@pytest.mark.parametrize("count", [1, 2])
def test_a_blocked_loop_sees_whether_a_latch_opened_in_time(server, count):
    with redlock_py.Client(server.url) as other:
        opened = wait_in_a_blocked_loop(
            server, lambda c: c.latch("x", count).wait(TIMEOUT), other.latch("x", count).count_down
        )
        assert opened is (count == 1) and not other.inspect("x").waiters


@pytest.mark.parametrize("mutex", ["lock", "simple_lock", "redisson_lock"])
def test_a_blocked_loop_sees_that_a_hold_ended_in_time(server, mutex):
    make = MUTEXES[mutex]
    with redlock_py.Client(server.url) as other:
        (held := make(other, "x")).acquire()
        assert wait_in_a_blocked_loop(
            server, lambda client: make(client, "x").wait_free(TIMEOUT), held.hold.release
        )
