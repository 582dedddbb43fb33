"""A short use of every primitive, to show that a deployment supports them all."""

import pytest

from redlock_py import LockLost
from redlock_py.stores.foreign import RedissonStore
from redlock_py.stores.native.store import NativeStore
from tests.support import eventually
from tests.support.actors import bare
from tests.support.stage import (
    FOREIGN,
    MUTEXES,
    ONE_SERVER,
    await_queue,
    await_waiters,
    is_listening,
    queued_waiters,
)


def workout(stage, client, name="x", native_only=False):
    with pytest.MonkeyPatch.context() as patch:
        for store in (NativeStore, RedissonStore):  # Only a wake-up can end these waits.
            patch.setattr(store, "heartbeat", 1000)
        for kind in ONE_SERVER:
            if not (native_only and kind in FOREIGN):
                _hand_over(stage, client, kind, name)
        _coordinate(stage, client, name)

    read = client.rw_lock(name).read
    with pytest.raises(LockLost), read, stage.other(read).attempt() as second:
        assert second and read.locked()
        assert [(info.name, len(info.holders)) for info in client.list()] == [(name, 2)]
        assert client.force_release(name)


def _hand_over(stage, client, kind, name):
    lock = MUTEXES[kind](client, name)
    rival = stage.other(lock)

    def listening():
        return any(
            w.claim.entry.subscribed or kind == "simple_lock" for w in queued_waiters(client)
        )

    with lock as hold:
        hold.extend()
        assert not rival.acquire(blocking=False)
        waiting = rival.soon.acquire()
        eventually(listening)
    assert waiting.result(15)
    rival.release()


def _coordinate(stage, client, name):
    def woken_by(wait, release):
        waiting = wait()
        await_waiters(client, 1)
        eventually(lambda: is_listening(client))
        release()
        assert waiting.result(15)

    latch, limiter = client.latch(name, 1), client.rate_limiter(name, 1, per=60)
    woken_by(stage.other(latch).soon.wait, lambda: latch.count_down("worker"))
    assert limiter.acquire()
    waiting = stage.other(limiter).soon.spend()
    await_queue(client, name, 1)
    assert client.force_release(name) and waiting.result(15)
    limiter.pause(0)

    with client.lock(name) as hold:
        transfer = hold.detach(60)
    (adopted := client.adopt(transfer)).acquire()
    woken_by(stage.other(adopted).soon.wait_free, adopted.release)

    election = client.election(name, "me")
    leader = election.run(lambda term: bare(election).leader())  # On asyncio, it gives a coroutine.
    assert leader.value == "me" and election.leader() is None

    for expected in (True, False):
        with client.once(name, within=60) as hold:
            assert bool(hold) is expected
    assert [info.kind for info in client.list()] == ["once", "rate_limiter"]
    assert client.force_release(name) and client.ping() > 0
