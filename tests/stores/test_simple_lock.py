"""`simple_lock` beside redis-py's own `Lock`."""

import time

import pytest

from redlock_py import LockError
from tests.support.stage import await_waiters


def test_it_waits_for_redis_py_and_notices_the_release(stage):
    client, theirs = stage.client(), stage.redis.lock("x")
    assert theirs.acquire()  # With no expiry, so only the release can end the wait.
    waiting = stage.other(client.simple_lock("x")).soon.acquire()
    await_waiters(client, 1)
    theirs.release()
    assert waiting.result(15)


def test_redis_py_waits_for_it_while_it_is_renewed(stage):
    theirs = stage.redis.lock("x", sleep=0.01)
    with stage.client().simple_lock("x", ttl=0.6):
        assert stage.redis.type("x") == b"string" and stage.redis.keys() == [b"x"]
        assert not theirs.acquire(blocking_timeout=0.9)
    assert theirs.acquire(blocking=False)


def test_one_waiter_polls_for_all(real, proxy):
    client = real.client(proxy.url)
    with real.redis.lock("x"):
        for _ in range(20):
            real.other(client.simple_lock("x")).soon.acquire()
        await_waiters(client, 20)
        proxy.requests.clear()
        began = time.monotonic()
        time.sleep(0.5)
        assert proxy.count(b"EVALSHA") <= 20 * (time.monotonic() - began) + 2


@pytest.mark.parametrize("kind", ["simple_lock", "redisson_lock"])
def test_a_key_of_another_type_is_an_error_and_stays(stage, kind):
    stage.redis.rpush("x", "job")
    lock = getattr(stage.client(), kind)("x")
    for call in (lock.acquire, lock.locked):
        with pytest.raises(LockError, match=r"'x'.*another type"):
            call()
    assert stage.redis.lrange("x", 0, -1) == [b"job"] and stage.redis.ttl("x") == -1
