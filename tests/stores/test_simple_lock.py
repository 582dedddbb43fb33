"""`simple_lock` beside redis-py's own `Lock`, and in python-redis-lock's format."""

import time
from concurrent.futures import wait

import pytest

from redlock_py import DeadlockError, LockError, LockLost
from tests.support import eventually
from tests.support.actors import ThreadActor
from tests.support.stage import await_waiters

LIKE = "python-redis-lock"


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


def test_like_uses_python_redis_locks_key_and_keeps_the_name(stage):
    client = stage.client()
    with client.simple_lock("x", like=LIKE) as hold:
        assert stage.redis.keys() == [b"lock:x"] and stage.redis.pttl("lock:x") > 0
        assert (hold.name, hold.token) == ("x", None)
        assert client.simple_lock("x", like=LIKE).locked() and not client.simple_lock("x").locked()
        assert not stage.other(client.simple_lock("lock:x")).acquire(False)
    assert not stage.redis.exists("lock:x")


def test_extend_with_like_lengthens_that_librarys_key(stage):
    with stage.client().simple_lock("x", like=LIKE) as hold:
        hold.extend(600)
        assert stage.redis.ttl("lock:x") > 30


def test_a_release_with_like_wakes_a_waiter_on_the_signal_list(stage):
    with stage.client().simple_lock("x", like=LIKE):
        waiter = ThreadActor("waiter")
        woken = waiter.submit(lambda: eventually(lambda: stage.redis.blpop("lock-signal:x", 1)))
        if stage.server:
            eventually(lambda: stage.redis.info("clients")["blocked_clients"])
        assert not wait([woken], 0.05).done
    assert woken.result(30) == (b"lock-signal:x", b"1")
    waiter.end()


def test_signals_that_nobody_reads_do_not_pile_up(stage):
    lock = stage.client().simple_lock("x", like=LIKE)
    for _ in range(3):
        with lock:
            pass
    assert stage.redis.llen("lock-signal:x") <= 1 and stage.redis.pttl("lock-signal:x") != -1


def test_a_lost_hold_with_like_neither_frees_the_next_holder_nor_signals(stage):
    with pytest.raises(LockLost, match="'x'"), stage.client().simple_lock("x", like=LIKE):
        stage.redis.set("lock:x", "theirs")
    assert stage.redis.get("lock:x") == b"theirs" and not stage.redis.exists("lock-signal:x")


def test_like_is_not_reentrant(stage):
    client = stage.client()
    with client.simple_lock("x", like=LIKE):
        for same in client.simple_lock("x", like=LIKE), client.simple_lock("lock:x"):
            assert not same.acquire(False)
            with pytest.raises(DeadlockError):
                same.acquire(timeout=15)


def test_wait_free_with_like_watches_that_librarys_key_and_takes_no_signal(stage):
    client = stage.client()
    lock = client.simple_lock("x", like=LIKE)
    stage.redis.set("lock:x", "theirs")
    stage.redis.lpush("lock-signal:x", "theirs")
    assert not lock.wait_free(0)
    waiting = stage.other(lock).soon.wait_free()
    await_waiters(client, 1)
    stage.redis.delete("lock:x")
    assert waiting.result(15)
    assert stage.redis.lrange("lock-signal:x", 0, -1) == [b"theirs"]


@pytest.mark.parametrize("like", ["pottery", "redis_lock", "", True])
def test_like_refuses_any_other_value_and_says_what_to_write(stage, like):
    with pytest.raises(ValueError, match=r"like must be 'python-redis-lock'.*'redlock:NAME'"):
        stage.client().simple_lock("x", like=like)
