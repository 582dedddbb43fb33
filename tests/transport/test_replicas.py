"""A grant or renewal counts only once the replicas have it, or their grace is over."""

import asyncio
import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from redlock_py import LockLost, Unavailable, UnsafeServer
from redlock_py.transport.topology import Standalone
from tests.simulation import World
from tests.support import eventually
from tests.support.proxy import Proxy
from tests.support.stage import MUTEXES, stored_claims
from tests.support.workout import workout


class Pair:
    def __init__(self, primary, replica, link):
        self.primary, self.replica, self.link, self.url = primary, replica, link, primary.url

    def connect(self):
        self.replica.follow(self.primary, self.link.port)
        return self


@pytest.fixture
def apart(start_server, cleanup):
    primary = start_server()
    return Pair(primary, start_server(), cleanup.enter_context(Proxy(primary.port)))


@pytest.fixture
def pair(apart):
    return apart.connect()


@pytest.fixture(params=[None, 1], ids=["default", "replicas=1"])
def unconfirmed(request, real, pair, cleanup):
    """A client of a primary whose replica is silent, and which nobody can confirm."""
    pair.endpoint = cleanup.enter_context(Proxy(pair.primary.port))
    client = real.client(pair.endpoint.url, replicas=request.param)
    client.lock("held").acquire()
    pair.link.silent = pair.endpoint.refusing = True
    return client


def test_a_grant_is_on_the_replica_when_acquire_returns(real, pair):
    client = real.client(pair.url)
    workout(real, client)
    pair.link.delay = 0.02
    for name in map(str, range(5)):
        client.lock(name).acquire()
        assert pair.replica.redis.exists(f"redlock:{{{name}}}")


def test_a_grant_is_on_every_replica(real, pair, start_server):
    start_server().follow(pair.primary)
    client = real.client(pair.url)
    pair.link.delay = 0.05
    with client.lock("x"):
        assert stored_claims(pair.replica.redis)
    assert not stored_claims(pair.replica.redis)


@pytest.mark.parametrize("replicas", [None, 1])
def test_replicas_cost_no_round_trip_of_their_own(real, pair, cleanup, replicas):
    proxy = cleanup.enter_context(Proxy(pair.primary.port))
    client = real.client(proxy.url, replicas=replicas)
    client.start()
    proxy.requests.clear()
    with client.lock("x"):
        pass
    assert [b"WAIT" in each for each in proxy.requests if b"EVALSHA" in each] == [True, True]


@pytest.mark.parametrize("kind", ["lock", "simple_lock"])
def test_a_grant_that_nobody_confirms_is_undone(real, pair, unconfirmed, kind):
    lock = MUTEXES[kind](unconfirmed, "x")
    with pytest.raises(Unavailable, match="replica"):
        lock.acquire(blocking=False)
    eventually(lambda: len(stored_claims(pair.primary.redis)) == 1)
    assert real.client(pair.url, replicas=0).lock("y").acquire(blocking=False)
    pair.link.heal()
    pair.endpoint.heal()  # A replica that reconnects looks like one that came and was promoted.
    assert lock.acquire(timeout=20)


@pytest.mark.parametrize("timeout", [0, 0.1])
def test_someone_elses_unconfirmed_grant_is_not_reported_as_busy(real, pair, unconfirmed, timeout):
    real.client(pair.url, replicas=0).lock("x").acquire()
    with pytest.raises(Unavailable, match="replica"):
        unconfirmed.lock("x").acquire(timeout=timeout)


@pytest.mark.slow
def test_a_resent_grant_is_confirmed_too(real, pair, cleanup):
    proxy = cleanup.enter_context(Proxy(pair.primary.port))
    client = real.client(proxy.url, replicas=1)
    client.start()
    pair.link.silent = True
    proxy.trap("lose_reply")
    with pytest.raises(Unavailable, match="replicas"):
        client.lock("x").acquire(blocking=False)


