"""A holder hears of a loss long before its next renewal, which is minutes away in these tests."""

import logging
import threading
import time

import pytest

from redlock_py import Client, LockLost
from tests.support import eventually
from tests.support.actors import bare
from tests.support.stage import MUTEXES, ONE_SERVER, marker


def held(lock):
    lock.acquire()
    return lock.hold


def settled(hold):
    """Once it listens, and has checked for what happened before it did."""
    claims, session = bare(hold)._claims, bare(hold)._session
    store = session.store
    keys = [store.key(claim.target.encoded) for claim in claims]
    eventually(lambda: all(c.lease.alerted for c in claims) and all(map(store.is_subscribed, keys)))
    time.sleep(0.1)
    return hold


@pytest.mark.parametrize("renew", [True, False])
def test_a_forced_release_is_heard_and_spares_other_holds(stage, renew):
    client = stage.client()
    hold, other = (held(client.lock(name, ttl=600, renew=renew)) for name in ("x", "y"))
    settled(hold)
    stage.client().force_release("x")
    assert hold.wait_lost(15) and not other.lost


def test_so_is_one_from_before_the_holder_listened(stage):
    hold = held(stage.client().lock("x", ttl=600))
    stage.client().force_release("x")
    assert hold.wait_lost(15)


@pytest.mark.slow
def test_a_holder_goes_on_listening(real, monkeypatch):
    monkeypatch.setattr("redlock_py.transport.subscriber.LINGER", 0.3)
    monkeypatch.setattr("redlock_py.transport.subscriber.PING_EVERY", 0.5)
    monkeypatch.setattr("redlock_py.core.alerts.KEEP_EVERY", 0.05)
    hold = settled(held(real.client().lock("x", ttl=600)))
    time.sleep(1.2)
    assert real.redis.pubsub_channels("redlock:inbox:*")
    hold.release()
    eventually(lambda: not real.redis.pubsub_channels("redlock:inbox:*"))


def test_a_restart_is_heard_in_every_format(real, start_server):
    server = start_server()
    client = real.client(server.url)
    holds = [held(MUTEXES[kind](client, kind, ttl=600)) for kind in ONE_SERVER]
    settled(holds[-1])
    server.kill()
    server.start()
    assert all(hold.wait_lost(15) for hold in holds)


def test_a_cut_connection_is_no_loss(real, proxy):
    hold = settled(held(real.client(proxy.url).lock("x", ttl=600)))
    renewals = proxy.count(marker("RENEW"))
    proxy.cut()
    eventually(lambda: proxy.count(marker("RENEW")) > renewals)
    assert not hold.wait_lost(0.2)


def test_a_short_hold_subscribes_to_nothing(real, proxy, monkeypatch):
    monkeypatch.setattr("redlock_py.core.renewer.LONG_HOLD", 60)  # However slow the machine is.
    with real.client(proxy.url).lock("x", ttl=600):
        time.sleep(0.1)
    assert proxy.count(b"\r\nSUBSCRIBE\r\n") == 0 and proxy.count(marker("RENEW")) == 0


def test_remaining_counts_down_and_ends_with_the_hold(stage):
    client = stage.client()
    with client.lock("x", ttl=100, renew=False) as hold:
        assert 99 >= (first := hold.remaining) > hold.remaining > 80
        hold.extend(200)
        assert 198 >= hold.remaining > first
    assert hold.remaining == 0
    short = held(client.lock("x", ttl=0.2, renew=False))
    assert short.wait_lost() and short.remaining == 0


@pytest.mark.parametrize("kind", ["lock", "multi_lock"])
def test_wait_lost_is_false_when_the_time_is_up_or_the_hold_is_released(stage, kind):
    client = stage.client()
    with client.lock("x+", ttl=600), MUTEXES[kind](client, "x", ttl=600) as hold:
        assert not hold.wait_lost(0) and not hold.wait_lost(0.02)
        waits = [stage.other(hold).soon.wait_lost() for _ in range(2)]
        eventually(lambda: len(bare(hold)._claims[0].sleepers) == 2)
    assert [each.result(15) for each in waits] == [False, False] and not hold.wait_lost()


def test_blocked_callbacks_hold_up_no_other_loss_and_no_log_line(server, caplog):
    go, told = threading.Event(), []
    with Client(server.url) as client:
        for n in range(40):
            hold = held(client.lock(f"x{n}", ttl=600))
            hold.on_lost(lambda hold: (told.append(hold.name), go.wait(60)))
        for n in range(40):
            client.force_release(f"x{n}")
        try:
            eventually(lambda: len(told) == 40 and caplog.text.count("was lost") == 40)
        finally:
            go.set()
    with pytest.raises(LockLost):
        hold.check()


@pytest.mark.slow
def test_a_blocked_log_handler_holds_up_no_renewal_and_no_waiter(real, cleanup):
    go, handler, logger = threading.Event(), logging.Handler(), logging.getLogger("redlock_py")
    handler.emit = lambda record: go.wait(20)
    logger.addHandler(handler)
    cleanup.callback(logger.removeHandler, handler)
    client, spectator = real.client(), Client(real.server.url)
    try:
        with client.lock("kept", ttl=0.9):
            # After its ttl it warns that it may be stuck.
            waiting = real.other(client.lock("kept", ttl=0.5)).soon.acquire()
            held(client.lock("forced"))
            spectator.force_release("forced")
            time.sleep(2)
        assert waiting.result(10)
    finally:
        go.set()
        spectator.close()
