import asyncio
import contextvars
import dataclasses
import threading
import time
import weakref

import pytest

import redlock_py.asyncio
from redlock_py import Client, LockLost, Redlock, Unavailable
from tests.support import eventually
from tests.support.stage import MUTEXES, ONE_SERVER, await_waiters


def kinds(events):
    return [event.kind for event in events]


@pytest.mark.parametrize("kind", ONE_SERVER)
def test_each_hold_has_one_event_for_its_start_and_one_for_its_end(stage, kind):
    client = stage.client(on_event=(events := []).append)
    with (lock := MUTEXES[kind](client, "x")):
        if kind not in ("semaphore", "pool", "simple_lock"):
            with lock:
                pass
        assert not stage.other(lock).acquire(timeout=0.05)
    client.close()
    assert kinds(events) == ["acquired", "busy", "released"]
    assert {(e.name, e.primitive) for e in events} == {
        (lock.name, kind.replace("write", "rw_lock"))
    }
    assert events[2].seconds >= events[1].seconds >= 0.05 and "held by" in events[1].reason
    with pytest.raises(dataclasses.FrozenInstanceError):
        events[0].kind = "lost"


def test_the_other_primitives_are_named(stage):
    client = stage.client(on_event=(events := []).append)
    with client.once("a", 60), client.rate_limiter("b", 1, 60), client.lock("c") as hold:
        hold.detach(60)
    client.latch("d", 1).wait(0)
    client.lock("e").wait_free()
    client.close()
    assert [f"{event.primitive} {event.kind}" for event in events] == [
        *("once acquired", "rate_limiter acquired", "lock acquired", "lock released"),
        *("once released", "latch busy", "wait_free acquired"),
    ]


def test_a_release_comes_before_the_hand_off_that_it_makes(real):
    client = real.client(on_event=(events := []).append)
    locks = [real.other(client.fair_lock("x")) for _ in range(6)]
    locks[0].acquire()
    waits = []
    for lock in locks[1:]:
        waits.append(lock.soon.acquire())
        await_waiters(client, len(waits))
    for lock, wait in zip(locks, [*waits, None], strict=True):
        lock.release()
        assert wait is None or wait.result(15)
    client.close()
    assert kinds(events) == ["acquired", "released"] * 6


@pytest.mark.parametrize("noticed", ["before the release", "by the release"])
def test_a_lost_hold_ends_with_lost_alone(stage, noticed):
    client = stage.client(on_event=(events := []).append)
    with pytest.raises(LockLost), client.multi_lock("x", "y") as hold:
        stage.redis.flushall()
        assert noticed == "by the release" or hold.wait_lost(15)
    client.close()
    assert kinds(events) == ["acquired", "lost"] and "no longer has it" in events[1].reason


def test_an_outage_is_reported(real, proxy):
    client = real.client(proxy.url, on_event=(events := []).append)
    assert 0 < client.ping() < 5
    with pytest.raises(LockLost), client.lock("x", ttl=0.6) as hold:
        proxy.go_down()
        assert hold.wait_lost(15)
    for call in (client.ping, lambda: client.lock("y").acquire(False)):
        with pytest.raises(Unavailable):
            call()
    eventually(lambda: len(events) == 5)
    assert kinds(events) == ["acquired", "renewal_failed", "lost", "unavailable", "unavailable"]
    assert [event.name for event in events[3:]] == [None, "y"] and events[1].reason


def test_a_slow_or_raising_listener_delays_no_renewal_and_changes_no_result(real, caplog):
    go, events = threading.Event(), []

    def listener(event):
        events.append(event)
        go.wait(60)
        raise RuntimeError("a bug in the listener")

    with real.client(on_event=listener).lock("x", ttl=0.9):
        time.sleep(1.1)
    go.set()
    eventually(lambda: caplog.text.count("on_event callback raised") == 2)
    assert kinds(events) == ["acquired", "released"]


