"""What waiting and holding cost, counted in requests, threads and connections."""

import gc
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from redlock_py import Client, LockTimeout
from redlock_py.stores.native.store import NativeStore
from tests.support import eventually
from tests.support.stage import (
    await_listening,
    await_queue,
    await_waiters,
    live_claims,
    marker,
    session_of,
    stored_claims,
)


@pytest.fixture
def no_heartbeats(monkeypatch):
    """Leaves wake-ups and the ends of leases as the only reasons to ask."""
    monkeypatch.setattr(NativeStore, "heartbeat", 1000)


def subscribe(stage, client):
    """Open the inbox by a short wait for "x", so that later waiters need no second request."""
    assert not stage.other(client.lock("x")).acquire(timeout=0.2)
    store = session_of(client).store
    eventually(lambda: store.is_subscribed(b"x"))


def test_an_uncontended_lock_takes_two_round_trips(real, proxy):
    client = real.client(proxy.url)
    client.start()
    proxy.requests.clear()
    for _ in range(20):
        with client.lock("x"):
            pass
    assert len(proxy.requests) == 40


@pytest.mark.slow
def test_one_waiter_sends_the_heartbeats_for_all(real, proxy):
    client = real.client(proxy.url)
    with real.client().lock("x"):
        subscribe(real, client)
        for _ in range(50):
            real.other(client.lock("x")).soon.acquire()
        await_waiters(client, 50)
        proxy.requests.clear()
        began = time.monotonic()
        time.sleep(2.2)
        assert 1 <= proxy.count(b"EVALSHA") <= time.monotonic() - began + 2
        assert len(proxy.pairs) <= 8


def test_a_release_wakes_exactly_one_waiter(real, proxy, no_heartbeats):
    client = real.client(proxy.url)
    holder = real.client().lock("x")
    holder.acquire()
    subscribe(real, client)
    waits = [real.other(client.lock("x")).soon.acquire()]
    await_waiters(client, 1)
    waits += [real.other(client.lock("x")).soon.acquire() for _ in range(5)]
    await_waiters(client, 6)
    proxy.requests.clear()
    holder.release()
    assert waits[0].result(15)
    time.sleep(0.1)
    assert proxy.count(b"EVALSHA") == 1


@pytest.mark.parametrize("fault", [None, "lose_reply", "lose_request"])
def test_a_waiter_in_the_same_client_gets_its_lease_from_the_release(
    real, proxy, no_heartbeats, fault
):
    client = real.client(proxy.url)
    heir = real.other(client.fair_lock("x", ttl=20))
    with client.lock("x") as first:
        subscribe(real, client)
        waiting = heir.soon.acquire()
        await_waiters(client, 1)
        proxy.requests.clear()
        trap = fault and proxy.trap(fault, marker("RELEASE"))
    assert waiting.result(15) and heir.hold.token > first.token
    assert trap.sprung.is_set() if fault else proxy.count(b"EVALSHA") == 1
    assert 10 < client.inspect("x").holders[0].lease_left < 20


def test_the_head_waiter_knows_when_a_silent_holders_lease_ends(stage, no_heartbeats):
    stage.client().lock("x", ttl=0.3, renew=False).acquire()
    assert stage.client().lock("x").acquire(timeout=15)


def test_the_head_is_warned_when_a_new_holder_has_a_short_lease(stage, no_heartbeats):
    client = stage.client()
    with stage.client().lock("x"):
        stage.other(stage.client().lock("x", ttl=0.3, renew=False)).soon.acquire()
        await_queue(client, "x", 1)
        waiting = stage.other(client.lock("x")).soon.acquire(timeout=15)
        await_listening(stage.redis, "x", 2)
    assert waiting.result(20)


def test_a_waiter_that_gives_up_leaves_at_once_and_names_the_holder(stage):
    client = stage.client()
    with client.lock("x"):
        stage.other(client.lock("x")).soon.acquire()
        await_queue(client, "x", 1)
        message = r"lock 'x' not acquired in 0.05 s: held by \S+ pid \d+ for [\d.]+ s, 1 more wait"
        with pytest.raises(LockTimeout, match=message), stage.other(client.lock("x", timeout=0.05)):
            pass
        assert len(client.inspect("x").waiters) == 1


