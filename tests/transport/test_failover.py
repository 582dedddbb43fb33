"""Only the current primary is believed: under Sentinel, on Cluster and behind a moving URL."""

import asyncio
import contextlib
import itertools
import sys
import time

import pytest

from redlock_py import LockLost, Unavailable
from tests.simulation import World
from tests.support import eventually
from tests.support.networked import NetworkedCluster, NetworkedEndpoint, NetworkedSentinels
from tests.support.servers import ignoring_errors
from tests.support.stage import Stage, await_queue, stored_claims

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs all of 127.0.0.0/8")


@pytest.fixture
def both(server, cleanup):
    """A group takes seconds to start, so both faces go through the same one."""
    stages = [Stage(face, server) for face in ("sync", "asyncio")]
    return [cleanup.enter_context(contextlib.closing(stage)) for stage in stages]


@pytest.fixture
def deploy(cleanup, shared_server):
    """Starts a group that fails over only if told to. Gives it, a primary and its two replicas."""

    def deploy(topology):
        if topology == "cluster":
            if shared_server.version < (7,):
                pytest.skip("Cluster is supported from Redis 7.0")
            group = cleanup.enter_context(NetworkedCluster((2, 0, 0), node_timeout_ms=60_000))
            return group, group.servers[0], *group.servers[3:]
        group = NetworkedSentinels(60_000) if topology == "sentinel" else NetworkedEndpoint()
        return cleanup.enter_context(group), *group.servers

    return deploy


def names_on(group, primary):
    names = (f"n{number}" for number in range(1000))
    sharded = isinstance(group, NetworkedCluster)
    return (n for n in names if not sharded or group.owner_of(f"redlock:{{{n}}}") is primary)


def fail_over(group, old):
    """Returns the new primary, as soon as it is one. The old one still takes writes."""
    if isinstance(group, NetworkedEndpoint):
        group.promote(group.servers[1])
    else:
        group.sentinels[0].redis.execute_command("SENTINEL", "FAILOVER", group.SERVICE)
    others = [each for each in group.servers if each is not old]
    return eventually(ignoring_errors(lambda: next((s for s in others if s.is_primary), None)))


@pytest.mark.parametrize("topology", ["sentinel", "url"])
def test_after_a_planned_failover_all_that_is_confirmed_is_on_the_new_primary(
    deploy, both, topology
):
    group, old, *_ = deploy(topology)
    url = group.client_host().url

    def scene(stage, name):  # Each call is the first that its client makes after the failover.
        lock = stage.client(url).lock(f"{name}:{stage.face}")
        lock.acquire()
        return lock

    scenes = [{name: scene(stage, name) for name in ("new", "write", "end")} for stage in both]
    started = [stage.client(url) for stage in both]
    for client, locks in zip(started, scenes, strict=True):
        client.start()
        locks["new"].release()
    new = fail_over(group, old)

    for stage, client, locks in zip(both, started, scenes, strict=True):
        fresh = stage.client(url).lock(f"fresh:{stage.face}")
        for lock in (locks["new"], client.lock(f"idle:{stage.face}"), fresh):
            assert lock.acquire(timeout=30)
            assert b"%d" % lock.hold.token in new.redis.hget(f"redlock:{{{lock.name}}}", "state")
        with contextlib.suppress(Unavailable):
            locks["write"].hold.pipeline().set(stage.face, 1).execute()
            assert new.redis.exists(stage.face)
        locks["end"].release()
        assert stage.client(new.url, replicas=0).lock(locks["end"].name).acquire(timeout=10)


def test_a_loss_that_only_the_deposed_primary_knows_of_is_not_believed(deploy, both):
    group, old, *_ = deploy("url")
    url = group.client_host().url
    locks = [stage.client(url).lock(f"{stage.face}{n}") for stage in both for n in range(4)]
    for lock in locks:
        lock.acquire()
    new = fail_over(group, old)
    old.redis.flushall()
    for extended, released, written, reentered in (locks[:4], locks[4:]):
        extended.hold.extend()
        released.release()
        assert written.hold.pipeline().incr("n").execute()
        assert reentered.acquire() and not reentered.hold.lost
    kept = [lock.name for lock in locks if lock.hold]
    assert [info.name for info in both[0].client(new.url).list()] == sorted(kept)


