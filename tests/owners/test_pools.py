"""Jobs of a pool as owners, holds that stay with a handle, and sync waits on an event loop."""

import asyncio
import contextlib
import contextvars
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import redlock_py.asyncio
from redlock_py import Client, DeadlockError, LockLost, LockTimeout, NotOwner, Redlock
from tests.support import eventually
from tests.support.actors import ThreadActor
from tests.support.stage import MUTEXES

TTL = 0.6
CASES = [(kind, "redis") for kind in MUTEXES] + [("lock", "fakeredis"), ("semaphore", "fakeredis")]


class Subject:
    """One primitive, and a sync client of it."""

    def __init__(self, kind, where):
        self.kind, self.where = kind, where
        self.client = self.connect(redlock_py) if where else Client.embedded()

    def connect(self, library):
        return (library.Redlock if self.kind == "quorum" else library.Client)(self.where)

    def lock(self, client=None, **options):
        return MUTEXES[self.kind](client or self.client, "x", **options)


@pytest.fixture(params=CASES, ids="-".join)
def it(request):
    kind, backend = request.param
    where = request.getfixturevalue("server").url if backend == "redis" else None
    if kind == "quorum":
        where = [node.url for node in request.getfixturevalue("nodes")]
    with (subject := Subject(kind, where)).client:
        yield subject


on_real_servers = pytest.mark.parametrize("it", CASES[:-2], ids="-".join, indirect=True)


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture
def job():
    """Runs a function as a job, always on the same thread."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda *call: pool.submit(*call).result()


def in_a_task(function):
    async def cell():
        return function()

    return asyncio.run(cell())


def test_a_job_reenters_its_own_hold_and_the_next_job_does_not(it, job):
    lock = it.lock()
    assert job(lambda: lock.acquire() and lock.owned())
    assert job(lambda: (lock.acquire(False), lock.owned(), lock.hold)) == (False, False, None)


def test_jobs_are_told_apart_under_a_debugger(client, job):
    def trace(frame, event, argument):
        return trace

    def attach():
        sys.settrace(trace)
        frame = sys._getframe()
        while frame := frame.f_back:
            frame.f_trace = trace

    job(attach)
    assert [job(client.lock("x").acquire, False) for _ in range(3)] == [True, False, False]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_job_of_a_process_pool_is_an_owner(server, tmp_path, program, method):
    (tmp_path / "work.py").write_text(f"""
import concurrent.futures, multiprocessing, redlock_py
client = redlock_py.Client({server.url!r})
with client.lock("at import"):
    lock = client.lock("x")
def take():
    return lock.acquire(False) and lock.acquire(False)
def give():
    lock.release()
def main():
    context = multiprocessing.get_context({method!r})
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return [pool.submit(each).result() for each in (take, take, give, give, take)]
""")
    app = program(f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import work
        say(*work.main())
    """)
    assert app.finish() == ["True False None None True"]


def test_a_jobs_hold_is_renewed_for_its_handle_and_released_from_anywhere(it, job):
    lock = it.lock(ttl=TTL)
    assert job(lock.acquire)
    assert not job(lock.acquire, True, 2 * TTL)
    with pytest.raises(NotOwner):
        it.lock().release()
    lock.release()
    assert not lock.locked()
    with pytest.raises(NotOwner):
        lock.release()


@pytest.mark.parametrize("run", [in_a_task, lambda f: contextvars.copy_context().run(f)])
def test_the_hold_of_an_ended_task_or_context_stays_with_its_handle(client, run):
    lock = client.lock("x", ttl=TTL)
    assert run(lock.acquire) and not lock.acquire(timeout=2 * TTL)
    run(lock.release)
    assert not lock.locked()


def test_release_waits_for_a_worker_to_drop_the_context_that_acquired(client, monkeypatch):
    monkeypatch.setattr("redlock_py.owners.custody.CONTEXT_END", 30)
    lock, contexts, worker = client.lock("x"), [contextvars.Context()], ThreadActor("worker")
    worker.run(lambda: contexts[0].run(lock.acquire))
    threading.Timer(0.1, contexts.clear).start()
    lock.release()
    worker.end()


def test_a_running_jobs_hold_is_not_the_handles_to_release(client):
    lock, over = client.lock("x"), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: lock.acquire() and over.wait(30))
        eventually(lock.locked)
        with pytest.raises(NotOwner):
            lock.release()
        over.set()


def test_a_hold_can_be_released_from_the_callback_of_the_job_that_took_it(client):
    lock, go = client.lock("x"), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        taking = pool.submit(lambda: go.wait(30) and lock.acquire())
        taking.add_done_callback(lambda _: lock.acquire(False) or lock.release())
        go.set()
    assert taking.result() and not lock.locked()


def test_a_handle_releases_the_callers_own_hold_and_then_the_oldest(client, job):
    permits = client.semaphore("x", 3)
    holds = [job(lambda: permits.acquire() and permits.hold) for _ in range(2)]
    permits.acquire()
    for left in (holds, holds[1:], []):
        permits.release()
        info = client.inspect("x")
        assert {each.token for each in (info.holders if info else ())} == {h.token for h in left}


def test_the_release_of_a_lost_hold_spares_the_next_one_on_the_handle(it, job):
    lock = it.lock(ttl=TTL, renew=False)
    first, second = (job(lambda: lock.acquire() and lock.hold) for _ in range(2))
    with pytest.raises(LockLost):
        job(lock.release)
    assert (first._held.depth, second._held.depth) == (0, 1)


