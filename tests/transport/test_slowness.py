"""A server that is only slow, and delays that are not the server's, are no outage."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio

import redlock_py.asyncio
from redlock_py import Unavailable
from redlock_py.transport.pool import FOR_CALLERS
from redlock_py.transport.request import pack
from tests.cli.test_command_line import redlock
from tests.simulation import World
from tests.simulation.runtime import Client
from tests.support import eventually, servers
from tests.support.proxy import Proxy, shut
from tests.support.servers import HOST
from tests.support.stage import await_queue, marker


@pytest.fixture
def stall(cleanup):
    """Freezes servers for so long."""

    def begin(*frozen, seconds=2.5):
        for each in frozen:
            each.pause()
            (timer := threading.Timer(seconds, each.resume)).start()
            cleanup.callback(timer.join)

    return begin


@pytest.mark.parametrize(
    "first_use",
    [
        lambda client: client.lock("x").acquire(timeout=30),
        lambda client: client.multi_lock("x", "y").acquire(),
        lambda client: client.start() is None,
    ],
    ids=["lock", "multi_lock", "start"],
)
def test_silence_at_first_contact_is_ridden_out(real, start_server, stall, first_use):
    stall(server := start_server())
    assert first_use(real.client(server.url))


@pytest.mark.parametrize("kind", ["sentinel", "cluster", "quorum"])
def test_the_same_for_every_deployment(real, start_server, cleanup, stall, kind):
    if kind == "cluster" and real.server.version < (7,):
        pytest.skip("Cluster is supported from Redis 7.0")
    if kind == "quorum":
        frozen = [start_server() for _ in range(3)]
        client = real.client([each.url for each in frozen])
    elif kind == "sentinel":
        group = cleanup.enter_context(servers.SentinelGroup(down_after_ms=30_000))
        frozen, client = group.sentinels, real.client(group.url)
    else:
        frozen = cleanup.enter_context(servers.ClusterGroup(replicas=False)).servers
        client = real.client(frozen[0].url)
    stall(*frozen)
    assert client.lock("x").acquire(timeout=30)


def test_the_command_rides_it_out_too(start_server, stall):
    stall(server := start_server(), seconds=4)
    done = redlock("run", "--url", server.url, "--timeout", "60", "x", "--", "echo", "ran")
    assert (done.returncode, done.output) == (0, "ran\n")


def test_it_is_ridden_out_only_until_the_timeout(real, proxy):
    proxy.silent = True
    with pytest.raises(Unavailable, match="did not answer"):
        real.client(proxy.url).lock("x").acquire(timeout=1.5)


def test_a_refusal_at_first_contact_is_final(real, proxy):
    proxy.close()
    waiting = real.client(proxy.url, ttl=600).lock("x").soon.acquire(timeout=600)
    assert isinstance(waiting.exception(15), Unavailable)


def test_a_multi_lock_rides_out_silence_as_it_confirms_its_first_names(real, proxy):
    client, blocker = real.client(proxy.url), real.other(real.client().lock("y"))
    blocker.acquire()
    waiting = client.multi_lock("x", "y").soon.acquire(timeout=30)
    await_queue(real.other(real.client()), "y", 1)
    traps = [proxy.trap("swallow", marker("RENEW")) for _ in range(3)]
    blocker.release()
    assert waiting.result(30) and all(trap.sprung.is_set() for trap in traps)


def test_a_longer_socket_timeout_in_the_url_is_honoured(real, start_server, stall):
    server = start_server()
    client = real.client(f"{server.url}?socket_timeout=10")
    for _ in ("first contact", "later"):
        stall(server)
        assert not client.lock("x").locked()
    stall(server)
    assert client.lock("x").acquire(blocking=False)


def test_a_slow_credential_provider_is_waited_for_even_by_a_try(real, start_server):
    class Slow(redis.CredentialProvider):
        def get_credentials(self):
            time.sleep(1.5)
            return ("secret",)

        async def get_credentials_async(self):
            await asyncio.sleep(1.5)
            return ("secret",)

    library = redis if real.face == "sync" else redis.asyncio
    theirs = library.Redis(
        host=HOST, port=start_server(password="secret").port, credential_provider=Slow()
    )
    assert real.client(theirs).lock("x").acquire(blocking=False)


def test_a_provider_that_hangs_holds_up_no_timeout_release_or_close(start_server, cleanup):
    proxy, hangs = cleanup.enter_context(Proxy(start_server(password="secret").port)), []

    class Provider(redis.CredentialProvider):
        async def get_credentials_async(self):
            await asyncio.sleep(600 if hangs else 0)
            return ("secret",)

    async def main():
        theirs = redis.asyncio.Redis(host=HOST, port=proxy.port, credential_provider=Provider())
        async with asyncio.timeout(20), redlock_py.asyncio.Client(theirs) as client:
            async with client.lock("held"):
                hangs.append(True)
                proxy.cut()
                with pytest.raises(Unavailable):
                    await client.lock("x").acquire(timeout=1)

    if not hasattr(redis.CredentialProvider, "get_credentials_async"):
        pytest.skip("this redis-py has no asynchronous providers")
    asyncio.run(main())


def test_a_wait_is_not_drawn_out_by_the_socket_timeout_in_the_url(real, proxy):
    client = real.client(f"{proxy.url}?socket_timeout=600")
    client.start()
    proxy.silent = True
    assert isinstance(client.lock("x").soon.acquire(timeout=0.5).exception(15), Unavailable)


@pytest.mark.parametrize("passes", range(12))
def test_a_blocked_loop_is_not_the_servers_silence(server, monkeypatch, passes):
    """Whichever step of connecting or asking it strikes."""
    for module in ("core.acquire", "transport.node", "transport.pool"):
        monkeypatch.setattr(f"redlock_py.{module}.REQUEST_TIMEOUT", 0.5)

    async def write(client):
        async with client.lock("x", timeout=0) as hold:
            return await hold.pipeline().incr("n").execute()

    async def main():
        client = redlock_py.asyncio.Client(server.url)
        task = asyncio.create_task(write(client))
        for _ in range(passes * 3):
            await asyncio.sleep(0)
        time.sleep(0.7)
        return await task

    assert asyncio.run(main()) == [1]


def test_a_full_default_pool_does_not_stop_a_reconnection(server, proxy):
    async def main():
        loop, done = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        client = redlock_py.asyncio.Client(f"redis://localhost:{proxy.port}")
        async with client.lock("x", ttl=1.5) as hold:
            loop.run_in_executor(None, done.wait, 30)
            proxy.cut()
            try:
                await asyncio.sleep(2)
            finally:
                done.set()
        return hold.lost

    assert not asyncio.run(main())


@pytest.mark.parametrize("one_is_cut", [False, True])
def test_a_hold_needs_no_new_connection_while_one_works(real, proxy, one_is_cut):
    client = real.client(proxy.url)
    with client.lock("x", ttl=1.5):
        if one_is_cut:
            trap = proxy.trap("hold_reply", b"{slow}")
            slow = real.other(client.lock("slow")).soon.locked()
            trap.wait()
            client.lock("other").locked()  # Opens a second connection.
            trap.go.set()
            slow.result(15)
            proxy.trap("lose_request", marker("RENEW"))
        proxy.refusing = True
        time.sleep(2.2)
    assert not real.client().lock("x").locked()


def test_a_write_finds_out_first_that_its_connection_was_closed(real, proxy):
    with real.client(proxy.url).lock("x") as hold:
        for pair in list(proxy.pairs):
            shut(*pair)
        assert hold.pipeline().incr("n").execute() == [1]


def test_no_crowd_of_callers_holds_up_a_renewal(real, proxy):
    client = real.client(f"{proxy.url}?socket_timeout=30")
    with client.lock("x", ttl=1.5):
        traps, calls = [], []
        for number in range(FOR_CALLERS + 2):
            traps.append(proxy.trap("hold_reply", b"{slow%d}" % number))
            calls.append(real.other(client.lock(f"slow{number}")).soon.locked())
            if number < FOR_CALLERS:
                traps[-1].wait()
        time.sleep(1.7)
        assert not traps[-1].sprung.is_set()
        proxy.disarm()
        assert not any(call.result(15) for call in calls)


def test_a_connection_that_hangs_as_it_opens_does_not_keep_a_renewal_from_opening_another(
    real, proxy, no_alerts
):
    client = real.client(f"{proxy.url}?socket_timeout=30")
    (lock := client.lock("x", ttl=2)).acquire()
    busy, opening = proxy.trap("hold_reply", b"{slow}"), proxy.trap("swallow", pack(b"INFO"))
    real.other(client.lock("slow")).soon.locked()
    busy.wait()
    real.other(client.lock("queued")).soon.locked()
    opening.wait()
    assert not lock.hold.wait_lost(2.2)
    busy.go.set()  # Or the clean-up would wait for both calls to time out.


def test_callers_that_wait_for_a_provider_leave_the_watchdog_its_connection(start_server, cleanup):
    proxy, hangs = cleanup.enter_context(Proxy(start_server(password="secret").port)), []

    class Provider(redis.CredentialProvider):
        async def get_credentials_async(self):
            await asyncio.sleep(600 if hangs else 0)
            return ("secret",)

    async def main():
        theirs = redis.asyncio.Redis(host=HOST, port=proxy.port, credential_provider=Provider())
        async with redlock_py.asyncio.Client(theirs) as client, client.lock("x", ttl=2):
            busy = proxy.trap("hold_reply", b"{slow}")
            slow = asyncio.create_task(client.lock("slow").locked())
            await asyncio.to_thread(eventually, lambda: proxy.count(marker("RENEW")))
            busy.go.set()
            await slow
            hangs.append(True)
            proxy.trap("lose_request", b"{cut}")
            calls = []
            for name in ("cut", "a", "b", "c"):
                calls.append(asyncio.create_task(client.lock(name).locked()))
                await asyncio.sleep(0.03)
            await asyncio.sleep(2.2)
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)
            hangs.clear()

    if not hasattr(redis.CredentialProvider, "get_credentials_async"):
        pytest.skip("this redis-py has no asynchronous providers")
    asyncio.run(main())


@pytest.mark.parametrize("then", ["goes away", "admits no new connection"])
def test_callers_are_not_left_waiting_if_only_the_watchdog_has_opened_a_connection(
    real, proxy, no_alerts, then
):
    client = real.client(f"{proxy.url}?socket_timeout=30")
    (lock := client.lock("x", ttl=600)).acquire()
    (first,) = proxy.pairs
    trap = proxy.trap("hold_reply", b"{slow}")
    slow = real.other(client.lock("slow")).soon.locked()
    trap.wait()
    lock.acquire()  # The watchdog sends the new depth.
    eventually(lambda: proxy.count(marker("RENEW")))
    if then == "goes away":
        proxy.close()
        with pytest.raises(Unavailable, match="cannot reach"):
            lock.locked()
    else:
        proxy.refusing = True
        shut(*first)
        assert lock.locked()
    slow.exception(15)


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.rate_limiter("x", 9, 1).spend(timeout=0),
        lambda client: client.rate_limiter("x", 9, 1).spend(timeout=0.1),
        lambda client: client.rate_limiter("x", 9, 1).pause(1),
        lambda client: client.semaphore("x", 9).acquire(False),
        lambda client: client.lock("x").locked(),
        lambda client: client.ping(),
    ],
    ids=["try", "wait", "pause", "semaphore", "locked", "ping"],
)
def test_a_silent_server_costs_about_twice_a_short_socket_timeout(call):
    async def main():
        client = Client(f"{world.url}?socket_timeout=0.1")
        await client.start()
        world.server.freeze(60)
        for _ in range(5):
            began = world.now
            with pytest.raises(Unavailable):
                await call(client)
            assert 0.1 <= world.now - began < 0.35

    with World() as world:
        world.run(main())


def test_a_short_socket_timeout_does_not_cost_a_hold_its_renewals(real, proxy):
    lock = real.client(f"{proxy.url}?socket_timeout=0.2").lock("x", ttl=1.5)
    assert lock.acquire(timeout=30)
    proxy.delay = 0.25
    time.sleep(1.7)
    proxy.delay = 0
    assert not lock.hold.lost
