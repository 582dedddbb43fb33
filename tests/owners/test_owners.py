"""Who counts as the same owner, in the sync face."""

import contextvars
import gc
import logging
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from redlock_py import Client, LockLost, NotOwner
from redlock_py.core.state import Claim
from redlock_py.owners.identity import current_owner
from tests.support import eventually


@pytest.fixture(params=["redis", "fakeredis"])
def client(request):
    real = request.param == "redis"
    with Client(request.getfixturevalue("server").url) if real else Client.embedded() as client:
        yield client


def elsewhere(function, *args):
    """Run in a new thread and a copy of this context, as web frameworks do."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, function, *args).result()


def test_another_context_on_the_same_thread_is_another_owner(client):
    lock = client.lock("x")
    with lock:
        assert not contextvars.copy_context().run(lock.acquire, False)
        assert lock.acquire(False)
        lock.release()


def test_another_thread_in_the_same_context_is_another_owner(client):
    lock, context = client.lock("x"), contextvars.Context()
    context.run(lock.acquire)
    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(context.run, lock.acquire, False).result()
    context.run(lock.release)


def test_a_thread_that_reuses_a_dead_ones_ident_is_another_owner(client):
    seen = []
    for _ in range(20):
        attempt = lambda: seen.append((threading.get_ident(), client.lock("x").acquire(False)))  # noqa: E731
        (thread := threading.Thread(target=attempt)).start()
        thread.join()
    idents, results = zip(*seen, strict=True)
    assert len(set(idents)) < 20 and results == (True,) + (False,) * 19


def test_a_hold_is_dropped_when_its_context_ends_on_a_living_thread(client):
    contextvars.copy_context().run(client.lock("x", ttl=0.6).acquire)
    assert client.lock("x").acquire(timeout=10)


def test_a_block_is_renewed_and_released_though_other_threads_enter_and_leave_it(client):
    lock = client.lock("x", ttl=0.6)
    elsewhere(lambda: lock.__enter__() and None)
    assert not lock.acquire(timeout=1)
    elsewhere(lock.__exit__, None, None, None)
    assert not lock.locked()


def test_an_exit_that_could_be_either_of_two_blocks_releases_neither(client):
    shared = client.rw_lock("x", ttl=0.6).read
    for _ in range(2):
        elsewhere(lambda: shared.__enter__() and None)
    for _ in range(2):
        with pytest.raises(NotOwner, match="inside the dependency"):
            elsewhere(shared.__exit__, None, None, None)
        assert len(client.inspect("x").holders) == 2
    eventually(lambda: client.inspect("x") is None)  # With both blocks over, nobody keeps them.


def test_a_block_may_release_and_take_its_lock_again(client):
    with (lock := client.lock("x")):
        lock.release()
        lock.acquire()
    assert not lock.locked()


def test_close_spares_a_block_whose_entering_thread_has_ended(server):
    client = Client(server.url)
    hold = elsewhere(client.lock("x").__enter__)
    client.close()
    with Client(server.url) as other:
        assert hold.lost and other.lock("x").locked()


def test_a_parent_waiting_for_its_own_child_gets_one_warning(client, caplog):
    with client.lock("x"), caplog.at_level(logging.WARNING):
        for _ in range(2):
            assert not elsewhere(client.lock("x", ttl=0.05).acquire, True, 1.5)
    (warning,) = [each.message for each in caplog.records if "has waited" in each.message]
    assert "MainThread" in warning and "ThreadPoolExecutor" in warning and "as_owner" in warning


def test_slow_and_raising_callbacks_hold_up_nothing(client, caplog):
    gate, told = threading.Event(), queue.SimpleQueue()
    with client.lock("kept", ttl=0.6):
        for name, callback in enumerate([lambda _: gate.wait(), lambda _: 1 / 0, told.put]):
            (lock := client.lock(str(name), ttl=0.2, renew=False)).acquire()
            lock.hold.on_lost(callback)
        assert told.get(timeout=10).name == "2"
        time.sleep(0.7)
        gate.set()
    assert "ZeroDivisionError" in caplog.text


def test_a_callback_does_not_count_as_keeping_the_hold(client):
    told = queue.SimpleQueue()

    def careless():
        (lock := client.lock("x", ttl=0.6)).acquire()
        lock.hold.on_lost(told.put)

    elsewhere(careless)
    with pytest.raises(LockLost, match="its owner ended"):
        told.get(timeout=10).check()


@pytest.mark.usefixtures("small_heap")
def test_callbacks_of_several_ended_owners_do_not_keep_each_others_holds(client):
    class Service:
        def take(self, name, ttl):
            (lock := client.lock(name, ttl=ttl)).acquire()
            setattr(self, name, lock.hold)
            lock.hold.on_lost(self.stop)

        def stop(self, hold): ...

    service = Service()
    elsewhere(service.take, "a", 0.6)
    elsewhere(service.take, "b", 1.7)
    del service
    eventually(lambda: not client.list())


def test_a_kept_hold_with_a_long_ttl_does_not_delay_finding_an_abandoned_one(client):
    def take(name, ttl):
        (lock := client.lock(name, ttl=ttl)).acquire()
        hold = lock.hold
        hold.on_lost(lambda _: hold)
        return hold

    kept = elsewhere(take, "kept", 3600)
    for _ in range(3):  # As its renewals would, but sooner.
        client._session().renewer.renew_all()
        time.sleep(0.2)
    abandoned = elsewhere(take, "abandoned", 0.6)
    gc.collect()  # It is old now, so Python would not come to it soon.
    del abandoned
    eventually(lambda: [each.name for each in client.list()] == [kept.name])


def test_a_callback_may_close_the_client(client):
    (lock := client.lock("x", ttl=0.2, renew=False)).acquire()
    closed = threading.Event()
    lock.hold.on_lost(lambda _: (client.close(), closed.set()))
    assert closed.wait(10)


def test_a_thread_that_cannot_start_fails_one_acquire_and_no_later_one(client, monkeypatch):
    def refuse(*args):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="new thread"):
        patch.setattr("_thread.start_new_thread", refuse)
        client.lock("x").acquire()
    assert client.list() == []
    with client.lock("x", ttl=0.6):
        time.sleep(0.8)


def test_a_log_handler_that_blocks_holds_up_nothing(client, monkeypatch):
    gate, stuck = threading.Event(), threading.Event()
    monkeypatch.setattr("redlock_py.runtime.log.handle", lambda _: (stuck.set(), gate.wait()))
    with client.lock("kept", ttl=0.6):
        client.lock("x", ttl=0.6).acquire()
        client.force_release("x")
        assert stuck.wait(10)
        time.sleep(0.7)
    gate.set()


@pytest.mark.parametrize("step", ["_move", "unlist"])
def test_a_release_that_was_cut_short_does_not_spoil_the_name(client, monkeypatch, step):
    def interrupt(*args):
        monkeypatch.undo()
        raise KeyboardInterrupt

    (lock := client.lock("x")).acquire()
    monkeypatch.setattr(Claim, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        lock.release()
    assert lock.hold is None and lock.acquire(timeout=10)


def test_fixed_leases_that_are_left_to_run_out_do_not_pile_up(client, monkeypatch):
    monkeypatch.setattr("redlock_py.core.losses.REMEMBERED", 5)

    def fire_and_forget():
        for name in map(str, range(20)):
            client.lock(name, ttl=0.3, renew=False).acquire()
        eventually(lambda: len(current_owner().claims) == 5)

    elsewhere(fire_and_forget)
