"""`redisson_lock` against real Redisson, in a JVM."""

import contextlib
import time

import pytest

from redlock_py import LockLost
from redlock_py.stores.foreign import RedissonStore
from tests.conftest import require
from tests.support import eventually, redisson
from tests.support.redisson import PATIENCE, JavaPeer
from tests.support.servers import ClusterGroup
from tests.support.stage import Stage, await_waiters

# The first run downloads Redisson.
pytestmark = [pytest.mark.timeout(600), pytest.mark.xdist_group("java")]

LONG = 3600  # Nobody outwaits this lease, so a waiter that gets in was woken.
SHORT = 3
# Redisson derives the channel from the name, in another way if the name has a brace.
NAMES = ["stock:1001", "{tenant}:stock", "склад 1"]


@pytest.fixture(scope="module", autouse=True)
def java_installed():
    require(redisson.INSTALLED, redisson.HOW_TO_INSTALL)


@pytest.fixture(scope="module")
def shared_java(shared_server):
    with JavaPeer(shared_server.url, ttl=LONG) as peer:
        yield peer


@pytest.fixture
def java(shared_java, server):
    return shared_java


@pytest.fixture(scope="module")
def cluster(redis_installed):
    with ClusterGroup(replicas=False) as group:
        yield group


@pytest.fixture(scope="module")
def cluster_java(cluster):
    with JavaPeer(cluster.url, ttl=LONG, cluster=True) as peer:
        yield peer


@pytest.fixture
def on_cluster(face, cluster):
    for node in cluster.servers:
        node.redis.flushall()
    with contextlib.closing(Stage(face, cluster.servers[0])) as stage:
        yield stage


@pytest.fixture
def no_heartbeats(monkeypatch):
    monkeypatch.setattr(RedissonStore, "heartbeat", LONG)


@contextlib.contextmanager
def until_asleep(home, listeners):
    """Ends once the waiter that the block starts has subscribed, asked again and gone quiet.

    A release before that could let it in with no message at all.
    """

    def subscribed():
        verbs = [("PUBSUB", "CHANNELS"), ("PUBSUB", "SHARDCHANNELS")]
        verbs = verbs if home.version >= (7,) else verbs[:1]
        return any(
            node.redis.execute_command(*verb, "redisson_lock__channel:*")
            for node in listeners
            for verb in verbs
        )

    def refusals():
        return home.redis.info("commandstats").get("cmdstat_pttl", {}).get("calls", 0)

    def quiet():
        seen = refusals()
        time.sleep(0.1)
        return refusals() == seen

    before = refusals()
    yield
    eventually(lambda: subscribed() and refusals() > before)
    eventually(quiet)


def we_wake_java(stage, java, name, home, listeners):
    lock = stage.client().redisson_lock(name, ttl=LONG)
    assert lock.acquire()
    with until_asleep(home, listeners):
        java.tell("lock", name)
    assert not java.answers_within(0)
    lock.release()
    assert java.hear() == "1"
    assert java.ask("unlock", name) == "unlocked"


def java_wakes_us(stage, java, name, home, listeners):
    client = stage.client()
    lock = client.redisson_lock(name)
    assert java.ask("lock", name) == "1"
    with until_asleep(home, listeners):
        waiting = lock.soon.acquire()
        await_waiters(client, 1)
    assert not waiting.done()
    assert java.ask("unlock", name) == "unlocked"
    assert waiting.result(PATIENCE)
    lock.release()


def test_our_hold_excludes_java(real, java):
    with real.client().redisson_lock("x") as hold:
        assert java.ask("locked", "x") == "true"
        assert java.ask("try", "x") == "false"
        assert java.ask("unlock", "x") == "not owner"
        hold.extend()
    assert java.ask("try", "x") == "true"
    assert java.ask("unlock", "x") == "unlocked"


