import contextlib
import time

import pytest
import redis
import redis.asyncio

from redlock_py import LockError
from tests.support import eventually
from tests.support.actors import bare
from tests.support.docs import acl_rule
from tests.support.servers import HOST, ClusterGroup
from tests.support.stage import Stage, await_queue, stored_claims
from tests.support.workout import workout

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def shared_cluster(shared_server):
    if shared_server.version < (7,):
        pytest.skip("Cluster is supported from Redis 7.0")
    with ClusterGroup() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    for server in shared_cluster.servers:
        if server.is_primary:
            server.redis.flushall()
    return shared_cluster


def key(name):
    return f"redlock:{{{name}}}"


@pytest.mark.parametrize("name", ["x", "a{b}c", "{}x", "}"])
def test_every_primitive_works_under_any_name(real, cluster, name):
    workout(real, real.client(cluster.url), name)


def test_the_users_cluster_client_or_any_node_will_do(real, cluster):
    library = redis if real.face == "sync" else redis.asyncio
    theirs = library.RedisCluster(HOST, cluster.servers[0].port, decode_responses=True)
    workout(real, real.client(theirs))
    workout(real, real.client(cluster.servers[-1].url))


def test_the_acl_rule_in_the_docs_is_enough(real, cluster):
    rule = acl_rule("Cluster").split()
    for server in cluster.servers:
        server.redis.execute_command("ACL", "SETUSER", "app", "on", ">secret", *rule)
    workout(real, real.client(cluster.url.replace("//", "//app:secret@")), native_only=True)
    assert not any(server.redis.execute_command("ACL", "LOG") for server in cluster.servers)


def test_names_across_nodes_are_locked_renewed_and_listed_together(real, cluster):
    client, names = real.client(cluster.url), [f"x{n:02}" for n in range(30)]
    assert len({cluster.owner_of(key(name)) for name in names}) == 3
    with client.multi_lock(*names, ttl=1.5) as hold:
        time.sleep(1.8)
        hold.extend()
        assert [info.name for info in client.list()] == names
        with pytest.raises(LockError, match="Cluster"):
            hold.pipeline()
    assert client.list() == []


def test_wake_ups_stay_off_the_cluster_bus(real, cluster):
    def broadcasts():
        infos = [cluster.command(server, "INFO").decode().split() for server in cluster.servers]
        return [line for info in infos for line in info if "messages_publish_sent" in line]

    before = broadcasts()
    workout(real, real.client(cluster.url), native_only=True)
    assert broadcasts() == before


def test_holders_and_waiters_go_on_through_every_stage_of_a_reshard(real, cluster):
    client = real.client(cluster.url)
    source = cluster.owner_of(key("m"))
    target = next(s for s in cluster.servers if s.is_primary and s is not source)
    target.redis.script_flush()
    holder, waiter = (real.other(client.lock("m")) for _ in range(2))
    holder.acquire()
    for _ in cluster.migrate(key("m"), target):
        holder.hold.extend()
        waiting = waiter.soon.acquire()
        await_queue(client, "m", 1)
        holder.release()
        assert waiting.result(15)
        holder, waiter = waiter, holder
    assert stored_claims(target.redis) and not stored_claims(source.redis)
    holder.release()
    workout(real, client, "m")


def test_a_failover_loses_nothing_and_delays_no_other_shard(server, shared_cluster, cleanup):
    cluster = cleanup.enter_context(ClusterGroup())
    stages = [Stage(face, server) for face in ("sync", "asyncio")]
    clients = [cleanup.enter_context(contextlib.closing(s)).client(cluster.url) for s in stages]
    doomed = cluster.owner_of(key("x"))
    elsewhere = next(n for n in "abcdef" if cluster.owner_of(key(n)) is not doomed)
    readers = [client.rw_lock("x", ttl=60).read for client in clients]
    bystanders = [client.rw_lock(elsewhere, ttl=1.5).read for client in clients]
    for lock in (*readers, *bystanders):
        lock.acquire()
    waiting = stages[0].other(clients[0].lock("x")).soon.acquire()
    await_queue(clients[0], "x", 1)

    doomed.pause()
    cluster.servers.remove(doomed)
    eventually(
        lambda: doomed.port not in [s[2][1] for s in cluster.command(cluster.servers[0], "SLOTS")],
        60,
    )
    for reader in readers:
        eventually(lambda r=reader: not r.hold.soon.extend().exception(), 30)
        assert not waiting.done()
        reader.release()
    assert waiting.result(30)
    assert all(lock.owned() for lock in bystanders)


def test_limiters_on_several_shards_give_together_or_not_at_all(real, cluster):
    client = real.client(cluster.url)
    names = {cluster.owner_of(key(f"n{n}")): f"n{n}" for n in range(30)}.values()
    shared, tenant, tokens = (bare(client.rate_limiter(name, 10, 60)) for name in names)

    def spent():
        return {info.name: sum(each.permits for each in info.holders) for info in client.list()}

    grant = client.spend({shared: 1, tenant: 10, tokens: 5})
    refused = client.spend({shared: 9, tenant: 1, tokens: 5}, timeout=0)
    assert not refused and refused.remaining == 0 and 30 < refused.retry_after <= 60
    waiting = real.other(client).soon.spend({shared: 2, tenant: 1, tokens: 5})
    await_queue(client, tenant.name, 1)
    eventually(lambda: spent() == {shared.name: 1, tenant.name: 10, tokens.name: 5})
    assert real.me(shared).spend(7, timeout=0)
    grant.settle({tenant: 9, tokens: 0})
    assert waiting.result(15) and spent() == {shared.name: 10, tenant.name: 10, tokens.name: 5}