@pytest.mark.slow
def test_a_renewal_that_no_replica_confirms_does_not_count(real, pair):
    with pytest.raises(LockLost, match="ran out"), real.client(pair.url).lock("x", ttl=1) as hold:
        time.sleep(1.1)
        assert not hold.lost
        pair.link.silent = True
        eventually(lambda: hold.lost)


def test_a_fenced_write_that_nobody_confirms_is_not_reported_as_done(pair, unconfirmed):
    with pytest.raises(Unavailable, match="outcome is unknown"):
        unconfirmed.lock("held").hold.pipeline().incr("n").execute()
    assert pair.primary.redis.get("n") == b"1"


def test_a_release_tells_of_a_loss_though_nobody_confirms_it(pair, unconfirmed):
    pair.primary.redis.delete("redlock:{held}")
    with pytest.raises(LockLost):
        unconfirmed.lock("held").release()


@pytest.mark.slow
def test_a_silent_replica_is_waited_for_once_and_again_when_it_is_back(real, pair):
    client = real.client(pair.url)
    with client.lock("long") as hold:
        pair.replica.pause()
        began = time.monotonic()
        assert client.lock("a").acquire(blocking=False)
        assert time.monotonic() - began > Standalone.grace
        waits = pair.primary.redis.info("commandstats")["cmdstat_wait"]["calls"]
        hold.extend()
        assert hold.pipeline().incr("n").execute() == [1]
        assert pair.primary.redis.info("commandstats")["cmdstat_wait"]["calls"] == waits
        pair.replica.resume()

        def waited_for():
            time.sleep(0.11)
            hold.extend()
            return pair.primary.redis.info("commandstats")["cmdstat_wait"]["calls"] > waits

        eventually(waited_for)


@pytest.mark.slow
def test_a_crowd_of_tries_waits_out_the_grace_together(real, pair):
    client = real.client(pair.url)
    client.start()
    pair.replica.pause()
    tries = [real.other(client.lock(str(n))).soon.acquire(False) for n in range(20)]
    assert [each.result(30) for each in tries] == [True] * 20


@pytest.mark.slow
def test_a_distant_replica_of_a_busy_primary_is_waited_for_even_after_a_hiccup(real, pair, cleanup):
    def keep_writing():
        while not stop.wait(0.005):
            pair.primary.redis.incr("noise")

    def on_replica():
        with client.lock(name := next(names)):
            return pair.replica.redis.exists(f"redlock:{{{name}}}")

    client, names, stop = real.client(pair.url), map(str, itertools.count()), threading.Event()
    client.start()
    pair.link.delay = 0.35
    writing = cleanup.enter_context(ThreadPoolExecutor()).submit(keep_writing)
    cleanup.callback(stop.set)

    def waited_for():
        began = time.monotonic()
        return on_replica() and time.monotonic() - began > 0.35

    assert waited_for() and waited_for()
    pair.replica.pause()
    client.lock("dropped").acquire()
    pair.replica.resume()
    eventually(waited_for)
    assert not writing.done()


@pytest.mark.parametrize("kind", ["lock", "simple_lock"])
def test_every_reply_that_needs_confirming_comes_with_a_write(real, pair, kind):
    """From Redis 7.2, a WAIT after a script that wrote nothing counts even a silent replica."""

    def writes(call):
        before = pair.primary.redis.info("persistence")["rdb_changes_since_last_save"]
        with contextlib.suppress(LockLost):
            call()
        return pair.primary.redis.info("persistence")["rdb_changes_since_last_save"] > before

    client = real.client(pair.url)
    locks = [MUTEXES[kind](client, name) for name in "abc"]
    for lock in locks:
        lock.acquire()
    assert writes(lambda: real.other(locks[0]).acquire(False))
    pair.primary.redis.flushall()
    calls = [locks[0].hold.extend, locks[1].hold.pipeline().execute, locks[2].release]
    assert all(map(writes, [*calls, lambda: client.force_release("d")]))
    assert not pair.primary.redis.keys()