def test_javas_hold_excludes_us_until_its_last_unlock(real, java):
    lock = real.client().redisson_lock("x")
    assert [java.ask("lock", "x") for _ in range(2)] == ["1", "2"]
    for _ in range(2):
        assert lock.locked()
        assert not lock.acquire(blocking=False)
        assert not lock.acquire(timeout=0.05)
        assert java.ask("unlock", "x") == "unlocked"
    assert not lock.locked()
    assert lock.acquire(blocking=False)


def test_our_reentry_excludes_java_until_the_last_release(real, java):
    lock = real.client().redisson_lock("x")
    assert lock.acquire() and lock.acquire(blocking=False)
    for _ in range(2):
        assert java.ask("try", "x") == "false"
        lock.release()
    assert java.ask("try", "x") == "true"
    assert java.ask("unlock", "x") == "unlocked"


def test_force_unlock_in_java_is_a_loss_that_spares_the_next_holder(real, java):
    lock = real.client().redisson_lock("x")
    assert lock.acquire()
    assert java.ask("force", "x") == "true"
    assert java.ask("try", "x") == "true"
    with pytest.raises(LockLost):
        lock.release()
    assert java.ask("unlock", "x") == "unlocked"


def test_each_watchdog_keeps_the_other_side_out_until_java_is_killed(server, cleanup):
    """Both faces share one test, as it has to sit out two leases."""
    java = cleanup.enter_context(JavaPeer(server.url, ttl=SHORT))
    clients = {
        face: cleanup.enter_context(contextlib.closing(Stage(face, server))).client(ttl=SHORT)
        for face in ("sync", "asyncio")
    }
    for face, client in clients.items():
        assert java.ask("lock", f"java:{face}") == "1"
        assert client.redisson_lock(f"python:{face}").acquire()

    time.sleep(SHORT * 1.2)
    for face, client in clients.items():
        assert java.ask("try", f"python:{face}") == "false"
        client.redisson_lock(f"python:{face}").release()
        assert not client.redisson_lock(f"java:{face}").acquire(blocking=False)

    java.kill()
    for face, client in clients.items():
        assert client.redisson_lock(f"java:{face}").acquire(timeout=PATIENCE / 2)


HOLDERS = {
    "sync": """
        with client.redisson_lock("x", ttl=2):
            say("held")
            idle()
        """,
    "asyncio": """
        import asyncio, redlock_py.asyncio
        async def main():
            async with redlock_py.asyncio.Client(URL).redisson_lock("x", ttl=2):
                say("held")
                await asyncio.to_thread(idle)
        asyncio.run(main())
        """,
}


@pytest.mark.slow
def test_java_gets_the_lock_of_a_killed_python_holder(face, java, program):
    holder = program(HOLDERS[face])
    assert holder.hear() == "held"
    java.tell("lock", "x")
    assert not java.answers_within(0.1)
    holder.kill()
    assert java.hear() == "1"
    assert java.ask("unlock", "x") == "unlocked"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("wake", [we_wake_java, java_wakes_us])
def test_a_release_wakes_the_other_side(real, java, server, no_heartbeats, wake, name):
    wake(real, java, name, server, [server])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("wake", [we_wake_java, java_wakes_us])
def test_a_release_wakes_the_other_side_on_cluster(
    on_cluster, cluster_java, cluster, no_heartbeats, wake, name
):
    wake(on_cluster, cluster_java, name, cluster.owner_of(name), cluster.servers)


def test_a_counter_shared_by_both_languages_ends_exact(real, java):
    lock = real.client().redisson_lock("x")
    real.redis.set("counter", 0)
    ours = theirs = 0
    deadline = time.monotonic() + PATIENCE
    while ours < 100:
        assert time.monotonic() < deadline
        java.tell("count", "x", "counter", 50)
        while not java.answers_within(0.001):  # We count only while Java does.
            with lock:
                value = int(real.redis.get("counter"))
                time.sleep(0.001)
                real.redis.set("counter", value + 1)
            ours += 1
        assert java.hear() == "counted"
        theirs += 50
    assert int(real.redis.get("counter")) == ours + theirs
