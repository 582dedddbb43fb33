"""What a client does to a server that is down, and how soon it knows that the server is back."""

import contextlib
import threading
import time

import pytest

from redlock_py import LockError, Unavailable
from redlock_py.transport import backoff
from redlock_py.transport.settings import Address
from tests.support import eventually
from tests.support.proxy import Proxy
from tests.support.servers import SentinelGroup
from tests.support.stage import await_waiters, session_of

WINDOW = 1.5


@pytest.fixture
def dials(monkeypatch):
    """The port of each connection that is opened, or tried."""
    ports, connection = [], Address.connection

    def counted(address, *arguments):
        ports.append(address.place[1])
        return connection(address, *arguments)

    monkeypatch.setattr(Address, "connection", counted)
    return ports


@pytest.fixture
def long_outages(monkeypatch):
    """The pauses are at their longest almost at once."""
    monkeypatch.setattr(backoff, "SHARE_OF_OUTAGE", 100)


def keep_busy(stage, client, cleanup):
    """Give it a hold and waiters. Returns a function that adds a release and a crowd of tries."""
    done = threading.Event()
    cleanup.callback(done.set)
    client.lock("held").acquire(), client.lock("released").acquire()
    for _ in range(3):
        stage.other(client.lock("held")).soon.acquire()
    await_waiters(client, 3)

    def keep_trying(lock):
        while not done.is_set():
            with contextlib.suppress(Exception):
                lock.acquire(blocking=False)

    def add_the_rest():
        client.lock("released").soon.release()
        for lock in [stage.other(client.lock("held")) for _ in range(4)]:
            threading.Thread(target=keep_trying, args=(lock,), daemon=True).start()

    return add_the_rest


def rate(dials):
    time.sleep(0.5)
    dials.clear()
    time.sleep(WINDOW)
    return len(dials) / WINDOW


@pytest.mark.parametrize("how", ["refuses", "accepts and hangs up"])
def test_a_busy_client_dials_a_few_times_a_second(real, proxy, dials, long_outages, cleanup, how):
    add_the_rest = keep_busy(real, real.client(proxy.url), cleanup)
    proxy.close() if how == "refuses" else proxy.go_down()
    add_the_rest()
    assert 0 < rate(dials) <= 5


@pytest.mark.parametrize("face", ["sync"])
def test_asking_the_sentinels_counts_towards_that(real, dials, long_outages, cleanup):
    group = cleanup.enter_context(SentinelGroup(60_000, 0))
    add_the_rest = keep_busy(real, real.client(group.url), cleanup)
    group.servers[0].kill()
    add_the_rest()
    assert 0 < rate(dials) <= 12


@pytest.mark.parametrize("face", ["asyncio"])
def test_so_do_the_other_nodes_of_a_quorum(real, nodes, dials, long_outages, cleanup):
    proxies = [cleanup.enter_context(Proxy(node.port)) for node in nodes]
    add_the_rest = keep_busy(real, real.client([each.url for each in proxies]), cleanup)
    for proxy in proxies:
        proxy.close()
    add_the_rest()
    assert 0 < rate(dials) <= 8


def test_a_call_never_fails_on_a_refusal_from_before_it_began(real, proxy, long_outages):
    lock = real.client(proxy.url).lock("x")
    proxy.go_down()
    for _ in range(3):
        with pytest.raises(Unavailable, match="cannot reach"):
            lock.acquire(blocking=False)
    proxy.heal()
    assert lock.acquire(blocking=False)


def test_close_does_not_wait_for_the_next_attempt(real, proxy, monkeypatch):
    for name in ("SHORTEST_PAUSE", "PAUSE_PER_DIAL", "LONGEST_PAUSE"):
        monkeypatch.setattr(backoff, name, 1000)
    client = real.client(f"{proxy.url}?socket_timeout=1000")
    client.start()
    proxy.go_down()
    with pytest.raises(Unavailable):
        client.lock("x").locked()
    waiting = real.other(client.lock("x")).soon.locked()
    pool = session_of(client).store.server.topology.node_for(b"")._pool
    eventually(lambda: any(each.backing_off for each in pool.all()))
    client.close()
    assert isinstance(waiting.exception(15), LockError)


def test_a_short_outage_has_short_pauses_so_a_short_lease_gets_its_chances(real, proxy, dials):
    with real.client(proxy.url).lock("x", ttl=3) as hold:
        eventually(lambda: proxy.count(b"SUBSCRIBE"))
        proxy.go_down()
        dials.clear()
        time.sleep(0.6)
        assert len(dials) > 4
        proxy.heal()
        hold.extend()


def test_a_hold_that_had_only_just_begun_hears_of_a_restart(real, start_server, long_outages):
    server = start_server()
    (lock := real.client(server.url).lock("x", ttl=600)).acquire()
    server.kill()
    time.sleep(1)
    server.start()
    assert lock.hold.wait_lost(15)
