"""Lost, late and doubled requests, and servers that go away."""

import contextlib
import itertools
import queue
import threading
import time

import pytest

from redlock_py import LockLost, Unavailable
from redlock_py.stores.results import Renewal
from tests.support import eventually
from tests.support.proxy import Proxy
from tests.support.stage import (
    MUTEXES,
    await_listening,
    await_queue,
    await_waiters,
    marker,
    session_of,
    stored_claims,
)

formats = pytest.mark.parametrize("kind", ["lock", "simple_lock", "redisson_lock"])
losses = pytest.mark.parametrize("fault", ["lose_request", "lose_reply"])


@pytest.fixture
def client(real, proxy):
    client = real.client(proxy.url)
    client.start()
    return client


@formats
@losses
@pytest.mark.parametrize("script", ["ACQUIRE", "RENEW", "RELEASE"])
def test_a_resent_request_counts_once(real, proxy, client, kind, script, fault):
    trap = proxy.trap(fault, marker(script, kind))
    with MUTEXES[kind](client, "x") as hold:
        hold.extend(40)
        assert not MUTEXES[kind](real.client(), "x").acquire(blocking=False)
        assert real.redis.pttl(real.redis.keys()[0]) < 62_000  # Two extends did not add up.
    assert trap.sprung.is_set() and not hold.lost
    assert not stored_claims(real.redis)


@losses
@pytest.mark.parametrize("script", ["LOCKED", "INSPECT"])
def test_a_question_whose_answer_is_lost_is_asked_again(proxy, client, script, fault):
    trap = proxy.trap(fault, marker(script))
    with client.lock("x"):
        assert client.lock("x").locked() and client.inspect("x").holders
    assert trap.sprung.is_set()


def test_a_forced_release_is_never_resent_at_the_next_holder(real, proxy, client):
    direct = real.client()
    direct.lock("x").acquire()
    proxy.trap("lose_reply", marker("FORCE"))
    with pytest.raises(Unavailable):
        client.force_release("x")
    assert proxy.count(marker("FORCE")) == 1


def test_resent_reentry_and_partial_release_leave_the_right_depth(proxy, client):
    with client.lock("x"):
        proxy.trap("lose_reply", marker("RENEW"))
        with client.lock("x"):
            assert client.inspect("x").holders[0].depth == 2
            proxy.trap("lose_reply", marker("RENEW"))
        assert client.inspect("x").holders[0].depth == 1


def test_a_late_depth_does_not_overwrite_a_newer_one(proxy, client):
    with client.lock("x"):
        trap = proxy.trap("stall", marker("RENEW"))
        with client.lock("x"):
            pass
        trap.deliver()
        assert client.inspect("x").holders[0].depth == 1


@formats
def test_a_stalled_acquire_that_arrives_after_the_release_takes_nothing(real, proxy, client, kind):
    trap = proxy.trap("stall", marker("ACQUIRE", kind))
    with MUTEXES[kind](client, "x"):
        pass
    trap.deliver()
    assert not stored_claims(real.redis)


@formats
def test_a_stalled_release_leaves_the_next_holder_alone(real, proxy, client, kind):
    trap = proxy.trap("stall", marker("RELEASE", kind))
    with MUTEXES[kind](client, "x"):
        pass
    with MUTEXES[kind](client, "x") as hold:
        trap.deliver()
        hold.extend()


@losses
@pytest.mark.parametrize("step", range(3))
def test_a_waiter_is_served_whichever_of_its_requests_is_lost(real, proxy, client, fault, step):
    holder = real.other(real.client().lock("x"))
    holder.acquire()
    trap = proxy.trap(fault, marker("ACQUIRE"), skip=step)
    lock = client.lock("x", renew=False)  # So it gets an offer, which takes a third request.
    waiting = lock.soon.acquire()
    eventually(lambda: proxy.count(marker("ACQUIRE")) >= 2)
    holder.release()
    assert waiting.result(15) and trap.sprung.is_set()
    lock.release()
    assert not stored_claims(real.redis)


