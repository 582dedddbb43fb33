"""The fenced write."""

import pytest
import redis

from redlock_py import LockError, LockLost, Unavailable
from tests.support.stage import MUTEXES, ONE_SERVER, marker

BINARY = bytes(range(256))


def commands(pipe):
    pipe.set("s", BINARY).get("s").get("missing").set("s", 1, nx=True).incrby("n", 5)
    pipe.hset("h", mapping={"a": 1, "é": 2.5}).hgetall("h").hmget("h", "nope", "a")
    pipe.zadd("z", {"m": 1.5}).zrange("z", 0, -1, withscores=True).zscore("z", "m")
    pipe.sadd("set", "a").smembers("set").rpush("l", "a", "b").lrange("l", 0, -1).lrange("no", 0, 1)
    pipe.mget([]).mget("n", "missing").mget([])
    return pipe.incrbyfloat("f", 0.1).expire("s", 100).delete("s", "n", "h", "z", "set", "l", "f")


def test_replies_look_like_those_of_redis_py(stage, server):
    with stage.client().lock("x") as hold:
        ours = commands(hold.pipeline()).execute()
    assert ours == commands(server.redis.pipeline()).execute()
    assert ours[1] == BINARY


def test_counters_beyond_2_to_the_53_come_back_exact(real):
    big = 2**62 + 1
    with real.client().lock("x") as hold:
        assert hold.pipeline().incrby("n", big).hincrby("h", "f", -big).execute() == [big, -big]


@pytest.mark.parametrize("kind", ONE_SERVER)
def test_nothing_is_written_once_the_server_has_lost_the_hold(stage, kind):
    with pytest.raises(LockLost), MUTEXES[kind](stage.client(), "x") as hold:
        assert hold.pipeline().set("a", 1).execute() == [True]
        stage.redis.flushall()
        assert stage.other(MUTEXES[kind](stage.client(), "x")).acquire()
        assert not hold.lost  # This process cannot know yet.
        with pytest.raises(LockLost):
            hold.pipeline().set("a", 2).execute()
        assert hold.lost
    assert not stage.redis.exists("a")


def test_nothing_is_written_after_release(stage):
    with stage.client().lock("x") as hold:
        pipe = hold.pipeline().set("a", 1)
    with pytest.raises(LockLost, match="released"):
        pipe.execute()
    assert not stage.redis.exists("a")


def test_a_failing_command_raises_and_rolls_nothing_back(stage):
    with stage.client().lock("x") as hold, hold.pipeline() as pipe:
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            pipe.set("a", 1).lpush("a", 2).incr("a").execute()
        assert pipe.execute() == []
        error, value = pipe.lpush("a", 2).get("a").execute(raise_on_error=False)
    assert isinstance(error, redis.ResponseError) and value == b"2"


def test_a_command_too_large_is_refused_before_any_is_applied(stage):
    with stage.client().lock("x") as hold:
        with pytest.raises(ValueError, match="RPUSH"):
            hold.pipeline().set("a", 1).rpush("l", *range(8000)).execute()
        assert not stage.redis.exists("a")
        assert hold.pipeline().rpush("l", *range(7898)).rpush("l", *range(7898)).execute()


def test_a_lost_reply_is_not_resent(real, proxy):
    with real.client(proxy.url).lock("x") as hold:
        proxy.trap("lose_reply", marker("FENCE"))
        with pytest.raises(Unavailable, match="outcome is unknown"):
            hold.pipeline().incr("n").execute()
    assert real.redis.get("n") == b"1"


def test_a_stale_connection_or_a_flushed_script_is_no_obstacle(real, proxy):
    with real.client(proxy.url).lock("x") as hold:
        proxy.cut()
        real.redis.script_flush()
        assert hold.pipeline().incr("n").execute() == [1]


@pytest.mark.parametrize("kind", ["lock", "multi_lock", "simple_lock", "redisson_lock"])
def test_a_full_server_applies_nothing_and_says_so(real, start_server, kind):
    server = start_server()
    server.redis.mset({"stock": 5, "cart": 1})
    with MUTEXES[kind](real.client(server.url), "x") as hold:
        server.redis.config_set("maxmemory", 1)
        with pytest.raises(Unavailable, match=r"nothing was applied.*OOM"):
            hold.pipeline().decr("stock").delete("cart").set("order", "paid").execute()
    assert server.redis.mget("stock", "cart", "order") == [b"5", b"1", None]


def test_the_error_counts_the_other_commands_that_failed(stage):
    with stage.client().lock("x") as hold, pytest.raises(redis.ResponseError) as caught:
        hold.pipeline().set("a", 1).lpush("a", 2).sadd("a", 3).execute()
    assert caught.value.__notes__ == [
        "from command 2 (LPUSH); 1 more failed, and the rest were applied"
    ]


def test_a_quorum_lock_refuses(real, nodes):
    with real.client([node.url for node in nodes]).lock("x") as hold:
        with pytest.raises(LockError, match=r"hold\.token"):
            hold.pipeline()
