"""The thread that keeps the sync face's timers, and what happens when no other can start."""

import threading
import time

import pytest

from redlock_py import Client
from redlock_py.runtime.threads import ThreadRuntime, drive
from redlock_py.transport.wires.thread import ThreadWire
from tests.support import eventually
from tests.support.stage import await_waiters, marker


@pytest.fixture
def runtime():
    yield (runtime := ThreadRuntime(ThreadWire))
    drive(runtime.stop())


def job(function):
    async def work():
        function()

    return work


def refuse_threads(monkeypatch):
    def refuse(*args):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("_thread.start_new_thread", refuse)


def test_a_chore_that_hangs_holds_up_no_alarm_and_no_other_chore(runtime):
    gate, ran = threading.Event(), []
    runtime.chore(job(gate.wait)).wake_by(0)
    for make in (runtime.alarm, runtime.chore):
        make(job(lambda: ran.append(threading.current_thread().name))).wake_by(0)
    eventually(lambda: sorted(ran) == ["redlock-clock", "redlock-request"])
    gate.set()


def test_a_chore_that_is_woken_while_it_runs_runs_again_afterwards(runtime):
    gate, runs = threading.Event(), []
    chore = runtime.chore(job(lambda: (runs.append(None), gate.wait())))
    chore.wake_by(0)
    eventually(lambda: runs)
    chore.wake_by(0)
    time.sleep(0.05)
    assert len(runs) == 1
    gate.set()
    eventually(lambda: len(runs) == 2)


def test_a_run_that_could_get_no_thread_stays_planned(runtime, monkeypatch):
    ran = threading.Event()
    with monkeypatch.context() as patch:
        refuse_threads(patch)
        assert not runtime.chore(job(ran.set)).wake_by(0)
    assert runtime.alarm(job(list)).wake_by(0) and ran.wait(10)


def test_a_chore_that_can_get_no_thread_holds_up_no_alarm_and_runs_once_it_can(
    runtime, monkeypatch
):
    began, rang, gate = threading.Event(), threading.Event(), threading.Event()
    runtime.alarm(job(list)).wake_by(runtime.clock() + 60)
    with monkeypatch.context() as patch:
        refuse_threads(patch)
        runtime.chore(job(lambda: (began.set(), gate.wait(15)))).wake_by(0)
        runtime.alarm(job(rang.set)).wake_by(runtime.clock() + 0.1)
        assert rang.wait(10) and not began.is_set()
    assert began.wait(10)
    gate.set()


def test_on_lost_is_called_once_the_process_can_start_a_thread_again(client, monkeypatch):
    told = threading.Event()
    (lock := client.lock("x", ttl=1, renew=False)).acquire()
    (hold := lock.hold).on_lost(lambda _: told.set())
    with monkeypatch.context() as patch:
        refuse_threads(patch)
        eventually(lambda: hold._held.lease.loss)
        time.sleep(0.1)
    assert told.wait(10)


def test_heartbeats_go_on_when_the_process_has_run_out_of_threads(server, proxy, monkeypatch):
    with Client(server.url) as holder, Client(proxy.url) as client:
        holder.lock("x").acquire()
        waiter = threading.Thread(target=client.lock("x").acquire, kwargs={"timeout": 60})
        waiter.start()
        await_waiters(client, 1)
        eventually(lambda: proxy.count(marker("HEARTBEAT")))
        with monkeypatch.context() as patch:
            refuse_threads(patch)
            before = proxy.count(marker("HEARTBEAT"))
            eventually(lambda: proxy.count(marker("HEARTBEAT")) > before)
        holder.lock("x").release()
        waiter.join()