def test_a_replica_that_is_slow_for_a_moment_is_not_left_behind(real, pair):
    client = real.client(pair.url)
    client.start()
    pair.link.delay = 0.7
    client.lock("x").acquire()
    assert stored_claims(pair.replica.redis)


@pytest.mark.slow
def test_a_replica_that_is_shut_down_stops_only_those_who_insist(real, pair):
    lenient, strict = real.client(pair.url), real.client(pair.url, replicas=1)
    with lenient.lock("x") as hold, strict.lock("y"):
        pair.replica.kill()
        hold.extend()
        assert lenient.lock("z").acquire(blocking=False)
        with pytest.raises(Unavailable, match="replicas"):
            strict.lock("w").acquire(blocking=False)


def test_a_replica_added_later_is_waited_for(real, apart):
    lock = real.client(apart.url).lock("x")
    with lock:
        pass
    apart.connect().link.delay = 0.05
    time.sleep(0.1)
    with lock:
        assert stored_claims(apart.replica.redis)


def test_a_server_that_rejects_wait_says_how_to_go_without(real, start_server):
    primary = start_server('rename-command WAIT ""')
    start_server(f"replicaof 127.0.0.1 {primary.port}")
    eventually(lambda: primary.redis.info().get("slave0", {}).get("state") == "online")
    with pytest.raises(UnsafeServer, match="replicas=0"):
        real.client(primary.url).lock("x").acquire()
    assert real.client(primary.url, replicas=0).lock("x").acquire(timeout=5)


def test_a_replica_given_as_the_server_is_named_as_one(real, pair):
    with pytest.raises(UnsafeServer, match="read-only replica"):
        real.client(pair.replica.url).lock("x").acquire()


def test_a_client_follows_its_address_to_a_new_primary(real, pair, cleanup):
    """As with a hosted service's endpoint, where old connections stay with the old primary."""
    endpoint = cleanup.enter_context(Proxy(pair.primary.port))
    with real.client(endpoint.url).lock("x") as hold:
        pair.replica.redis.execute_command("REPLICAOF", "NO", "ONE")
        pair.primary.follow(pair.replica)
        endpoint.target = pair.replica.port
        assert real.client(pair.replica.url).lock("x").locked()
    assert not hold.lost
    eventually(lambda: not stored_claims(pair.replica.redis))


def test_a_pause_of_the_client_does_not_use_up_the_grace():
    with World(replicas=1, version=(7, 0)) as world:  # There WAIT covers all writes so far.
        (feed,) = world.server.feeds
        client = world.client()

        async def scenario():
            await client.lock("first").acquire()
            feed.silence(1)  # It misses the first WAIT, and catches up during the pause.
            world.scheduler.after(1e-6, world.main.pause, 10)
            await client.lock("x").acquire()
            return world.now

        async def promote_near_the_end_of_the_pause():
            await asyncio.sleep(9.9)
            feed.silence(60)
            await world.client(replicas=0).lock("other").acquire()

        world.process("other").create_task(promote_near_the_end_of_the_pause())
        assert world.run(scenario()) > 12


def test_a_release_tells_of_a_loss_though_its_client_is_closed_during_the_grace(monkeypatch):
    monkeypatch.setattr("redlock_py.transport.pool.FOR_CALLERS", 1)
    with World(replicas=1) as world:
        client = world.client()

        async def close_soon():
            await asyncio.sleep(1)
            await client.close()

        async def scenario():
            await (lock := client.lock("x")).acquire()
            world.server.keyspace.data.clear()
            other = asyncio.create_task(client.lock("y").locked())
            await asyncio.sleep(0)  # It has the one connection, so a sender takes the release.
            world.server.feeds[0].silence(60)
            closing = asyncio.create_task(close_soon())
            with pytest.raises(LockLost):
                await lock.release()
            await asyncio.gather(other, closing)

        world.run(scenario())
