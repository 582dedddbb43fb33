"""Tasks as owners, cancellation, and the life of event loops."""

import asyncio
import contextlib
import time

import pytest

import redlock_py
from redlock_py import LockLost, NotOwner
from redlock_py.asyncio import Client, Redlock
from redlock_py.runtime.loop import LoopSignal
from redlock_py.transport.wires.loop import LoopWire
from tests.support import eventually
from tests.support.stage import MUTEXES, live_claims, queued_waiters, stored_claims


@pytest.fixture(params=["redis", "fakeredis"])
def client(request):
    real = request.param == "redis"
    return Client(request.getfixturevalue("server").url) if real else Client.embedded()


def run(main):
    """Use as a decorator, to run the body at once."""
    asyncio.run(main())


async def until(condition):
    async with asyncio.timeout(15):
        while not condition():
            await asyncio.sleep(0.005)


def test_children_are_other_owners_unless_lent_the_hold(client):
    lock = client.lock("x")

    async def child(hold=None):
        with hold.as_owner() if hold else contextlib.nullcontext():
            async with lock.attempt() as inner:
                return inner is not None

    @run
    async def main():
        async with lock as hold:
            assert await asyncio.gather(child(), child(hold), child(hold)) == [False, True, True]
            async with asyncio.TaskGroup() as group:
                task = group.create_task(child())
            assert not task.result()
            with hold.as_owner():
                assert await asyncio.create_task(child()) is False
        assert not await lock.locked()


def test_the_caller_owns_what_wait_for_and_shield_run(client):
    lock = client.lock("x")

    @run
    async def main():
        assert await asyncio.wait_for(lock.acquire(), 10)
        assert await lock.owned()
        await asyncio.shield(lock.release())
        assert not await lock.locked()


def test_two_concurrent_acquires_by_one_owner_do_not_deadlock(client):
    lock = client.lock("x", timeout=10)

    @run
    async def main():
        assert await asyncio.gather(lock.acquire(), lock.acquire()) == [True, True]
        assert (await client.inspect("x")).holders[0].depth == 2


def test_children_of_one_owner_that_want_a_new_name_both_get_it(client):
    async def child(hold):
        with hold.as_owner():
            async with client.lock("y"):
                pass

    @run
    async def main():
        async with client.lock("x") as hold:
            await asyncio.gather(*(child(hold) for _ in range(50)))
        assert await client.list() == []


def test_a_loss_cancels_the_child_that_is_still_inside_and_no_other(client):
    lock = client.lock("x", ttl=0.6)

    async def child(hold, inside, afterwards):
        with hold.as_owner():
            async with lock:
                await inside()
        await afterwards()

    @run
    async def main():
        await lock.acquire()
        hold, first_left, over = lock.hold, asyncio.Event(), asyncio.Event()

        async def both_inside():
            await until(lambda: len(lock._blocks) == 2)

        async def rest():
            first_left.set()
            await over.wait()

        first = asyncio.create_task(child(hold, both_inside, rest))
        await until(lambda: lock._blocks)
        second = asyncio.create_task(child(hold, over.wait, rest))
        await first_left.wait()
        await client.force_release("x")
        with pytest.raises(LockLost):
            await second
        over.set()
        await first


def test_close_inside_a_block_still_frees_every_format(server):
    @run
    async def main():
        client = Client(server.url)
        with pytest.raises(LockLost):
            async with client.lock("x"), client.simple_lock("y"):
                await client.close()
        assert not stored_claims(server.redis)


def test_close_reaches_a_loop_that_is_stopped(server):
    client = Client(server.url)
    with asyncio.Runner() as runner:
        runner.run((lock := client.lock("x")).acquire())
        asyncio.run(client.close())
        assert lock.hold.lost
    assert not stored_claims(server.redis)


def test_a_generator_that_the_loop_closes_last_frees_its_lock(server):
    client, kept = Client(server.url), []

    async def steps(name):
        async with client.lock(name, cancel_on_loss=False):
            yield

    @run
    async def main():
        for name in "abcdefgh":
            kept.append(steps(name))
            await anext(kept[-1])

    assert not stored_claims(server.redis)


