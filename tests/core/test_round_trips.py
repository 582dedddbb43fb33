"""How many requests each kind of use makes. benchmarks/ times them."""

import pytest

from redlock_py import LockError, LockTimeout
from tests.support import eventually
from tests.support.proxy import Proxy
from tests.support.stage import await_queue, marker, stored_claims

NAMES = [f"n{n:02}" for n in range(20)]


@pytest.fixture(params=["alone", "with a replica"])
def link(request, start_server, cleanup):
    primary = start_server()
    if request.param == "with a replica":
        start_server().follow(primary)
    proxy = cleanup.enter_context(Proxy(primary.port))
    proxy.delay = 0.06  # So that two requests outlast what the client knows of its replicas.
    return proxy


@pytest.fixture
def client(real, link):
    client = real.client(link.url)
    client.start()
    link.requests.clear()
    return client


def test_nested_blocks_make_two_round_trips(client, link, monkeypatch):
    monkeypatch.setattr("redlock_py.core.renewer.DEPTH_DELAY", 60)
    for _ in range(3):
        with client.lock("x"), client.lock("x"), client.lock("x"):
            pass
    assert len(link.requests) == 3 * 2


def test_a_fenced_write_makes_one(client, link):
    with client.lock("x") as hold:
        hold.pipeline().set("k", 1).execute()
    assert len(link.requests) == 3


@pytest.mark.parametrize("renew", [True, False])
def test_a_multi_lock_of_free_names_makes_two(client, link, renew):
    with client.multi_lock(*NAMES, renew=renew) as hold:
        assert list(hold.tokens) == NAMES
    assert len(link.requests) == 2


@pytest.mark.parametrize("renew", [True, False])
def test_a_depth_is_exact_in_its_own_client_and_follows_in_others(stage, renew):
    client, other = stage.client(ttl=600), stage.client()
    with client.lock("x", renew=renew):
        with client.lock("x"):
            assert client.inspect("x").holders[0].depth == 2
            assert client.list()[0].holders[0].depth == 2
            eventually(lambda: other.inspect("x").holders[0].depth == 2)
        assert client.inspect("x").holders[0].depth == 1
        eventually(lambda: other.inspect("x").holders[0].depth == 1)


def test_a_multi_lock_touches_no_name_beyond_the_one_that_it_waits_for(stage):
    client, blocker = stage.client(), stage.other(stage.client().lock("n05"))
    blocker.acquire()
    with pytest.raises(LockTimeout, match="'n05' is held by"), client.multi_lock(*NAMES, timeout=0):
        pass
    assert len(stored_claims(stage.redis)) == 1
    lock = stage.other(client.multi_lock(*NAMES))
    waiting = lock.soon.acquire()
    await_queue(client, "n05", 1)
    assert len(stage.redis.keys()) == 6
    blocker.release()
    assert waiting.result(15) and len(client.list()) == 20


@pytest.mark.parametrize("fault", ["lose_request", "lose_reply", "stall"])
def test_a_multi_lock_whose_request_is_resent_leaves_nothing(real, proxy, fault):
    client, blocker = real.client(proxy.url), real.other(real.client().lock("n05"))
    blocker.acquire()
    trap = proxy.trap(fault, marker("ACQUIRE_MANY"))
    assert not client.multi_lock(*NAMES).acquire(blocking=False) and trap.sprung.is_set()
    blocker.release()
    if fault == "stall":
        trap.deliver()
    assert not stored_claims(real.redis)


def test_a_multi_lock_names_the_key_that_is_of_another_type(stage):
    stage.redis.set("redlock:{n05}", "text")
    with pytest.raises(LockError, match=r"'n05'.*another type"):
        stage.client().multi_lock(*NAMES).acquire()
    stage.redis.delete("redlock:{n05}")
    assert not stored_claims(stage.redis)


def test_a_listing_runs_no_script_for_names_that_only_linger(real, proxy):
    client = real.client(proxy.url)
    with client.multi_lock(*NAMES):
        pass
    with client.lock("held"):
        assert [info.name for info in client.list()] == ["held"]
    assert proxy.count(marker("INSPECT")) == 1
