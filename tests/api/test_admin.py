"""inspect, list and force_release."""

import dataclasses
import os
import socket

import pytest

from redlock_py import LockLost
from tests.support.stage import await_queue


def test_inspect_shows_holders_and_waiters_in_order(stage):
    client = stage.client()
    assert client.inspect("x") is None
    with client.rw_lock("x", ttl=20).write as hold, client.lock("x"):
        for count, handle in enumerate([client.rw_lock("x").read, client.semaphore("x", 2)], 1):
            stage.other(handle).soon.acquire()
            await_queue(client, "x", count)
        info = client.inspect("x")
    (holder,) = info.holders
    assert (info.name, info.kind, info.limit) == ("x", "rw_lock", None)
    assert (holder.host, holder.pid) == (socket.gethostname(), os.getpid())
    assert (holder.mode, holder.depth, holder.token) == ("exclusive", 2, hold.token)
    assert holder.owner.startswith("actor1#") and 0 < holder.held_for < 20
    assert 0 < holder.lease_left < 20
    assert [(each.mode, each.limit) for each in info.waiters] == [("read", None), ("permit", 2)]
    with pytest.raises(dataclasses.FrozenInstanceError):
        info.name = "y"


def test_list_matches_live_names_under_its_own_prefix_only(stage):
    client, neighbour = stage.client(prefix="a[p]p*"), stage.client(prefix="app")
    names = ["job:1", "job:{2}", "stock 100%", "é"]
    for name in names:
        client.lock(name).acquire()
    neighbour.lock("job:1").acquire()
    neighbour.lock("theirs").acquire()
    with client.lock("released"):
        pass
    assert [info.name for info in client.list()] == names
    assert [info.name for info in client.list("job:*")] == names[:2]
    assert [info.name for info in client.list("?")] == ["é"]


def test_force_release_serves_the_waiters_and_tells_the_holders(stage):
    client = stage.client()
    assert client.force_release("x") is False and not stage.redis.keys()
    readers = [stage.other(client.rw_lock("x").read) for _ in range(2)]
    for reader in readers:
        reader.acquire()
    waiting = stage.other(client.lock("x")).soon.acquire()
    await_queue(client, "x", 1)
    assert client.force_release("x") is True
    assert waiting.result(15)
    for reader in readers:
        with pytest.raises(LockLost, match="forced"):
            reader.release()
    assert len(client.inspect("x").holders) == 1


@pytest.mark.parametrize("cleared", ["semaphore", "rate_limiter", "latch", "once"])
def test_force_release_with_a_kind_leaves_the_names_other_uses_alone(stage, cleared):
    client, uses = stage.client(), {"semaphore", "rate_limiter", "latch"}
    client.semaphore("x", 2).acquire()
    client.rate_limiter("x", 1, 60).spend()
    client.latch("x", 2).count_down()
    assert client.force_release("x", kind=cleared) is (cleared in uses)
    assert {info.kind for info in client.list()} == uses - {cleared}


def test_force_release_refuses_a_kind_that_it_does_not_know(stage):
    with pytest.raises(ValueError, match=r"kind must be one of .*rate_limiter.*not 'limiter'"):
        stage.client().force_release("x", kind="limiter")
