"""After the server's clock has stepped back, nobody waits for it to catch up."""

import contextlib
import shutil
import sys
import time

import pytest

from redlock_py.stores.native.store import NativeStore
from tests.conftest import require
from tests.recipes.test_election import Candidate, changes
from tests.stores.test_barging import Plain
from tests.stores.test_model import SECOND
from tests.support import crowds, eventually
from tests.support.clocks import SettableServer
from tests.support.stage import Stage, await_waiters

pytestmark = pytest.mark.xdist_group("clock")  # Its server needs a run of gcc.

KEY = "redlock:{x}"


@pytest.fixture(scope="module")
def settable(redis_installed, tmp_path_factory):
    require(sys.platform == "linux" and shutil.which("gcc"), "needs Linux and gcc")
    with SettableServer(tmp_path_factory.mktemp("clock")) as server:
        yield server


@pytest.fixture
def stage(settable):
    settable.set_clock(0)
    settable.redis.flushall()
    with contextlib.closing(Stage("sync", settable)) as stage:
        yield stage


@pytest.fixture(params=[-30, -3600])
def step_back(request, settable):
    return lambda: settable.set_clock(request.param)


def test_a_barging_window_is_over(stage, step_back):
    client = stage.client()
    with client.lock("x"):
        waiting = stage.other((other := stage.client()).lock("x")).soon.acquire()
        await_waiters(other, 1)
        seconds, micros = stage.redis.time()
        stage.redis.hset(KEY, "turn", f"{seconds * 10**6 + micros + 5000} 1 @another")
        step_back()
    assert waiting.result(5)


@pytest.mark.parametrize("offered", [False, True])
def test_a_frozen_waiter_still_costs_only_its_heartbeat(stage, settable, offered):
    client, other = stage.client(), stage.client()
    with client.fair_lock("x"):
        crowds.arrive(stage.redis, "x", 3, kind="f")
        waiting = stage.other(other.fair_lock("x")).soon.acquire()
        await_waiters(other, 1)
        settable.set_clock(0 if offered else -30)
    settable.set_clock(-30)
    assert waiting.result(8)


def test_a_dead_holder_still_blocks_only_for_its_ttl(stage, step_back):
    began = time.monotonic()
    crowds.arrive(stage.redis, "x", 2, ttl=0.5)
    step_back()
    assert stage.client().lock("x").acquire(timeout=5) and time.monotonic() - began > 0.5


def test_a_live_one_keeps_all_that_it_has_asked_for(stage, step_back):
    client = stage.client()
    with client.lock("x", ttl=10) as hold:
        step_back()
        hold.extend(100)
        assert 99 < client.inspect("x").holders[0].lease_left <= 100
        transfer = hold.detach(5)
    with client.adopt(transfer, ttl=50):
        assert 49 < client.inspect("x").holders[0].lease_left <= 50


def test_a_server_that_began_with_a_snapshot_is_not_taken_for_just_restarted(stage, settable):
    stage.redis.set("data", 1)
    settable.restart_from(settable.snapshot())
    settable.set_clock(-3600)
    assert stage.client().lock("x").acquire(timeout=0.5)
    settable.restart()


def test_watch_shows_the_next_leader(stage, step_back):
    first = Candidate(stage, "first")
    first.term()
    step = changes(stage, stage.client().election("boss"))
    assert step().result(5).value == "first"
    Candidate(stage, "second")
    eventually(lambda: stage.client().inspect("boss").waiters)
    step_back()
    first.stop()
    assert (step().result(5) or step().result(5)).value == "second"


def test_wait_free_waits_for_an_adopted_hold_and_for_no_later_one(stage, step_back):
    client, watcher = stage.client(), stage.client()
    with client.rw_lock("x").read as hold:
        waiting = stage.other(watcher.lock("x")).soon.wait_free()
        await_waiters(watcher, 1)
        step_back()
        stage.other(client.rw_lock("x").read).acquire()
        transfer = hold.detach(60)
    with client.adopt(transfer), pytest.raises(TimeoutError):
        waiting.result(0.2)
    assert waiting.result(5)


def test_a_nested_permit_keeps_its_place_ahead_of_later_arrivals(stage, step_back):
    client, other = stage.client(), stage.client()
    (blocker := stage.other(other.semaphore("x", 2))).acquire()
    with client.semaphore("x", 2):
        step_back()
        stage.other(other.semaphore("x", 2, permits=2)).soon.acquire()
        await_waiters(other, 1)
        nested = client.semaphore("x", 2).soon.acquire(timeout=5)
        await_waiters(client, 1)
        blocker.release()
        assert nested.result(15)
        client.semaphore("x", 2).release()


def test_permits_and_a_pause_end_neither_early_nor_late(stage, step_back):
    client = stage.client()
    spent, paused = client.rate_limiter("x", 1, 10), client.rate_limiter("y", 1, 1)
    spent.spend(), paused.pause(10)
    step_back()
    assert all(5 < each.spend(timeout=0).retry_after <= 10 for each in (spent, paused))


@pytest.mark.parametrize("step", ["before the offers", "after them"])
def test_a_newcomer_comes_after_every_offer_though_one_has_been_back_in_the_queue(server, step):
    lua = Plain(server.redis)

    def ask(claim, script=NativeStore.ACQUIRE, *more):
        words = ("s 1 2 1 host owner", 30 * SECOND, 1, lua.tickets.get(claim, 0), "-", "pnnobody")
        tag, number, *_ = lua.run(script, claim, *words, *more)
        (lua.tokens if tag == b"granted" else lua.tickets)[claim] = number

    for claim in ("a:1", "a:2", "b:1", "c:1"):
        ask(claim)
    lua.now -= SECOND * (step == "before the offers")
    lua.release("a:1")
    lua.release("a:2")
    lua.now -= SECOND * (step == "after them")
    ask("b:1", NativeStore.REJOIN, 0, SECOND)
    ask("d:1")
    assert lua.tickets["d:1"] > lua.tickets["c:1"]
