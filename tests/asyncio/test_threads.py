"""Work that a task hands to a thread while it holds a lock."""

import asyncio
import contextlib
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import redlock_py
from redlock_py import DeadlockError, LockLost, NotOwner
from redlock_py.asyncio import Client
from tests.support.stage import stored_claims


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


@pytest.mark.parametrize("how", ["cancel", "loss"])
def test_work_that_has_yet_to_begin_is_dropped(server, how):
    blocker, ran = Work(), []

    async def scenario(client):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        async with client.lock("x", ttl=0.9, cancel_on_loss=False) as hold:
            blocked = asyncio.ensure_future(asyncio.to_thread(blocker))
            await asyncio.sleep(0)
            queued = asyncio.ensure_future(hold.to_thread(ran.append, 1))
            await asyncio.sleep(0)
            if how == "cancel":
                queued.cancel()
                await asyncio.wait([queued], timeout=5)
                assert queued.cancelled()
            else:
                await client.force_release("x")
                await hold.wait_lost()
            blocker.go.set()
            await asyncio.gather(blocked, queued, asyncio.to_thread(int), return_exceptions=True)

    try:
        with contextlib.suppress(LockLost):
            run(server, scenario)
    finally:
        blocker.go.set()
    assert ran == []


def test_closing_the_client_does_not_release_over_the_thread(server):
    work = Work()

    async def scenario(client):
        await (lock := client.lock("x")).acquire()
        working = asyncio.ensure_future(lock.hold.to_thread(work))
        await asyncio.to_thread(work.began.wait)
        await client.close()
        held = stored_claims(server.redis)
        work.go.set()
        await working
        assert held

    run(server, scenario)


def test_a_cancelled_detach_leaves_no_transfer_that_nobody_has(server):
    work = Work()

    async def scenario(client):
        async with client.lock("x") as hold:
            working = asyncio.ensure_future(hold.to_thread(work))
            await asyncio.to_thread(work.began.wait)
            detaching = asyncio.ensure_future(hold.detach(600))
            await work.outlasts(detaching)
            detaching.cancel()
            work.go.set()
            await asyncio.wait([working, detaching])
        assert await client.inspect("x") is None

    run(server, scenario)


def test_stop_iteration_is_an_error_like_any_other(program):
    app = program("""
        import asyncio, signal, redlock_py.asyncio
        signal.alarm(20)
        async def main():
            async with redlock_py.asyncio.Client(URL).lock("x") as hold:
                try:
                    await hold.to_thread(next, iter([]))
                except RuntimeError as error:
                    say(type(error.__cause__).__name__)
        asyncio.run(main())
    """)
    assert app.finish() == ["StopIteration"]


def test_an_anyio_cancel_scope_does_not_keep_the_loop_spinning(server):
    anyio, work = pytest.importorskip("anyio"), Work()

    async def scenario(client):
        loop, passes = asyncio.get_running_loop(), []
        run_once, loop._run_once = loop._run_once, lambda: passes.append(run_once())
        loop.call_later(0.3, work.go.set)
        async with client.lock("x") as hold:
            passes.clear()
            with anyio.move_on_after(0.05):
                await hold.to_thread(work)
            assert len(passes) < 100

    run(server, scenario)