def test_a_timeout_around_a_wait_leaves_the_queue(client):
    async def impatient():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05), client.lock("x"):
                pass

    @run
    async def main():
        async with client.lock("x"):
            await asyncio.create_task(impatient())
            assert (await client.inspect("x")).waiters == ()


class Saboteur:
    """Cancels a task at its nth wait, be it for a socket or a signal: before it, or after."""

    def __init__(self, monkeypatch):
        self.task = None
        for kind, names in [
            (LoopWire, ("connect", "exchange")),
            (LoopSignal, ("wait",)),
        ]:
            for name in names:
                monkeypatch.setattr(kind, name, self._wrap(getattr(kind, name)))

    def aim(self, task, step, twice):
        self.task, self.steps_left, self.twice, self.struck = task, step, twice, False

    def _wrap(self, method):
        async def wrapped(*args):
            self._step()
            result = await method(*args)
            if self._step():
                await asyncio.sleep(0)
            return result

        return wrapped

    def _step(self):
        if asyncio.current_task() is not self.task or self.struck:
            return False
        self.steps_left -= 1
        if self.steps_left < 0:
            self.struck = self.task.cancel()
            if self.twice:  # The second lands in the clean-up.
                loop = asyncio.get_running_loop()
                loop.call_later(0.0003, self.task.cancel)
                loop.call_soon(loop.call_soon, loop.call_soon, self.task.cancel)
        return self.struck


@pytest.mark.parametrize("twice", [False, True], ids=["once", "twice"])
@pytest.mark.parametrize("kind", [*MUTEXES, "read"])
def test_a_cancel_at_any_step_leaves_nothing_behind(server, nodes, monkeypatch, kind, twice):
    saboteur = Saboteur(monkeypatch)
    servers = nodes if kind == "quorum" else [server]
    make = MUTEXES.get(kind, lambda client, name: client.rw_lock(name).read)

    def connect():
        return Redlock([node.url for node in nodes]) if kind == "quorum" else Client(server.url)

    async def work(client):
        async with make(client, "x"):
            if kind not in ("semaphore", "pool", "simple_lock"):
                async with make(client, "x"):
                    pass

    async def cancel_at(step):
        async with connect() as rival:
            client, blocker = connect(), MUTEXES.get(kind, MUTEXES["lock"])(rival, "x")
            await blocker.acquire()
            saboteur.aim(task := asyncio.create_task(work(client)), step, twice)
            await until(lambda: task.done() or queued_waiters(client))
            await blocker.release()
            await asyncio.wait([task])
            assert task.cancelled() if saboteur.struck else task.result() is None
            assert not live_claims(client)
            await until(lambda: not any(stored_claims(each.redis) for each in servers))
            await client.close()
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return saboteur.struck

    step = 0
    while asyncio.run(cancel_at(step)):
        step += 1
    assert step > 8


def test_a_lost_lease_cancels_the_block_through_nested_ones(client):
    @run
    async def main():
        with pytest.raises(LockLost) as caught:
            async with client.lock("x", ttl=0.3, renew=False), client.lock("y"), client.lock("x"):
                await asyncio.sleep(60)
        assert caught.value.interrupted and not asyncio.current_task().cancelling()
        assert not await client.lock("y").locked()


def test_cancel_on_loss_can_be_turned_off(client):
    @run
    async def main():
        with pytest.raises(LockLost) as caught:
            async with client.lock("x", ttl=0.2, renew=False, cancel_on_loss=False) as hold:
                told = asyncio.Event()

                async def tell(_):
                    told.set()

                hold.on_lost(tell)
                await told.wait()
                await asyncio.sleep(0.02)
        assert not caught.value.interrupted


def test_an_outside_cancel_that_meets_a_loss_stays_a_cancel(client):
    async def work():
        async with client.lock("x", ttl=0.2, renew=False) as hold:
            task = asyncio.current_task()
            hold.on_lost(lambda _: task.cancel())
            await asyncio.sleep(60)

    @run
    async def main():
        await asyncio.wait([task := asyncio.create_task(work())])
        assert task.cancelled() and task.cancelling() == 1