def test_a_handles_release_never_ends_a_with_block(client, job):
    lock = client.lock("x")
    job(lambda: lock.acquire() and lock.__enter__())
    lock.release()
    with pytest.raises(NotOwner):
        lock.release()
    lock.__exit__(None, None, None)


@pytest.mark.usefixtures("small_heap")
def test_renewal_stops_with_the_handle_though_a_callback_refers_to_it(it, job):
    told = queue.SimpleQueue()

    def take(lock):
        lock.acquire()
        lock.hold.on_lost(lambda _: told.put(lock.name))
        return lock

    lock = job(take, it.lock(ttl=TTL))
    assert not lock.acquire(timeout=1.5 * TTL)
    del lock
    assert told.get(timeout=10)


def test_a_handle_keeps_no_callback_once_the_pools_thread_has_ended(client):
    lock, told = client.lock("x", ttl=TTL), queue.SimpleQueue()

    def take():
        lock.acquire()
        hold = lock.hold
        hold.on_lost(lambda _: told.put(hold.name))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(take).result()
        assert not lock.acquire(timeout=TTL)
    assert told.get(timeout=10) == "x"


def test_renewal_stops_when_the_pools_thread_ends(client):
    lock = client.lock("x", ttl=TTL)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lock.acquire)
    eventually(lambda: not lock.locked())
    with pytest.raises(LockLost, match="its owner ended"):
        lock.release()


def test_close_spares_a_hold_that_a_handle_keeps(server, client, job):
    with Client(server.url) as closing:
        job((kept := closing.lock("kept")).acquire)
        job(lambda: closing.lock("dropped").acquire())
    assert [info.name for info in client.list()] == ["kept"]
    with pytest.raises(LockLost):
        kept.release()


def test_a_handle_forgets_holds_that_were_released_in_other_ways(client):
    lock = client.lock("x")
    for _ in range(50):
        lock.acquire()
        lock.hold.release()
    assert len(lock._custody._acquires) < 5


async def in_another_task(function, *args):
    async def call():
        return function(*args)

    return await asyncio.create_task(call())


def test_a_sync_wait_for_a_task_of_the_same_loop_is_a_deadlock(it):
    lock = it.lock(timeout=10)

    async def main():
        with lock:
            assert await in_another_task(lock.acquire, False) is False
            with pytest.raises(DeadlockError, match="event loop"):
                await in_another_task(lock.acquire)
        assert await in_another_task(lock.acquire, False)

    asyncio.run(main())


@on_real_servers
def test_a_sync_wait_for_another_clients_hold_on_the_same_loop_is_a_deadlock(it):
    async def main():
        async with it.connect(redlock_py.asyncio) as tasks, it.lock(tasks):
            with pytest.raises(DeadlockError, match="event loop"):
                it.lock().acquire(timeout=10)
        with it.connect(redlock_py) as threads, it.lock(threads):
            with pytest.raises(DeadlockError, match="event loop"):
                await in_another_task(it.lock().acquire, True, 10)

    asyncio.run(main())


def test_a_hold_of_the_same_name_on_other_servers_is_no_deadlock(client, nodes, job):
    async def main():
        with Client(nodes[0].url) as other, other.lock("x"):
            assert not client.lock("x").acquire(timeout=0.05)
        with Redlock([node.url for node in nodes]) as quorum, quorum.lock("x"):
            assert not client.lock("x").acquire(timeout=0.05)

    job((lock := client.lock("x")).acquire)
    asyncio.run(main())
    lock.release()


def test_a_sync_wait_that_another_thread_can_end_is_no_deadlock(client, job):
    permits, lock = client.semaphore("x", 2, timeout=0.05), client.lock("y")

    async def main():
        job(permits.acquire)
        with permits, pytest.raises(LockTimeout):
            await in_another_task(permits.__enter__)
        lock.acquire()
        threading.Timer(0.1, lock.hold.release).start()
        assert await in_another_task(lock.acquire, True, 15)

    asyncio.run(main())


def test_a_hold_that_was_forced_out_causes_no_deadlock(client, job):
    lock = client.lock("x")

    async def main():
        with contextlib.suppress(LockLost), lock:
            client.force_release("x")
            job(lock.acquire)
            assert not await in_another_task(lock.acquire, True, 0.05)

    asyncio.run(main())


@pytest.mark.parametrize("kind", ["read", "permit"])
def test_a_sync_wait_behind_one_that_needs_this_loop_is_a_deadlock(client, kind):
    shared = client.rw_lock("x", timeout=5).read if kind == "read" else client.semaphore("x", 2)
    blocked = client.lock("x") if kind == "read" else client.semaphore("x", 2, permits=2)

    async def second():
        return shared.acquire(timeout=5)

    async def main(pool):
        with shared:
            pool.submit(blocked.acquire)
            eventually(lambda: client.inspect("x").waiters)
            with pytest.raises(DeadlockError):
                await asyncio.create_task(second())

    with ThreadPoolExecutor() as pool:
        asyncio.run(main(pool))


def test_a_sync_wait_on_the_loop_for_a_fixed_lease_lasts_until_that_runs_out(client):
    async def second():
        return client.lock("x").acquire(timeout=10)

    async def main():
        client.lock("x", ttl=0.3, renew=False).acquire()
        assert await asyncio.create_task(second())

    asyncio.run(main())
