"""Work that a task hands to a thread while it holds a lock."""

import asyncio
import contextvars
import threading

import pytest

import redlock_py
from redlock_py import DeadlockError, LockLost, NotOwner
from redlock_py.asyncio import Client


def run(server, scenario):
    async def main():
        async with Client(server.url) as client:
            await asyncio.wait_for(scenario(client), 60)

    asyncio.run(main())


class Work:
    """Blocks until it is let go."""

    def __init__(self):
        self.began, self.go = threading.Event(), threading.Event()

    def __call__(self):
        self.began.set()
        assert self.go.wait(60)

    async def outlasts(self, task):
        await asyncio.wait([task], timeout=0.2)
        assert not task.done()


def test_it_passes_arguments_variables_results_and_errors(server):
    variable = contextvars.ContextVar("variable")

    async def scenario(client):
        variable.set(1)
        async with client.lock("x") as hold:
            assert (
                await hold.to_thread(
                    lambda a, function: variable.get() + a + function, 2, function=3
                )
                == 6
            )
            with pytest.raises(ZeroDivisionError):
                await hold.to_thread(divmod, 1, 0)
        with pytest.raises(NotOwner):
            await hold.to_thread(pytest.fail)

    run(server, scenario)


@pytest.mark.parametrize("in_child", [False, True])
def test_a_cancel_releases_only_once_the_thread_has_ended(server, in_child):
    work = Work()

    async def request(client):
        async with client.lock("x") as hold:
            if not in_child:
                await hold.to_thread(work)
            await asyncio.shield(hold.to_thread(work))

    async def scenario(client):
        task = asyncio.create_task(request(client))
        await asyncio.to_thread(work.began.wait)
        for _ in range(2):
            task.cancel()
            await work.outlasts(task)
        assert await client.lock("x").locked()
        work.go.set()
        await asyncio.wait([task])
        assert task.cancelled() and not await client.lock("x").locked()

    run(server, scenario)


def test_a_loss_ends_the_block_only_once_the_thread_has_ended(server):
    work, holds = Work(), []

    async def request(client):
        async with client.lock("x", ttl=0.9) as hold:
            holds.append(hold)
            await hold.to_thread(work)
            pytest.fail("the block went on")

    async def scenario(client):
        task = asyncio.create_task(request(client))
        await asyncio.to_thread(work.began.wait)
        await client.force_release("x")
        assert await holds[0].wait_lost()
        await work.outlasts(task)
        work.go.set()
        with pytest.raises(LockLost):
            await task

    run(server, scenario)


@pytest.mark.parametrize("how", ["as_owner", "to_thread"])
def test_waiting_on_another_client_for_the_hold_that_one_works_for_is_refused(server, how):
    def helper(sync):
        assert not sync.lock("x").acquire(False)
        with pytest.raises(DeadlockError, match="on another client"):
            sync.lock("x").acquire(timeout=15)
        with sync.lock("y"):
            pass

    async def scenario(client):
        async with client.lock("x") as hold:

            def lent(*arguments):
                with hold.as_owner():
                    helper(*arguments)

            with redlock_py.Client(server.url) as sync:
                if how == "as_owner":
                    await asyncio.to_thread(lent, sync)
                else:
                    await hold.to_thread(helper, sync)
            assert (await client.inspect("x")).waiters == ()

    run(server, scenario)


def test_the_same_name_on_another_server_is_waited_for(server, start_server):
    elsewhere = start_server().url
    with redlock_py.Client(server.url) as one, redlock_py.Client(elsewhere) as two:
        with redlock_py.Client(elsewhere) as rival, one.lock("x") as hold:
            contextvars.Context().run(rival.lock("x", ttl=0.2, renew=False).acquire)
            results = []

            def helper():
                with hold.as_owner():
                    results.append(two.lock("x").acquire(timeout=15))

            (thread := threading.Thread(target=helper)).start()
            thread.join()
    assert results == [True]
