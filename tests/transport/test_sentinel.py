import asyncio
import contextlib

import pytest
import redis
import redis.asyncio

from redlock_py import Unavailable
from redlock_py import asyncio as aio
from redlock_py.runtime import system_clock
from redlock_py.transport import replicas
from redlock_py.transport.faults import Deposed
from redlock_py.transport.policies import WRITE
from redlock_py.transport.request import Request, pack
from tests.support import eventually
from tests.support.servers import HOST, SentinelGroup, free_port, ignoring_errors
from tests.support.stage import Stage, await_queue
from tests.support.workout import workout

pytestmark = pytest.mark.xdist_group("sentinel")


@pytest.fixture(scope="module")
def steady(redis_installed):
    with SentinelGroup(down_after_ms=30_000) as group:
        yield group


@pytest.fixture
def both(server, cleanup):
    """A failover takes seconds, so both faces go through the same one."""
    stages = [Stage(face, server) for face in ("sync", "asyncio")]
    return [cleanup.enter_context(contextlib.closing(stage)) for stage in stages]


def test_every_primitive_works_by_url_and_by_master_for(real, steady):
    dead = f"{HOST}:{free_port()},"
    workout(real, real.client(steady.url.replace("//", f"//{dead}") + "/2"))
    sentinel = (redis if real.face == "sync" else redis.asyncio).Sentinel(steady.places)
    workout(real, real.client(sentinel.master_for(steady.SERVICE)))
    with pytest.raises(ValueError, match="master_for"):
        real.client(sentinel.slave_for(steady.SERVICE))
    with pytest.raises(Unavailable, match="does not know that service"):
        real.client(steady.url + "-typo").lock("x").acquire()


@pytest.mark.parametrize("failure", ["kill", "pause"])
def test_holders_keep_their_locks_and_waiters_their_places(cleanup, both, failure):
    group = cleanup.enter_context(SentinelGroup())
    scenes = []
    for stage in both:
        client = stage.client(group.url, ttl=30)
        holder, *waiters = (stage.other(client.fair_lock(stage.face)) for _ in range(3))
        holder.acquire()
        waits = []
        for waiter in waiters:
            waits.append(waiter.soon.acquire())
            await_queue(client, stage.face, len(waits))
        scenes.append((holder, waiters, waits))

    old = group.primary
    getattr(old, failure)()
    failed_at = system_clock()
    eventually(lambda: group.primary is not old, 40)
    for holder, waiters, waits in scenes:
        lease = holder.hold._held.lease  # The watchdog must find the new primary by itself.
        eventually(lambda lease=lease: lease.deadline > failed_at + 29.7, 40)
        token = holder.hold.token
        assert not any(each.done() for each in waits)
        holder.release()
        assert waits[0].result(30) and waiters[0].hold.token > token and not waits[1].done()


def test_a_minority_of_sentinels_cannot_confirm_a_primary_without_replicas(real, start_server):
    primary = start_server()
    sentinel = start_server(f"sentinel monitor locks {HOST} {primary.port} 2", sentinel=True)
    alive, others = f"{HOST}:{sentinel.port}", [f"{HOST}:{free_port()}" for _ in range(2)]
    with pytest.raises(Unavailable, match="too few Sentinels"):
        real.client(f"redis+sentinel://{','.join([alive, *others])}/locks").lock("x").acquire(False)
    assert real.client(f"redis+sentinel://{alive}/locks").lock("y").acquire(False)


@pytest.mark.slow
def test_one_listed_sentinel_is_no_majority_of_three(real, cleanup):
    group = cleanup.enter_context(SentinelGroup(down_after_ms=30_000))
    group.servers[1].kill()
    listed, *others = group.sentinels
    url = f"redis+sentinel://{HOST}:{listed.port}/{group.SERVICE}"
    assert real.client(url).lock("x").acquire(timeout=20)
    for sentinel in others:
        sentinel.kill()
    with pytest.raises(Unavailable, match="1 of the 2 needed"):
        real.client(url).lock("y").acquire(blocking=False)


def test_a_replaced_primary_that_still_takes_writes_grants_nothing(cleanup, both):
    group = cleanup.enter_context(SentinelGroup(down_after_ms=30_000))
    clients = [stage.client(group.url) for stage in both]
    for client in clients:
        with client.lock("warm"):
            pass
    (new,) = set(group.servers) - {group.primary}
    group.sentinels[1].redis.execute_command("SENTINEL", "FAILOVER", group.SERVICE)
    eventually(ignoring_errors(lambda: new.is_primary))
    for index, client in enumerate(clients):
        with client.lock(f"x{index}", timeout=30) as hold:
            assert b"%d" % hold.token in new.redis.hget(f"redlock:{{x{index}}}", "state")


def test_a_primary_that_is_known_to_be_replaced_is_not_believed(start_server, monkeypatch):
    """A request may have been waiting for one of its connections when the news came."""
    monkeypatch.setattr(replicas, "CONFIRMATION_LASTS", 60)
    monkeypatch.setattr(replicas, "REPORT_LASTS", 60)
    old, new = start_server(), start_server()
    sentinel = start_server(f"sentinel monitor locks {HOST} {old.port} 1", sentinel=True)

    async def write_to_the_old_one():
        async with aio.Client(f"redis+sentinel://{HOST}:{sentinel.port}/locks") as client:
            async with client.lock("x"):
                topology = client._session().store.server.topology
            (node,) = topology.primaries()
            sentinel.redis.sentinel_remove("locks")
            sentinel.redis.sentinel_monitor("locks", HOST, new.port, 1)
            await topology.discover()
            return await node.call([Request(b"k", pack(b"SET", b"k", b"v"), WRITE)], 1)

    (reply,) = asyncio.run(write_to_the_old_one())
    assert isinstance(reply, Deposed)