def test_a_listener_that_is_stuck_costs_bounded_memory(server, monkeypatch, caplog):
    monkeypatch.setattr("redlock_py.core.events.MOST_QUEUED", 5)
    go, events = threading.Event(), []
    with Client(server.url, on_event=lambda event: (go.wait(60), events.append(event))) as client:
        for _ in range(10):
            with client.lock("x"):
                pass
        go.set()
    assert len(events) == 5 and eventually(lambda: "15 events were dropped" in caplog.text)


def test_the_listener_sees_the_callers_variables_and_may_be_an_async_def(server):
    request, seen = contextvars.ContextVar("request"), []

    async def listener(event):
        await asyncio.sleep(0)
        seen.append((event.kind, request.get()))

    async def main():
        request.set(7)
        for on_event in (lambda event: seen.append(request.get()), listener):
            async with redlock_py.asyncio.Client(server.url, on_event=on_event) as client:
                async with client.lock("x"):
                    pass

    asyncio.run(main())
    assert seen == [7, 7, ("acquired", 7), ("released", 7)]
    for wrong in (listener, "print"):
        with pytest.raises(TypeError, match="on_event"):
            Client(server.url, on_event=wrong)


def test_a_quorum_has_events_and_a_ping_that_needs_a_majority(start_server):
    servers, events = [start_server() for _ in range(3)], []
    with Redlock([each.url for each in servers], on_event=events.append) as quorum:
        with quorum.lock("x"):
            pass
        servers[0].kill()
        assert quorum.ping() > 0
        servers[1].kill()
        with pytest.raises(Unavailable):
            quorum.ping()
    assert kinds(events) == ["acquired", "released", "unavailable"]


@pytest.mark.parametrize("library", [redlock_py, redlock_py.asyncio])
def test_a_lock_can_be_weakly_referenced(library):
    lock = library.Client("redis://localhost").lock("x")
    reference = weakref.ref(lock)
    assert reference() is lock
    del lock
    assert reference() is None


@pytest.mark.parametrize("error", [asyncio.CancelledError, GeneratorExit])
def test_no_exception_ends_the_events(real, error):
    events = []

    def listener(event):
        events.append(event)
        raise error

    async def async_listener(event):
        listener(event)

    on_loop = real.face == "asyncio" and error is asyncio.CancelledError
    client = real.client(on_event=async_listener if on_loop else listener)
    with client.lock("x"):
        pass
    client.close()
    assert kinds(events) == ["acquired", "released"]


def test_a_cancelled_wait_is_reported_and_all_loops_share_one_thread(server):
    events, threads = [], set()

    class Listener:
        def __call__(self, event):
            events.append(event)
            threads.add(threading.current_thread())

    async def give_up():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.05):
                await client.lock("x").acquire()

    client = redlock_py.asyncio.Client(server.url, on_event=Listener())
    with Client(server.url) as holder, holder.lock("x"):
        for _ in range(3):
            asyncio.run(give_up())
    assert kinds(events) == ["busy"] * 3 and "CancelledError" in events[0].reason
    assert len(threads) == 1


def test_every_query_reports_an_outage(real, proxy):
    client = real.client(proxy.url, ttl=0.1, on_event=(events := []).append)
    latch = client.latch("x", 1)
    proxy.go_down()
    for call in (latch.count, latch.count_down, client.election("x").leader, client.list):
        with pytest.raises(Unavailable):
            call()
    client.close()
    assert kinds(events) == ["unavailable"] * 4


@pytest.mark.parametrize("setting", [("min-replicas-to-write", 1), ("maxmemory", 1)])
def test_ping_fails_on_a_server_that_can_take_no_lock(real, start_server, setting):
    client = real.client((server := start_server()).url)
    assert client.ping() > 0 and server.redis.dbsize() == 0
    server.redis.config_set(*setting)
    if server.version < (7,) and setting[0] == "min-replicas-to-write":  # Scripts ignore it there.
        assert client.lock("x").acquire(False) and client.ping()
        return
    for call in (lambda: client.lock("x").acquire(False), client.ping):
        with pytest.raises(Unavailable):
            call()