@formats
@pytest.mark.parametrize("how", ["refuses", "hangs"])
def test_the_holder_is_told_when_the_server_goes_away(real, proxy, client, kind, how):
    lock, told = MUTEXES[kind](client, "x", ttl=0.6), queue.SimpleQueue()
    with pytest.raises(LockLost, match="ran out"), lock as hold:
        hold.on_lost(told.put)
        if how == "hangs":
            proxy.silent = True
        else:
            proxy.go_down()
        assert real.other(MUTEXES[kind](real.client(), "x")).acquire(timeout=15)
        assert hold.lost
        assert hold == told.get(timeout=15)


def test_loss_is_signalled_while_the_watchdog_is_stuck(real, proxy, client, monkeypatch):
    stuck = threading.Event()
    store = session_of(client).store

    async def hang(*args):
        stuck.set()
        await session_of(client).runtime.signal().wait(3)
        stuck.clear()
        return [Renewal.RENEWED]

    monkeypatch.setattr(store, "renew", hang)
    lock, told = client.lock("x", ttl=0.6), queue.SimpleQueue()
    lock.acquire()
    lock.hold.on_lost(lambda _: told.put(stuck.is_set()))
    assert told.get(timeout=15) is True
    eventually(lambda: not stuck.is_set())
    assert lock.hold.lost  # The late success does not bring it back.


@pytest.mark.slow
def test_a_renewal_that_gets_no_answer_is_retried_within_the_lease(proxy, client):
    with client.lock("x", ttl=1.5) as hold:
        trap = proxy.trap("swallow", marker("RENEW"))
        time.sleep(2)
        assert trap.sprung.is_set() and not hold.lost


@pytest.mark.slow
def test_a_waiter_that_gave_up_is_withdrawn_while_another_keeps_its_place_alive(real, proxy):
    """They share one heartbeat, so its place does not lapse after its `ttl`."""
    observer, client = real.client(), real.client(proxy.url)
    observer.fair_lock("x").acquire()
    real.other(client.fair_lock("x")).soon.acquire()
    await_listening(real.redis, "x")
    time.sleep(0.1)  # For the reply to that request.
    traps = [proxy.trap("lose_request", marker("RELEASE")) for _ in range(8)]
    with pytest.raises(Unavailable):
        client.fair_lock("x", ttl=0.1).acquire(timeout=0.05)
    eventually(lambda: len(observer.inspect("x").waiters) == 1)
    assert traps[-1].sprung.is_set()


def test_short_fixed_leases_do_not_hurry_the_renewal_of_a_long_one(proxy, client):
    """A renewal that was given a quarter of the short ttl would time out, and be sent again."""
    with client.lock("long", ttl=3) as hold:
        proxy.delay = 0.07
        names, until = itertools.count(), time.monotonic() + 3.2
        while time.monotonic() < until:
            with contextlib.suppress(Unavailable):  # On a busy machine, a grant may come too late.
                client.lock(str(next(names)), ttl=0.25, renew=False).acquire()
        assert not hold.lost and 1 <= proxy.count(marker("RENEW")) <= 5


def test_a_renewal_that_raises_costs_no_lock(client, monkeypatch):
    store = session_of(client).store
    renew, faults = store.renew, [RuntimeError("boom")]

    def faulty(*args):
        if faults:
            raise faults.pop()
        return renew(*args)

    monkeypatch.setattr(store, "renew", faulty)
    with client.lock("x", ttl=0.9), client.lock("y", ttl=0.9):
        time.sleep(1.2)
    assert not faults


def test_an_overwritten_key_costs_no_other_lock_its_renewal(real, client):
    spoiled = client.lock("x", ttl=0.6)
    spoiled.acquire()
    with client.lock("y", ttl=0.6):
        real.redis.set("redlock:{x}", "someone's string")
        time.sleep(0.9)
    assert spoiled.hold.lost and real.redis.get("redlock:{x}") == b"someone's string"