def test_a_block_that_swallows_the_cancel_still_raises_the_loss(client):
    @run
    async def main():
        with pytest.raises(LockLost):
            async with client.lock("x", ttl=0.2, renew=False).attempt():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(60)
        assert not asyncio.current_task().cancelling()


def test_a_loop_blocked_past_the_ttl_sees_the_loss_at_once(client):
    @run
    async def main():
        with pytest.raises(LockLost) as caught:
            async with client.lock("x", ttl=0.3) as hold:
                time.sleep(0.3)
                assert hold.lost
        await asyncio.sleep(0.02)  # No stray cancel follows.
        assert not caught.value.interrupted


def test_renewal_survives_a_cancel_of_every_other_task(client):
    @run
    async def main():
        async with client.lock("x", ttl=0.9):
            for _ in range(12):
                for task in asyncio.all_tasks() - {asyncio.current_task()}:
                    task.cancel()
                await asyncio.sleep(0.1)


def test_a_sync_release_and_an_asyncio_release_wake_each_other(server, monkeypatch):
    monkeypatch.setattr("redlock_py.stores.native.store.NativeStore.heartbeat", 1000)

    @run
    async def main():
        with redlock_py.Client(server.url) as threads:
            async with Client(server.url) as tasks:

                def hold_until_wanted():
                    with threads.lock("x"):
                        eventually(lambda: threads.inspect("x").waiters)

                async with tasks.lock("x"):
                    thread = asyncio.ensure_future(asyncio.to_thread(hold_until_wanted))
                    await until(lambda: threads.inspect("x").waiters)
                async with tasks.fair_lock("x", timeout=15):
                    await thread


def test_1000_tasks_are_served_on_ten_connections(proxy):
    count = 0

    async def work(client):
        nonlocal count
        async with client.lock("x"):
            seen = count
            await asyncio.sleep(0)
            count = seen + 1

    @run
    async def main():
        async with Client(proxy.url) as client:
            await asyncio.gather(*(work(client) for _ in range(1000)))
            assert count == 1000 and len(proxy.pairs) <= 10


def test_a_client_outlives_its_loops_and_each_cleans_up(client):
    async def forgetful():
        assert await client.lock("x").acquire(blocking=False)

    for _ in range(3):
        run(forgetful)
    assert not client._sessions()

    @run
    async def main():
        with pytest.raises(NotOwner):
            await client.lock("x").release()


def test_a_hold_can_be_released_from_another_loop(client):
    @run
    async def main():
        await (lock := client.lock("x")).acquire()
        await asyncio.to_thread(asyncio.run, lock.hold.release())
        assert not await lock.locked()


@pytest.mark.parametrize("ending", ["await client.close()", "pass"])
def test_nothing_warns_in_development_mode(program, ending):
    app = program(
        f"""
        import asyncio, gc, redlock_py.asyncio
        client = redlock_py.asyncio.Client(URL, ttl=1)
        async def work():
            async with client.lock("x"):
                await asyncio.sleep(0.1)
        async def main(last):
            asyncio.get_running_loop().slow_callback_duration = 60
            await asyncio.gather(*(work() for _ in range(3)))
            left_running = [asyncio.create_task(work()) for _ in range(3)]
            await asyncio.sleep(0.01)
            if last:
                await asyncio.gather(*left_running)
                {ending}
        asyncio.run(main(False))
        asyncio.run(main(True))
        gc.collect()
        """,
        flags=["-X", "dev"],
    )
    app.finish()
    assert app.errors == ""


def test_a_fork_inside_a_loop_leaves_the_parents_connections_working(program):
    app = program("""
        import asyncio, multiprocessing, redlock_py.asyncio
        client = redlock_py.asyncio.Client(URL, ttl=1)
        async def child():
            async with client.lock("y"):
                say(await client.lock("x").acquire(blocking=False))
        async def main():
            async with client.lock("x") as hold:
                process = multiprocessing.get_context("fork").Process(
                    target=lambda: asyncio.run(child()))
                process.start()
                await asyncio.to_thread(process.join)
                await asyncio.sleep(1.2)
                say(process.exitcode, hold.lost)
        asyncio.run(main())
    """)
    assert app.finish() == ["False", "0 False"]
