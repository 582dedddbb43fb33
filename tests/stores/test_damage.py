"""A key that somebody has edited, and replies that the library does not know."""

import pytest

from redlock_py import LockError, LockLost
from tests.support.disguise import Disguise
from tests.support.stage import await_queue, marker

KEY = "redlock:{x}"
DAMAGE = {
    "a queue that leads nowhere": ("queue", "1 nobody:1 nobody:1"),
    "a queue that is no queue": ("queue", "text"),
    "a state that is no state": ("state", "text"),
    "a state that counts too many": ("state", "1 1 2 9999999999999999 5 0 0 9999999999999999 a:1"),
    "a queue that looks like a tombstone": ("queue", "x 9999999999999999 "),
    "a token that is too large": ("state", "1 1 99999999999999999999 9999999999999999"),
    "a pin that is no pin": ("keep", "text"),
    "a window that is no window": ("turn", "text"),
    "a hold that is cut short": ("a:1", "h 9999999999999999 1"),
    "a hold without its owner": ("a:1", "h 9999999999999999 1 1 1 1 l 1 1"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_listing_goes_past_a_damaged_key_and_a_forced_release_mends_it(stage, damage):
    client = stage.client()
    (bad := stage.other(client.lock("x"))).acquire()
    with client.lock("good"):
        stage.redis.hset(KEY, *DAMAGE[damage])
        assert "good" in [info.name for info in client.list()]
    assert client.force_release("x")
    with client.lock("x", timeout=0) as hold:
        assert hold.token > bad.hold.token and stage.redis.ttl(KEY) > 0
        with pytest.raises(LockLost):
            bad.release()


def test_a_waiter_is_served_after_the_mending(real):
    client = real.client()
    real.other(client.lock("x")).acquire()
    waiting = real.other(real.client().lock("x")).soon.acquire()
    await_queue(client, "x", 1)
    real.redis.hset(KEY, "a:1", "h 9999999999999999 1 1 1 1 l 1 1 1 host owner")
    assert client.force_release("x") and waiting.result(15)


def test_a_script_error_is_a_plain_error_that_says_what_to_do(stage, caplog):
    client = stage.client()
    stage.redis.hset(KEY, "state", "text")
    with pytest.raises(LockError, match=r"'x'.*force_release") as caught:
        client.lock("x").acquire()
    assert type(caught.value) is LockError and "ACL" not in str(caught.value)
    assert client.list() == [] and "'x' is left out" in caplog.text


def test_an_unknown_reply_blames_nothing_and_costs_no_hold(real, cleanup):
    failing = {marker("RENEW"), marker("FENCE")}

    def answer(words, forward):
        return b"-ERR the backend is resting\r\n" if failing & {*words} else forward()

    with real.client(cleanup.enter_context(Disguise(real.server.port, answer)).url).lock(
        "x"
    ) as hold:
        with pytest.raises(LockError, match=r"answered with an error: .*resting") as caught:
            hold.extend()
        assert type(caught.value) is LockError and not hold.lost
        with pytest.raises(LockError, match="outcome is unknown"):
            hold.pipeline().incr("n").execute()
