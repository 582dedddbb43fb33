"""A server that goes back in time: restarted from a snapshot, or replaced by a lagging replica."""

import pytest

from redlock_py import LockLost
from tests.support import eventually
from tests.support.proxy import Proxy
from tests.support.stage import (
    FOREIGN,
    MUTEXES,
    ONE_SERVER,
    await_listening,
    await_queue,
    await_waiters,
    marker,
    stored_claims,
)

kinds = pytest.mark.parametrize("kind", ONE_SERVER)


@pytest.fixture
def own(start_server):
    return start_server()


@kinds
def test_a_release_after_a_restart_from_a_snapshot_reports_the_loss(real, own, kind):
    lock, rival = (MUTEXES[kind](real.client(own.url), "x") for _ in range(2))
    with lock:
        pass
    snapshot = own.snapshot()
    with pytest.raises(LockLost), lock:
        own.restart_from(snapshot)
        with rival:
            pass


@kinds
@pytest.mark.parametrize("has_the_grant", [True, False])
def test_a_resent_release_tells_its_first_copy_from_a_loss(
    real, own, start_server, cleanup, kind, has_the_grant
):
    """The first copy runs, and its reply is lost as the address moves to a replica."""
    replica, endpoint = start_server(), cleanup.enter_context(Proxy(own.port))
    replica.follow(own)
    lock = MUTEXES[kind](real.client(endpoint.url, replicas=0), "x")
    with lock:
        pass
    own.await_replicas(1)
    if not has_the_grant:
        replica.redis.execute_command("REPLICAOF", "NO", "ONE")
    lock.acquire()

    trap = endpoint.trap("hold_reply", marker("RELEASE", kind))
    endpoint.target = replica.port
    releasing = lock.soon.release()
    trap.wait()
    if has_the_grant:
        own.redis.execute_command("WAIT", 1, 500)
        eventually(lambda: not stored_claims(replica.redis))
        replica.redis.execute_command("REPLICAOF", "NO", "ONE")
    with MUTEXES[kind](real.other(real.client(replica.url)), "x"):
        pass
    endpoint.cut()
    assert isinstance(releasing.exception(15), type(None) if has_the_grant else LockLost)


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_deleted_foreign_key_is_a_loss_though_the_release_reconnects(real, proxy, kind):
    with pytest.raises(LockLost), MUTEXES[kind](real.client(proxy.url), "x"):
        real.redis.delete("x")
        proxy.cut()


def test_a_receipt_outlasts_the_same_clients_next_release(real, proxy):
    client = real.client(proxy.url)
    first, second = real.other(client.lock("x")), client.lock("x")
    first.acquire()
    trap = proxy.trap("hold_reply", marker("RELEASE"))
    releasing = first.soon.release()
    trap.wait()
    with second:
        pass
    proxy.cut()
    releasing.result(15)


def snapshot_with_waiters(real, server, client, handle):
    """A snapshot in which the name is free, and 20 waiters of a living client are queued."""
    with client.lock("x"):
        waiters = [real.other(handle) for _ in range(20)]
        steps = [step for each in waiters for step in (each.soon.acquire(), each.soon.release())]
        await_queue(client, "x", 20)
        await_listening(server.redis, "x")
        fields = server.redis.hgetall("redlock:{x}")
    for step in steps:
        step.result(30)
    # Their client's heartbeat is made to last, so that no stray goes away by itself.
    for field, value in fields.items():
        if field.startswith(b"@"):
            fields[field] = b"c 9%b %b" % (
                value.split()[1][1:],
                value.split()[2].replace(b"py", b"pn"),
            )
        elif value.startswith(b"h "):
            fields[field] = b"h 1 " + value.split(b" ", 2)[2]
    fields[b"tidy"] = b"1"
    server.redis.delete("redlock:{x}")
    server.redis.hset("redlock:{x}", mapping=fields)
    return server.snapshot()


@pytest.mark.parametrize("kind", ["lock", "fair_lock", "semaphore"])
@pytest.mark.parametrize("asker", ["their client", "another client"])
def test_waiters_that_come_back_with_a_snapshot_are_dropped(real, own, kind, asker):
    client = real.client(own.url)
    own.restart_from(snapshot_with_waiters(real, own, client, MUTEXES[kind](client, "x")))
    asking = client if asker == "their client" else real.client(own.url)
    assert asking.lock("x").acquire(timeout=15)
    assert len(stored_claims(own.redis)) == 1


def test_a_waiter_finds_the_strays_ahead_of_it_without_any_message(real, own):
    client = real.client(own.url)
    snapshot_with_waiters(real, own, client, client.lock("x"))  # They are back, with no restart.
    assert client.lock("x").acquire(timeout=15)


def test_a_waiter_that_the_snapshot_lacks_rejoins_behind_one_that_it_has(real, own):
    client = real.client(own.url)
    with real.client(own.url).fair_lock("x"):
        real.other(client.fair_lock("x")).soon.acquire()
        await_listening(own.redis, "x")
        snapshot = own.snapshot()
        real.other(client.fair_lock("x")).soon.acquire()
        await_waiters(client, 2)
        own.restart_from(snapshot)
        await_queue(client, "x", 2)