def test_an_offer_that_crosses_a_timeout_goes_to_the_next(real, proxy, no_heartbeats):
    proxy.drop_messages = True
    client = real.client()
    with client.lock("x"):
        impatient = real.other(real.client(proxy.url).lock("x")).soon.acquire(timeout=1)
        await_listening(real.redis, "x")
        patient = real.other(client.lock("x")).soon.acquire()
        await_listening(real.redis, "x", 2)
    assert not impatient.result(15) and patient.result(15)


def test_a_hot_client_does_not_starve_a_waiter(server):
    with Client(server.url) as greedy, Client(server.url) as other, ThreadPoolExecutor() as pool:
        stop = threading.Event()

        def hog():
            while not stop.is_set():
                with greedy.lock("x"):
                    pass

        hogs = [pool.submit(hog) for _ in range(3)]
        try:
            for _ in range(20):
                with other.lock("x", timeout=10):
                    pass
        finally:
            stop.set()
        assert [each.result() for each in hogs] == [None] * 3


def test_500_threads_queue_beyond_the_ttl_on_a_tiny_user_pool(server):
    pool = redis.BlockingConnectionPool.from_url(server.url, max_connections=2)
    users = redis.Redis(connection_pool=pool)
    served = []

    def work():
        with client.lock("x", ttl=30):
            served.append(users.incr("count"))

    with Client(users, ttl=1.5) as client, ThreadPoolExecutor(500) as threads:
        with client.lock("x"):
            jobs = [threads.submit(work) for _ in range(500)]
            await_waiters(client, 500)
            time.sleep(2)
        for job in jobs:
            job.result()
    assert served == list(range(1, 501))


def test_1000_locks_share_one_watchdog_and_a_few_commands(server, proxy):
    def ours():
        return sorted(t.name for t in set(threading.enumerate()) - before if t.name != "proxy")

    before = set(threading.enumerate())
    with Client(proxy.url, ttl=3) as client:
        locks = [client.lock(f"x{n}") for n in range(1000)]
        for lock in locks:
            lock.acquire()
        proxy.requests.clear()
        began = time.monotonic()
        time.sleep(3.2)
        periods = time.monotonic() - began
        assert proxy.count(marker("RENEW")) <= 20 * periods
        assert all(lock.owned() for lock in locks)
        lasting = ["redlock-clock", "redlock-subscriber", "redlock-watchdog"]
        eventually(lambda: ours() == lasting)
    assert not stored_claims(server.redis)
    eventually(lambda: not ours())
    eventually(lambda: not proxy.pairs)


def test_one_off_names_leave_nothing_in_the_client(server):
    def crash(name):
        client.lock(name, ttl=0.3).acquire()

    def use(first):
        for n in range(first, first + 1500):
            with client.lock(f"x{n}") as hold:
                hold.on_lost(print)
        for n in range(50):
            (thread := threading.Thread(target=crash, args=(f"dead{first + n}",))).start()
            thread.join()
        eventually(lambda: not live_claims(client))
        gc.collect()
        mine = [tracemalloc.Filter(True, "*/redlock_py/*")]
        return len(tracemalloc.take_snapshot().filter_traces(mine).traces)

    tracemalloc.start()
    try:
        with Client(server.url) as client:
            assert -use(0) + use(1500) < 300  # Blocks of memory. A leak would add 1,500 or more.
    finally:
        tracemalloc.stop()
    assert all(0 < server.redis.pttl(key) <= 61_000 for key in server.redis.scan_iter())


def test_a_long_lease_leaves_its_key_for_only_a_minute(stage):
    with stage.client().lock("x", ttl=86_400):
        assert stage.redis.pttl("redlock:{x}") > 86_399_000
    assert stage.redis.pttl("redlock:{x}") <= 61_000


def test_a_client_that_nobody_closed_is_collected(server):
    client = Client(server.url, ttl=0.3)
    with client.lock("x"):
        session = weakref.ref(session_of(client))
    del client
    eventually(lambda: time.sleep(0.2) or (gc.collect() >= 0 and session() is None))
