"""What is particular to `Redlock`. The contract suite covers the rest."""

import asyncio
import time

import pytest

import redlock_py.asyncio
from redlock_py import ClientClosed, LockLost, Unavailable, UnsafeServer
from redlock_py.stores.quorum import member
from redlock_py.stores.quorum.votes import COMMIT
from tests.support import eventually
from tests.support.proxy import Proxy
from tests.support.stage import await_waiters, marker, session_of, stored_claims

MAX_TTL = 1.5


def mature(servers):
    eventually(lambda: all(s.redis.info()["uptime_in_seconds"] >= MAX_TTL + 1 for s in servers))


@pytest.fixture
def proxies(nodes, cleanup):
    mature(nodes)
    return [cleanup.enter_context(Proxy(node.port)) for node in nodes]


@pytest.fixture
def connect(real, proxies):
    return lambda: real.client([each.url for each in proxies], max_ttl=MAX_TTL)


def holds(node):
    return any(each.startswith(b"h ") for each in stored_claims(node.redis))


@pytest.mark.slow
def test_a_silent_node_is_not_waited_for(real, proxies, connect, monkeypatch):
    client, rival = connect(), real.other(connect())
    client.start(), rival.start()
    monkeypatch.setattr(member, "NODE_TIME", 1000)
    proxies[0].silent = True
    with client.lock("x") as hold:
        hold.extend()
        assert not rival.lock("x").acquire(blocking=False)
        waiting = rival.lock("x").soon.acquire()
        time.sleep(MAX_TTL)
    assert waiting.result(15)
    proxies[0].heal()


def test_a_minority_may_be_down_from_the_start(proxies, connect):
    proxies[2].go_down()
    lock = connect().lock("x")
    with lock:
        assert lock.locked()
    assert not lock.locked()


@pytest.mark.slow
def test_without_a_majority_each_nodes_cause_is_given(nodes, proxies, connect):
    client = connect()
    client.start()
    proxies[0].go_down()
    proxies[1].silent = True
    with pytest.raises(Unavailable) as caught:
        client.lock("x").acquire(blocking=False)
    assert f"cannot reach 127.0.0.1:{proxies[0].port}" in str(caught.value)
    assert f"127.0.0.1:{proxies[1].port} did not answer" in str(caught.value)
    eventually(lambda: not stored_claims(nodes[2].redis))


def test_a_hold_that_cannot_reach_a_majority_is_lost(proxies, connect):
    with pytest.raises(LockLost, match="no majority"), connect().lock("x") as hold:
        proxies[0].go_down(), proxies[1].go_down()
        eventually(lambda: hold.lost)


@pytest.mark.parametrize("fault", ["hold_reply", "stall"])
def test_a_failed_try_is_undone_on_a_node_that_answers_late(real, nodes, proxies, fault):
    client = real.client([each.url for each in proxies])  # With leases that outlast the test.
    client.start()
    for node in nodes[:2]:
        real.client(node.url).lock("x").acquire()
    trap = proxies[2].trap(fault, marker("ACQUIRE"))
    assert not client.lock("x").acquire(blocking=False)
    trap.deliver()
    eventually(lambda: not stored_claims(nodes[2].redis))


def test_contenders_that_split_the_vote_all_get_their_turn(real, proxies, connect):
    locks = [real.other(connect().lock("x")) for _ in range(5)]
    for index, proxy in enumerate(proxies):
        proxy.delay = 0.001 * index
    steps = [
        s for _ in range(10) for lock in locks for s in (lock.soon.acquire(), lock.soon.release())
    ]
    assert [step.result(60) for step in steps] == [True, None] * 50


def test_of_tries_that_split_the_vote_exactly_one_wins(real, proxies, connect):
    proxies[0].go_down()
    clients = [real.other(connect()) for _ in range(3)]
    for name in map(str, range(15)):
        locks = [client.lock(name) for client in clients]
        assert sum(each.result(30) for each in [lock.soon.acquire(False) for lock in locks]) == 1


def test_a_slow_node_keeps_no_vote_of_a_finished_hold(real, nodes, proxies, connect):
    client = connect()
    client.start()
    proxies[0].delay = 0.02
    for name in map(str, range(8)):
        with client.lock(name):
            pass
    client.close()
    time.sleep(0.1)
    assert not stored_claims(nodes[0].redis)


@pytest.mark.slow
def test_a_bare_majority_survives_the_restart_of_one_of_its_nodes(real, start_server, cleanup):
    servers = [start_server() for _ in range(3)]
    eventually(lambda: all(s.redis.info()["uptime_in_seconds"] >= 4 for s in servers))
    absent = cleanup.enter_context(Proxy(servers[2].port))
    absent.go_down()
    with real.client([servers[0].url, servers[1].url, absent.url], max_ttl=3).lock("x") as hold:
        absent.heal()
        servers[1].restart()
        eventually(lambda: all(map(holds, servers)))
        hold.extend()


def test_close_takes_back_the_votes_of_an_acquire_in_flight(real, nodes, proxies):
    client = real.client([each.url for each in proxies])
    client.start()
    traps = [proxy.trap("hold_reply", marker("ACQUIRE")) for proxy in proxies]
    waiting = real.other(client.lock("x")).soon.acquire()
    for trap in traps:
        trap.wait()
    closing = client.soon.close()
    eventually(lambda: session_of(client).closed)
    for trap in traps:
        trap.go.set()
    closing.result(15)
    assert isinstance(waiting.exception(15), ClientClosed)
    eventually(lambda: not any(stored_claims(node.redis) for node in nodes))