@pytest.mark.parametrize("old_one_shows", ["no holder", "an earlier holder"])
def test_wait_free_does_not_believe_a_deposed_primary(deploy, both, old_one_shows):
    group, old, *_ = deploy("url")
    url, scenes = group.client_host().url, []
    for stage, kind in itertools.product(both, ["lock", "simple_lock", "redisson_lock"]):
        lock = getattr(stage.client(url), kind)(f"{stage.face}:{kind}")
        assert lock.wait_free(0)
        if old_one_shows == "an earlier holder":
            getattr(stage.client(url), kind)(lock.name, ttl=600).acquire()
        scenes.append((stage, kind, lock))
    new = fail_over(group, old)
    new.redis.flushall()
    for stage, kind, lock in scenes:
        assert getattr(stage.client(new.url, replicas=0), kind)(lock.name).acquire(timeout=10)
    waits = [stage.other(lock).soon.wait_free(8) for stage, _, lock in scenes]
    assert [each.result(30) for each in waits] == [False] * 6


def test_waiters_and_operators_follow_a_url_that_has_moved(deploy, both):
    group, old, *_ = deploy("url")
    url, scenes = group.client_host().url, []
    for stage in both:
        holder, operator = (stage.client(url) for _ in range(2))
        holder.lock(stage.face, ttl=600).acquire()
        waiting = stage.other(stage.client(url).lock(stage.face)).soon.acquire()
        await_queue(operator, stage.face, 1)
        scenes.append((stage, operator, waiting))
    new = fail_over(group, old)
    for stage, operator, waiting in scenes:
        assert operator.force_release(stage.face) and waiting.result(15)
    assert len(stored_claims(new.redis)) == 2


def test_a_subscription_follows_a_url_that_has_moved(deploy, real):
    group, old, *_ = deploy("url")
    client = real.client(group.client_host().url)
    with client.lock("x"):
        real.other(client.lock("x")).soon.acquire()
        eventually(lambda: old.redis.pubsub_channels("redlock:inbox:*"))
        new = fail_over(group, old)
        eventually(lambda: new.redis.pubsub_channels("redlock:inbox:*"))


@pytest.mark.slow
def test_a_client_that_began_between_a_promotion_and_the_move_of_its_url_follows(deploy, real):
    group, _, promoted, _ = deploy("url")
    client = real.client(group.client_host().url)
    promoted.redis.execute_command("REPLICAOF", "NO", "ONE")
    eventually(lambda: group.primary.redis.info()["connected_slaves"] == 1)
    client.lock("x").acquire()
    group.promote(promoted)
    time.sleep(0.6)
    with pytest.raises(LockLost):
        client.lock("x").hold.extend()


def test_a_demoted_primary_of_another_shard_has_no_vote(cleanup, both, shared_server):
    if shared_server.version < (7,):
        pytest.skip("Cluster is supported from Redis 7.0")
    group = cleanup.enter_context(NetworkedCluster((2, 1, 0), node_timeout_ms=60_000))
    primary, demoted, _, kept, _, promoted = group.servers
    host, names = group.client_host(), names_on(group, primary)
    clients = [stage.client(host.url) for stage in both]
    for client in clients:
        client.lock(next(names)).acquire()
    group.command(promoted, "FAILOVER")
    eventually(lambda: not demoted.is_primary)
    group.network.partition([primary, kept, demoted, host])
    calls = [client.lock(next(names)).soon.acquire(timeout=4) for client in clients]
    assert [type(call.exception(60)) for call in calls] == [Unavailable] * 2


@pytest.mark.slow
def test_a_replica_that_came_and_was_promoted_while_the_client_was_idle_gets_a_grace(real, cleanup):
    group = cleanup.enter_context(NetworkedEndpoint(replicas=0))
    replica = group.add()
    lock = real.client(group.client_host().url).lock("x")
    with lock:
        pass
    replica.follow(group.primary, host=group.host)
    replica.redis.execute_command("REPLICAOF", "NO", "ONE")
    time.sleep(0.3)
    acquiring = lock.soon.acquire()
    time.sleep(0.5)
    group.promote(replica)  # Only now does the URL move.
    assert acquiring.result(15) and stored_claims(replica.redis)


