"""Every primitive, through every phase of a slot's migration.

A *use* is a generator: it begins something, yields while the migration goes on, and then ends it.
"""

import contextlib
import itertools
import threading
from functools import partial

import pytest

from redlock_py import Client, LockLost, Unavailable
from redlock_py.stores.base import Store
from tests.support import eventually
from tests.support.actors import bare
from tests.support.servers import ClusterGroup
from tests.support.stage import (
    FOREIGN,
    MUTEXES,
    ONE_SERVER,
    Stage,
    await_listening,
    await_queue,
    await_waiters,
    queued_waiters,
)

pytestmark = pytest.mark.xdist_group("reshard")

PHASES = BEFORE, MARKED, MOVED, HANDED_OVER = range(4)
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def cluster(shared_server):
    """With no replicas, so that waiters get provisional holds. The fault run's has replicas."""
    if shared_server.version < (7,):
        pytest.skip("Cluster is supported from Redis 7.0")
    with ClusterGroup(replicas=False) as cluster:
        yield cluster


@pytest.fixture
def stage(face, cluster):
    with contextlib.closing(Stage(face, cluster.servers[0])) as stage:
        yield stage


class Scene:
    """A fresh name, and its slot's way to the last node. Only that one takes slots, as two that
    did so in quick turns could choose the same epoch."""

    def __init__(self, stage, client, cluster):
        self.stage, self.client, self.phase = stage, client, BEFORE
        target, names = cluster.servers[-1], (f"name{number}" for number in NUMBERS)
        self.name = next(name for name in names if cluster.owner_of(name) is not target)
        self._steps = cluster.migrate(self.name, target)

    def advance_to(self, phase):
        while self.phase < phase:
            next(self._steps, None)
            self.phase += 1

    @property
    def migrating(self):
        return self.phase in (MARKED, MOVED)

    def asleep(self, subject, method):
        """Call it as another owner, and return its future once it waits."""
        waiting = getattr(self.stage.other(subject).soon, method)()
        await_waiters(self.client, 1)
        return waiting


def hand_over(scene, kind):
    lock = MUTEXES[kind](scene.client, scene.name)
    rival = scene.stage.other(lock)
    with lock as hold:
        assert not rival.acquire(blocking=False)
        waiting = rival.soon.acquire()
        await_waiters(scene.client, 1)
        yield
        hold.extend()
        assert lock.locked() and not waiting.done()
    assert waiting.result(15) and rival.hold.tokens[scene.name] > hold.tokens[scene.name]
    rival.release()
    assert not lock.locked()


def alone(scene, kind):
    """Nobody waits, so the release leaves as little as it can."""
    lock = MUTEXES[kind](scene.client, scene.name)
    with lock:
        yield
    assert not lock.locked()


def foreign(scene, kind):
    lock = MUTEXES[kind](scene.client, scene.name)
    if scene.migrating:
        with pytest.raises(Unavailable):
            lock.acquire(blocking=False)
        yield
    else:
        with lock as hold:
            freed = scene.asleep(lock, "wait_free")
            yield
            hold.extend()
            assert lock.locked() and not freed.done()
        assert freed.result(15)
    assert not lock.locked()


def readers(scene):
    both = scene.client.rw_lock(scene.name)
    with both.read:
        yield
        with scene.stage.other(both.read), both.read:
            assert not scene.stage.other(both.write).acquire(blocking=False)
            assert len(scene.client.inspect(scene.name).holders) == 2
    assert scene.client.inspect(scene.name) is None


def timeout(scene):
    lock = scene.client.fair_lock(scene.name)
    with lock:
        yield
        assert not scene.stage.other(lock).acquire(timeout=0.01)
        await_queue(scene.client, scene.name, 0)


def once(scene):
    run = partial(scene.client.once, scene.name, 60, retry_failed=True)
    with pytest.raises(ZeroDivisionError), run():
        raise ZeroDivisionError
    with run() as hold:
        assert hold
        yield
    with run() as hold:
        assert hold is None
    assert scene.client.force_release(scene.name)


async def next_of(changes):
    return await anext(changes)


def election(scene):
    election = scene.client.election(scene.name, "me")
    changes = bare(scene.client.election(scene.name)).watch()
    step = partial(next if scene.stage.face == "sync" else next_of, changes)
    watcher = scene.stage.actor()
    assert watcher.run(step) is None
    changed = watcher.submit(step)
    began = threading.Event()  # A watcher may hear of the term before its leader does.
    leading = scene.stage.other(election).soon.run(lambda term: began.set() or term.wait())
    assert changed.result(15).value == "me" and began.wait(15)
    changed = watcher.submit(step)
    yield
    assert election.leader().value == "me" and not leading.done()
    bare(election).stop(grace=5)
    assert changed.result(15) is None and leading.result(15)


def latch(scene):
    latch = scene.client.latch(scene.name, 2)
    opened = scene.asleep(latch, "wait")
    assert not latch.count_down("a")
    yield
    assert not latch.count_down("a") and latch.count() == 1 and not opened.done()
    assert latch.count_down("b") and opened.result(15)
    assert scene.client.force_release(scene.name)


