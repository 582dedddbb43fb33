"""How a lost lease stops an `async with` block."""

import asyncio
import contextlib
import time

import pytest
import redis.asyncio

from redlock_py import LockLost
from redlock_py.asyncio import Client

BRIEF = {"ttl": 0.3, "renew": False}


@pytest.fixture(params=["redis", "fakeredis"])
def client(request):
    real = request.param == "redis"
    return Client(request.getfixturevalue("server").url) if real else Client.embedded()


@pytest.fixture(params=["lazy", "eager"])
def run(request):
    """Runs a coroutine function, and checks that it leaves no cancel behind."""
    if request.param == "eager" and not hasattr(asyncio, "eager_task_factory"):
        pytest.skip("eager tasks need Python 3.12")

    async def checked(main):
        if request.param == "eager":
            asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        await main()
        await asyncio.sleep(0.02)

    return lambda main: asyncio.run(checked(main))


async def in_a_group(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(work)


async def swallow_cancels(count):
    for _ in range(count):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(10)
    await asyncio.sleep(10)
    pytest.fail("the block ran on")


@pytest.mark.parametrize("form", ["with", "attempt", "child", "group", "function", "generator"])
def test_a_block_that_swallows_cancels_is_cancelled_until_it_exits(client, run, form):
    @client.synchronized("x", **BRIEF)
    async def generator():
        yield await swallow_cancels(2)

    async def block():
        lock = client.lock("x", **BRIEF)
        async with lock.attempt() if form == "attempt" else lock:
            work = swallow_cancels(2)
            if form == "group":
                await in_a_group(in_a_group(work))
            else:
                await (asyncio.gather(work) if form == "child" else work)

    forms = {
        "function": lambda: client.synchronized("x", **BRIEF)(swallow_cancels)(2),
        "generator": lambda: anext(generator()),
    }

    @run
    async def main():
        with pytest.raises(LockLost) as caught:
            await forms.get(form, block)()
        assert caught.value.interrupted and not asyncio.current_task().cancelling()


def test_a_block_that_is_busy_with_redis_is_stopped(server, run):
    @run
    async def main():
        async with Client(server.url) as locks, redis.asyncio.from_url(server.url) as db:
            for name in "abcde":
                with pytest.raises(LockLost):
                    async with locks.lock(name, **BRIEF):
                        end = time.monotonic() + 10
                        while time.monotonic() < end:
                            await asyncio.wait_for(db.incr("n"), 10)
                        pytest.fail("the block ran on")


@pytest.mark.parametrize("where", ["block", "child", "group", "context manager"])
def test_clean_up_may_await(client, run, monkeypatch, where):
    monkeypatch.setattr("redlock_py.asyncio.guard.CLEAN_UP_TIME", 30)
    cleaned = []

    @contextlib.asynccontextmanager
    async def transaction():
        try:
            yield
        finally:
            cleaned.append(await asyncio.sleep(0.05))

    async def work():
        try:
            async with transaction() if where == "context manager" else client.lock("y"):
                await asyncio.sleep(60)
        finally:
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.05):
                    await asyncio.sleep(60)
            cleaned.append(None)

    @run
    async def main():
        with pytest.raises(LockLost):
            async with client.lock("x", **BRIEF):
                around = {"child": asyncio.gather, "group": in_a_group}.get(where, lambda it: it)
                await around(work())
        assert len(cleaned) == 1 + (where == "context manager") and await client.list() == []


def test_clean_up_that_hangs_is_cancelled_too(client, run):
    @run
    async def main():
        with pytest.raises(LockLost):
            async with client.lock("x", **BRIEF):
                try:
                    await asyncio.sleep(60)
                finally:
                    await asyncio.sleep(10)
                    pytest.fail("the clean-up ran on")


async def fail_when_cancelled(hold):
    try:
        await asyncio.sleep(60)
    finally:
        raise KeyError


async def see_the_loss_first(hold):
    time.sleep(0.3)
    hold.check()


async def reenter(hold, lock):
    with hold.as_owner():
        async with lock:
            await asyncio.sleep(60)


@pytest.mark.parametrize("child", [fail_when_cancelled, see_the_loss_first, reenter])
def test_a_loss_around_a_task_group_is_lock_lost(client, run, child):
    @run
    async def main():
        lock = client.lock("x", **BRIEF)
        with pytest.raises(LockLost) as caught:
            async with lock as hold, asyncio.TaskGroup() as group:
                group.create_task(child(hold, lock) if child is reenter else child(hold))
                await asyncio.sleep(60)
        assert child is reenter or isinstance(caught.value.__cause__, ExceptionGroup)
        assert not asyncio.current_task().cancelling()


def test_a_task_group_that_failed_earlier_does_not_hide_the_loss(client, run):
    async def fail():
        await asyncio.sleep(0)
        raise KeyError

    @run
    async def main():
        with pytest.raises(LockLost):
            async with client.lock("x", **BRIEF):
                with contextlib.suppress(ExceptionGroup):
                    async with asyncio.TaskGroup() as group:
                        group.create_task(fail())
                await asyncio.sleep(60)


def test_an_error_that_the_cancel_provoked_becomes_the_cause(client, run):
    @run
    async def main():
        with pytest.raises(LockLost) as caught:
            async with client.lock("x", **BRIEF) as hold:
                await fail_when_cancelled(hold)
        assert isinstance(caught.value.__cause__, KeyError)


def test_a_loss_that_the_block_notices_on_its_way_out_leaves_no_cancel(client, run):
    @run
    async def main():
        with pytest.raises(LockLost):
            async with client.lock("x", **BRIEF) as hold:
                time.sleep(0.3)
                assert hold.lost
        assert not asyncio.current_task().cancelling()


@pytest.mark.parametrize("order", ["before", "after"])
def test_an_outside_cancel_stays_a_cancel(client, run, order):
    async def work():
        async with client.lock("x", **BRIEF):
            if order == "before":
                asyncio.current_task().cancel()
            try:
                await asyncio.sleep(60)
            finally:
                if order == "after":
                    asyncio.current_task().cancel()
                await asyncio.sleep(60)

    @run
    async def main():
        await asyncio.wait([task := asyncio.create_task(work())])
        assert task.cancelled() and task.cancelling() == 1


def test_work_under_wait_for_that_swallows_a_cancel_is_stopped_too(client, run):
    async def work(stopped):
        try:
            await swallow_cancels(2)
        finally:
            stopped.append(True)

    async def main():
        stopped = []
        with pytest.raises(LockLost):
            async with client.lock("x", **BRIEF):
                await asyncio.wait_for(work(stopped), 30)
        assert stopped

    run(main)