@pytest.mark.parametrize(
    ("topology", "resets"),
    [
        pytest.param("sentinel", False, id="silence-sentinel"),
        pytest.param("sentinel", True, id="resets-sentinel", marks=pytest.mark.only_in_all),
        pytest.param("cluster", False, id="silence-cluster", marks=pytest.mark.only_in_all),
        pytest.param("cluster", True, id="resets-cluster"),
    ],
)
def test_a_primary_on_the_minority_side_grants_and_renews_nothing(deploy, both, topology, resets):
    """Neither to a client on its side, nor to one that reaches both sides."""
    group, primary, kept, _ = deploy(topology)
    inside, anywhere, names = group.client_host(), group.client_host(), names_on(group, primary)
    clients = [stage.client(host.url) for stage in both for host in (inside, anywhere)]
    held = [client.lock(next(names), ttl=600) for client in clients]
    for lock in held:
        lock.acquire()

    near = [primary, kept, inside, *getattr(group, "sentinels", [])[:1]]
    for far in set(group.network.addresses) - {*near, anywhere}:
        for machine in near:
            group.network.sever(machine, far, resets)
    stages = [stage for stage in both for _ in range(2)]
    newcomers = [stage.client(inside.url) for stage in both]
    calls = [stage.other(lock.hold).soon.extend() for stage, lock in zip(stages, held, strict=True)]
    for stage, client in zip([*stages, *both], [*clients, *newcomers], strict=True):
        calls.append(stage.other(client.lock(next(names))).soon.acquire(timeout=5))
    assert [type(call.exception(60)) for call in calls] == [Unavailable] * 10

    group.network.heal()
    for client in clients:
        assert client.lock(next(names)).acquire(timeout=30)


@pytest.mark.parametrize(
    ("topology", "silent"),
    [
        ("sentinel", 2),
        pytest.param("sentinel", 1, marks=pytest.mark.only_in_all),
        ("cluster", 2),
        ("url", 2),
    ],
)
def test_silent_replicas_of_a_healthy_primary_cost_no_hold(deploy, both, topology, silent):
    group, primary, *replicas = deploy(topology)
    url, names = group.client_host().url, names_on(group, primary)
    clients = [stage.client(url, ttl=9) for stage in both]
    held = [client.lock(next(names)) for client in clients]
    for lock in held:
        lock.acquire()
    for replica in replicas[:silent]:
        group.network.sever(primary, replica)
    began = time.monotonic()
    tries = [client.lock(next(names)).soon.acquire(timeout=8) for client in clients]
    assert [each.result(15) for each in tries] == [True, True]
    time.sleep(max(began + 9 - time.monotonic(), 0))
    for lock in held:
        lock.release()


def test_the_authority_is_asked_for_as_long_as_a_replica_is_missing(deploy, both):
    group, old, silent, _ = deploy("url")
    url = group.client_host().url
    clients = [stage.client(url) for stage in both]
    for client in clients:
        client.start()
    group.network.sever(old, silent)
    for index, client in enumerate(clients):
        assert client.lock(f"before{index}").acquire(timeout=15)
    new = fail_over(group, old)
    time.sleep(0.6)
    for index, client in enumerate(clients):
        assert client.lock(f"after{index}").acquire(timeout=15)
        assert new.redis.exists(f"redlock:{{after{index}}}")
        with pytest.raises(LockLost):  # That replica never had it.
            client.lock(f"before{index}").release()


def test_every_waiter_gets_its_place_back_at_a_primary_that_returns_without_it():
    """The subscription at the first primary is still in place, so nothing there shows a change."""

    async def fail_over_to(new, old):
        new.promote()
        old.crash() if old is second else old.follow(new)
        for sentinel in world.sentinels:
            sentinel.switch_to(new)
        await asyncio.sleep(2)

    async def scenario():
        client, other = world.client(), world.client()
        await other.fair_lock("x").acquire()
        waits = [asyncio.ensure_future(client.fair_lock("x").acquire())]
        await asyncio.sleep(1)
        await fail_over_to(second, first)
        first.promote()  # From now on it gets nothing.
        await asyncio.sleep(4)
        waits.append(asyncio.ensure_future(client.fair_lock("x").acquire()))
        await asyncio.sleep(1)
        await fail_over_to(first, second)
        await asyncio.sleep(6)
        assert len((await other.inspect("x")).waiters) == len(waits)
        for each in waits:
            each.cancel()

    with World(replicas=1, sentinels=3) as world:
        first, second = world.servers
        world.run(scenario())