def limiter(scene):
    limiter = scene.client.rate_limiter(scene.name, 1, per=60)
    assert limiter.acquire(blocking=False)
    waiting = scene.stage.other(limiter).soon.acquire()
    await_queue(scene.client, scene.name, 1)
    yield
    assert not limiter.acquire(blocking=False) and not waiting.done()
    assert scene.client.force_release(scene.name) and waiting.result(15)
    assert scene.client.force_release(scene.name)


def transfer(scene):
    lock = scene.client.lock(scene.name)
    with lock as first:
        detached = first.detach(60)
    yield
    assert not lock.acquire(blocking=False)
    with scene.client.adopt(detached) as second:
        assert second.token > first.token
    with pytest.raises(LockLost):
        scene.client.adopt(detached).acquire()


def wait_free(scene):
    lock = scene.client.lock(scene.name)
    assert lock.wait_free(0)
    with lock:
        freed = scene.asleep(lock, "wait_free")
        yield
        assert not freed.done()
    assert freed.result(15)


def force_release(scene):
    client = scene.client
    assert client.inspect(scene.name) is None and not client.force_release(scene.name)
    (lock := client.lock(scene.name)).acquire()
    yield
    assert [info.name for info in client.list(scene.name)] == [scene.name]
    assert client.force_release(scene.name) and not lock.locked()
    with pytest.raises(LockLost):
        lock.release()


def fenced_write(scene):
    """It is applied whole, or not at all. This one removes its key and then makes it again."""
    log, applied = f"{{{scene.name}}}:log", []

    def write():
        try:
            replies = hold.pipeline().getdel(log).set(log, len(applied)).execute()
        except Unavailable as error:
            assert scene.migrating and "nothing was applied" in str(error)
        else:
            assert not applied or replies[0] == b"%d" % (len(applied) - 1)
            applied.append(replies)

    with scene.client.lock(scene.name) as hold:
        write()
        yield
        write()


NATIVE = [kind for kind in ONE_SERVER if kind not in FOREIGN]
USES = {kind: partial(hand_over, kind=kind) for kind in NATIVE}
USES |= {f"{kind} alone": partial(alone, kind=kind) for kind in ("lock", "multi_lock")}
USES |= {kind: partial(foreign, kind=kind) for kind in FOREIGN}
USES |= {each.__name__: each for each in (readers, timeout, once, election, latch, limiter)}
USES |= {each.__name__: each for each in (transfer, wait_free, force_release, fenced_write)}


@pytest.mark.parametrize(("used_before", "face"), [(False, "sync"), (True, "asyncio")])
@pytest.mark.parametrize("use", USES)
def test_a_use_may_begin_and_end_in_any_phase(cluster, stage, monkeypatch, use, used_before):
    monkeypatch.setattr(Store, "heartbeat", 0.02)  # No wake-up reaches a waiter whose key moved.
    client = stage.client()
    for begins, ends in itertools.combinations_with_replacement(PHASES, 2):
        print(f"from phase {begins} to {ends}")
        scene = Scene(stage, client, cluster)
        if used_before:
            list(USES[use](scene))
        scene.advance_to(begins)
        for _ in USES[use](scene):
            scene.advance_to(ends)
        scene.advance_to(HANDED_OVER)


def test_where_its_key_has_not_moved_a_killed_waiter_is_skipped_at_once(cluster, program):
    url = cluster.servers[0].url
    with Client(url) as client:
        with client.fair_lock("killed"):
            waiter = program("client.fair_lock('killed').acquire()", url)
            node = cluster.owner_of("killed").redis
            await_listening(node, "killed")
            # By now the holder may have a channel there too.
            fields = node.hgetall("redlock:{killed}").items()
            (waiters_id,) = (field[1:] for field, value in fields if value.startswith(b"c "))
            its_channel = b"redlock:{killed}*" + waiters_id
            assert node.pubsub_shardchannels(its_channel)
            waiter.kill()
            eventually(lambda: not node.pubsub_shardchannels(its_channel))
        assert client.fair_lock("killed").acquire(blocking=False)


@pytest.mark.parametrize("face", ["sync"])
def test_a_waiter_keeps_its_place_when_its_key_moves(cluster, stage):
    """Its subscription is still at the source, so at the target it must not look killed."""
    scene = Scene(stage, stage.client(), cluster)
    clients = stage.client(), scene.client, stage.client()
    holder, first, second = (stage.other(each.fair_lock(scene.name)) for each in clients)
    holder.acquire()
    waiting = first.soon.acquire()
    eventually(lambda: any(w.claim.entry.subscribed for w in queued_waiters(scene.client)))
    await_queue(scene.client, scene.name, 1)
    scene.advance_to(MOVED)
    holder.release()
    assert not second.acquire(blocking=False) and waiting.result(15)
    scene.advance_to(HANDED_OVER)