def test_a_release_that_overtakes_a_renewal_is_no_loss(proxy, client):
    told = []
    with client.lock("y", ttl=1.5):
        with client.lock("x", ttl=1.5) as hold:
            hold.on_lost(told.append)
            trap = proxy.trap("stall", b"redlock:{x}")
            trap.wait()
        trap.deliver()
        time.sleep(0.3)
    assert not hold.lost and not told


@formats
def test_a_release_that_cannot_get_through_returns_and_is_retried(real, proxy, client, kind):
    with MUTEXES[kind](client, "x") as hold:
        proxy.go_down()
    assert not hold.lost and stored_claims(real.redis)
    proxy.heal()
    eventually(lambda: not stored_claims(real.redis))
    eventually(lambda: not session_of(client).releases.pending)


def test_a_release_is_retried_only_until_the_lease_ends(proxy, client):
    with client.lock("x", ttl=0.6):
        proxy.go_down()
    eventually(lambda: not session_of(client).releases.pending)


def test_reentry_needs_only_the_lease(proxy, client):
    with client.lock("x") as hold:
        proxy.go_down()
        with client.lock("x"), pytest.raises(Unavailable):
            hold.extend()
        proxy.heal()


@formats
@pytest.mark.parametrize("timeout", [0, 0.2, None])
def test_an_outage_is_never_reported_as_busy(proxy, client, kind, timeout):
    proxy.go_down()
    with pytest.raises(Unavailable, match=r"'x'.*127\.0\.0\.1"):
        MUTEXES[kind](client, "x", ttl=0.3).acquire(timeout=timeout)


def test_a_wait_that_ends_in_an_outage_is_not_a_timeout(real, proxy, client):
    with real.client().lock("x"):
        waiting = real.other(client.lock("x")).soon.acquire(timeout=0.7)
        await_waiters(client, 1)
        proxy.go_down()
        with pytest.raises(Unavailable):
            waiting.result(15)


def test_all_sleepers_give_up_together_when_an_outage_outlasts_the_ttl(real, proxy, client):
    with real.client().lock("x"):
        waits = [real.other(client.lock("x", ttl=1)).soon.acquire() for _ in range(30)]
        await_waiters(client, 30)
        proxy.go_down()
        for waiting in waits:  # One after another, they would need 30 s.
            assert isinstance(waiting.exception(timeout=15), Unavailable)


def test_a_wait_rides_out_an_outage(proxy, client):
    proxy.go_down()
    waiting = client.lock("x").soon.acquire()
    time.sleep(0.3)
    proxy.heal()
    assert waiting.result(15)


@pytest.mark.parametrize("stale", ["closed", "silent"])
def test_a_single_try_replaces_a_stale_connection(proxy, client, stale):
    if stale == "closed":
        proxy.cut()
    else:
        proxy.trap("swallow", marker("ACQUIRE"))
    assert client.lock("x").acquire(blocking=False)


def test_an_acquire_that_failed_is_undone_when_the_server_is_back(real, proxy, client):
    proxy.refusing = True
    proxy.trap("lose_reply", marker("ACQUIRE"))
    with pytest.raises(Unavailable):
        client.lock("x").acquire(blocking=False)
    assert stored_claims(real.redis)
    proxy.heal()
    eventually(lambda: not stored_claims(real.redis))


def test_a_grant_that_arrives_after_its_lease_is_not_handed_out(proxy, client):
    proxy.delay = 0.1
    with pytest.raises(Unavailable, match="longer to arrive than the ttl"):
        client.lock("x", ttl=0.05).acquire(blocking=False)