def test_a_late_commit_leaves_the_hold_of_a_later_attempt_alone(proxies, connect):
    client = connect()
    client.start()
    traps = [proxy.trap("stall", COMMIT.sha) for proxy in proxies]
    for proxy in proxies:
        proxy.refusing = True
    lock = client.lock("x")
    waiting = lock.soon.acquire(timeout=30)
    time.sleep(MAX_TTL + 0.1)  # The first votes run out.
    for proxy in proxies:
        proxy.heal()
    assert waiting.result(30)
    for trap in traps:
        trap.deliver()
    lock.hold.extend()


def test_waiters_are_woken_not_polling(real, proxies, connect, monkeypatch):
    monkeypatch.setattr("redlock_py.stores.quorum.store.QuorumStore.heartbeat", 1000)
    urls = [each.url for each in proxies]
    rival = real.client(urls)
    with real.client(urls).lock("x"):
        waiting = real.other(rival.lock("x")).soon.acquire()
        await_waiters(rival, 1)
        time.sleep(1)
        assert proxies[0].count(marker("ACQUIRE")) < 10
    assert waiting.result(15)


def test_tokens_grow_though_the_node_with_the_fastest_clock_is_gone(nodes, proxies, connect):
    future = int((time.time() + 3600) * 1e6)
    nodes[0].redis.hset("redlock:{x}", "state", f"1 0 {future} 0")
    proxies[1].go_down()
    with connect().lock("x") as first:
        assert first.token > future
    proxies[1].heal()
    proxies[0].go_down()
    with connect().lock("x") as second:
        assert second.token > first.token
    assert nodes[2].redis.ttl("redlock:{x}") > 3500  # It is kept until that clock has passed it.


def test_a_hold_gathers_the_votes_it_lacks(nodes, proxies, connect):
    proxies[0].go_down()
    with connect().lock("x") as hold:
        proxies[0].heal()
        proxies[1].go_down()
        time.sleep(MAX_TTL + 0.3)
        assert holds(nodes[0]) and not hold.lost


@pytest.mark.slow
def test_a_node_that_restarted_empty_lets_no_second_holder_in(real, start_server, cleanup):
    servers = [start_server() for _ in range(3)]
    urls = [server.url for server in servers]
    assert real.client(urls).lock("fresh").acquire(blocking=False)
    eventually(lambda: all(s.redis.info()["uptime_in_seconds"] >= 5 for s in servers))

    cut_off = cleanup.enter_context(Proxy(servers[2].port))
    cut_off.go_down()
    first = real.client([*urls[:2], cut_off.url], max_ttl=4).lock("x", renew=False)
    first.acquire()
    servers[1].restart()
    second = real.other(real.client(urls, max_ttl=4).lock("x"))
    assert not second.acquire(blocking=False)  # Though two of the three nodes would let it.
    assert second.acquire(timeout=15) and first.hold.lost


@pytest.mark.slow
def test_a_client_that_saw_a_majority_restart_distrusts_them_though_all_agree(real, start_server):
    servers = [start_server() for _ in range(3)]
    holder, rival = (real.client([each.url for each in servers], max_ttl=5) for _ in range(2))
    holder.lock("x").acquire()
    assert not rival.lock("x").acquire(blocking=False)
    for server in servers:
        server.restart()
    with pytest.raises(Unavailable, match="only once that has passed"):
        rival.lock("x").acquire(timeout=1)
    assert rival.lock("x").acquire(timeout=20) and holder.lock("x").hold.lost


def test_a_restart_between_two_event_loops_is_seen(start_server):
    servers = [start_server() for _ in range(3)]
    client = redlock_py.asyncio.Redlock([each.url for each in servers])
    asyncio.run(client.start())
    for server in servers:
        server.restart()
    with pytest.raises(Unavailable, match="only once that has passed"):
        asyncio.run(client.lock("x").acquire(blocking=False))


def test_young_nodes_need_every_vote_and_say_so(real, start_server):
    servers = [start_server() for _ in range(3)]
    servers[0].kill()
    lock = real.client([server.url for server in servers]).lock("x")
    real.other(lock).soon.acquire(timeout=60)  # Its votes must not make the lock look busy.
    for timeout in (0, 0.2):
        with pytest.raises(Unavailable, match="started within max_ttl"):
            lock.acquire(timeout=timeout)


def test_one_server_under_two_addresses_is_refused(real, nodes, proxies):
    with pytest.raises(UnsafeServer, match="same server"):
        real.client([nodes[0].url, nodes[1].url, proxies[0].url + "/1"]).lock("x").acquire()


def test_no_lease_may_exceed_max_ttl(connect):
    with connect().lock("x") as hold, pytest.raises(ValueError, match="max_ttl"):
        hold.extend(MAX_TTL + 1)


def test_a_bare_majority_takes_its_missing_vote_in_the_renewal_that_meets_a_hung_node(
    nodes, proxies, connect
):
    proxies[0].go_down()
    with connect().lock("x", renew=False) as hold:
        proxies[0].heal()
        proxies[1].silent = True
        hold.extend()
        assert holds(nodes[0])
        proxies[1].heal()
