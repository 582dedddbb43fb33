"""Which hold the exit of a `with` block releases, when blocks share a handle."""

import asyncio
import contextlib
import contextvars

import pytest

import redlock_py.asyncio
from redlock_py import LockLost, NotOwner
from tests.support.actors import ThreadActor
from tests.support.stage import MUTEXES


@pytest.fixture
def threads(cleanup):
    actors = ThreadActor("one"), ThreadActor("two")
    for actor in actors:
        cleanup.callback(actor.end)
    return [lambda function, actor=actor: actor.submit(function).result(30) for actor in actors]


class Wrapper:
    def __init__(self, lock):
        self.lock = lock

    def __enter__(self):
        return self.lock.__enter__()

    def __exit__(self, *exc_info):
        return self.lock.__exit__(*exc_info)


def statement(lock):
    with lock as hold:
        yield hold


def stacked(lock):
    with contextlib.ExitStack() as stack:
        yield stack.enter_context(lock)


def moved(lock):
    with contextlib.ExitStack() as stack:
        hold, rest = stack.enter_context(lock), stack.pop_all()
    with rest:
        yield hold


SHAPES = {
    "statement": statement,
    "ExitStack": stacked,
    "pop_all": moved,
    "contextmanager": lambda lock: statement(contextlib.contextmanager(statement)(lock)),
    "class": lambda lock: statement(Wrapper(lock)),
}


HANDLES = {kind: MUTEXES[kind] for kind in ("lock", "write", "semaphore", "multi_lock")}
HANDLES["once"] = lambda client, name: client.once(name, 60, retry_failed=True)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("kind", HANDLES)
def test_an_exit_on_another_blocks_thread_releases_its_own_hold(client, threads, kind, shape):
    lock, (one, two) = HANDLES[kind](client, "x"), threads
    first, second = shape(lock), shape(lock)
    for name in one(first.__next__).tokens:
        client.force_release(name)
    hold = two(second.__next__)
    with pytest.raises(LockLost):
        two(first.__next__)
    assert client.inspect("x").holders[0].token == hold.tokens["x"]
    one(second.close)
    assert not client.lock("x").locked()


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("enters_on", [0, 1])
def test_a_skipped_block_and_a_run_each_take_their_own_exit(client, threads, shape, enters_on):
    once, (one, two) = client.once("x", 60), threads
    early, running, late = shape(once), shape(once), shape(once)
    with client.lock("x"):
        assert threads[enters_on](early.__next__) is None
    assert one(running.__next__) and threads[enters_on](late.__next__) is None
    one(early.close)
    assert client.inspect("x").holders[0].state == "running"
    two(lambda: next(running, None))
    assert client.inspect("x").holders[0].state == "done"
    one(late.close)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_one_owners_blocks_may_end_in_any_order(client, shape):
    permits = client.semaphore("x", 2)
    first, second = shape(permits), shape(permits)
    _, hold = next(first), next(second)
    first.close()
    assert [each.token for each in client.inspect("x").holders] == [hold.token]
    second.close()


def test_an_exit_stack_that_another_thread_closes_releases_its_own_hold(client, threads):
    read, stack = client.rw_lock("x").read, contextlib.ExitStack()
    threads[0](lambda: stack.enter_context(read))
    with read as hold:
        stack.close()
        assert [each.token for each in client.inspect("x").holders] == [hold.token]


def test_an_exit_that_cannot_be_placed_spares_the_statement_around_it(client, threads):
    read, stack = client.rw_lock("x").read, contextlib.ExitStack()
    threads[0](lambda: stack.enter_context(read))
    with read:
        with pytest.raises(NotOwner):
            stack.pop_all().close()
        assert read.owned()


def test_a_block_that_released_by_hand_does_not_release_a_later_blocks_hold(client):
    lock = client.lock("x")
    first, second = statement(lock), statement(lock)
    next(first).release()
    next(second)
    with pytest.raises(NotOwner):
        next(first)
    assert lock.owned()
    second.close()


async def async_statement(lock):
    async with lock as hold:
        yield hold


async def async_stacked(lock):
    async with contextlib.AsyncExitStack() as stack:
        yield await stack.enter_async_context(lock)


@pytest.mark.parametrize("shape", [async_statement, async_stacked])
@pytest.mark.parametrize("kind", HANDLES)
def test_an_exit_in_another_blocks_task_releases_its_own_hold(make, kind, shape):
    client = make(redlock_py.asyncio.Client)
    lock = HANDLES[kind](client, "x")

    async def main():
        first, second = shape(lock), shape(lock)
        for name in (await asyncio.ensure_future(anext(first))).tokens:
            await client.force_release(name)
        hold = await anext(second)
        await first.aclose()
        assert [each.token for each in (await client.inspect("x")).holders] == [hold.tokens["x"]]
        await second.aclose()
        assert not await client.lock("x").locked()

    asyncio.run(main())


@pytest.mark.parametrize("kind", ["lock", "once"])
def test_a_worker_loop_that_runs_every_entry_and_exit_is_not_taken_for_a_with(client, kind):
    """As in anyio's pool, where each job is called from one frame, in a context of its own."""
    lock, outcomes = HANDLES[kind](client, "x"), []
    jobs = [(lock.__enter__,), (client.force_release, "x"), (lock.__enter__,)]
    for job in [*jobs, (lock.__exit__, None, None, None)]:
        try:
            outcomes.append(contextvars.copy_context().run(*job))
        except NotOwner as error:
            outcomes.append(error)
    assert isinstance(outcomes[-1], NotOwner) and client.inspect("x").holders