@pytest.mark.parametrize("fault", ["message lost", "subscription hangs"])
def test_waiters_that_hear_nothing_are_still_served_in_order(real, proxy, client, fault):
    if fault == "message lost":
        proxy.drop_messages = True
    else:
        proxy.trap("swallow", b"SUBSCRIBE")
    direct = real.client()
    locks = [real.other(each.fair_lock("x")) for each in (client, direct, client)]
    with direct.lock("x"):
        waits = []
        for lock in locks:
            waits.append(lock.soon.acquire())
            await_queue(direct, "x", len(waits))
    for index, lock in enumerate(locks):
        assert waits[index].result(15) and not any(each.done() for each in waits[index + 1 :])
        lock.release()


def test_a_waiter_that_was_taken_for_dead_gets_its_place_back(real, proxy, client):
    direct = real.client()
    first, skipped, skipped_too, second, last = (
        real.other(each.fair_lock("x")) for each in (direct, client, client, direct, direct)
    )
    first.acquire()
    waits = []
    for lock in (skipped, skipped_too, second, last):
        waits.append(lock.soon.acquire())
        await_queue(direct, "x", len(waits))
    eventually(lambda: all(v.split()[2][1:2] == b"y" for v in client_records(real.redis)))
    proxy.go_down()
    await_queue(direct, "x", 2)
    first.release()
    assert waits[2].result(15)
    proxy.heal()
    await_queue(direct, "x", 3)
    for holder, following in ((second, 0), (skipped, 1), (skipped_too, 3)):
        holder.release()
        assert waits[following].result(15)


def client_records(server):
    return [value for field, value in server.hgetall("redlock:{x}").items() if field[:1] == b"@"]


def test_a_waiter_whose_first_reply_is_lost_keeps_the_place_it_took(real, proxy, client):
    direct = real.client()
    with direct.lock("x"):
        proxy.refusing = True
        proxy.trap("lose_reply", marker("ACQUIRE"))
        early = real.other(client.fair_lock("x")).soon.acquire()
        await_queue(direct, "x", 1)
        late = real.other(direct.fair_lock("x")).soon.acquire()
        await_queue(direct, "x", 2)
    proxy.heal()
    assert early.result(15) and not late.done()


def test_a_cut_subscriber_reconnects(real, proxy, client):
    with real.client().lock("x"):
        waiting = real.other(client.lock("x")).soon.acquire()
        eventually(lambda: proxy.count(b"SUBSCRIBE") == 1)
        proxy.cut(subscribers_only=True)
        eventually(lambda: proxy.count(b"SUBSCRIBE") == 2)
    assert waiting.result(15)


def test_scripts_reload_unseen_after_a_flush(real, client):
    with client.lock("x", ttl=0.6) as hold:
        for step in (hold.extend, client.lock("y").acquire, lambda: time.sleep(0.7), client.list):
            real.redis.script_flush()
            step()
        real.redis.script_flush()
    assert not client.lock("x").locked()


@formats
def test_a_restart_is_reported_as_a_loss_and_tokens_still_grow(real, start_server, kind):
    server = start_server()
    lock = MUTEXES[kind](real.client(server.url), "x")
    with pytest.raises(LockLost), lock as before:
        server.restart()
    with lock as after:
        assert before.token is None or after.token > before.token


def test_a_forced_release_is_a_loss_even_if_the_release_is_resent(real, proxy, client):
    with pytest.raises(LockLost), client.lock("x"):
        real.client().force_release("x")
        proxy.trap("lose_reply", marker("RELEASE"))


@pytest.mark.parametrize("call", ["extend", "write", "release"])
def test_a_stalled_acquire_does_not_revive_a_hold_that_was_forced(real, proxy, client, call):
    trap = proxy.trap("stall", marker("ACQUIRE"))
    (lock := client.lock("x")).acquire()
    real.client().force_release("x")
    trap.deliver()
    with pytest.raises(LockLost):
        lock.hold.pipeline().incr("n").execute() if call == "write" else getattr(lock.hold, call)()


def test_a_server_that_accepts_and_never_answers_is_unavailable(real, server):
    with Proxy(server.port) as proxy:
        proxy.silent = True
        with pytest.raises(Unavailable, match="did not answer"):
            real.client(proxy.url, ttl=2).lock("x").acquire()
