"""Many callers at once: their requests travel together, and none suffers for another."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

import redlock_py.asyncio
from redlock_py import Client, LockError, Unavailable
from redlock_py.transport.request import pack
from tests.simulation import World
from tests.support import eventually
from tests.support.distance import Distance
from tests.support.stage import marker, stored_claims


def run(url, scenario, **keywords):
    async def main():
        async with redlock_py.asyncio.Client(url, **keywords) as client:
            return await scenario(client)

    return asyncio.run(main())


async def take(client, name, hold=0):
    async with client.lock(name) as held:
        await asyncio.sleep(hold)
        return await held.pipeline().incr(f"count:{name}").execute()


def test_tasks_share_round_trips_and_confirmations(start_server, cleanup, no_alerts):
    start_server().follow(primary := start_server())
    link = cleanup.enter_context(Distance(primary.port, 0.02))
    # No CONFIG RESETSTAT: it hides whether a replica has left, which costs a grace.
    earlier = primary.redis.info("stats")["total_connections_received"]
    crowd = range(2000)
    counts = run(link.url, lambda c: asyncio.gather(*(take(c, f"n{n}", 0.05) for n in crowd)))
    assert counts == [[1]] * 2000
    assert primary.redis.info("commandstats")["cmdstat_wait"]["calls"] < 600
    assert primary.redis.info("stats")["total_connections_received"] - earlier <= 9


def test_threads_share_round_trips(server, proxy):
    def work(n):
        for _ in range(5):
            with client.lock(f"n{n}"):
                pass

    proxy.delay = 0.05
    with Client(proxy.url) as client, ThreadPoolExecutor(64) as pool:
        list(pool.map(work, range(64)))
    assert len(proxy.requests) < 64 * 5 and not stored_claims(server.redis)


@pytest.mark.parametrize("script", ["ACQUIRE", "FENCE", "RELEASE"])
def test_a_cancel_does_not_touch_the_requests_that_travel_with_it(server, proxy, script):
    call = pack(marker(script), b"1", b"redlock:{n10}").partition(b"\r\n")[2]
    trap = proxy.trap("hold_reply", call)  # Only the first few go alone.

    async def scenario(client):
        tasks = [asyncio.create_task(take(client, f"n{n}")) for n in range(40)]
        await asyncio.to_thread(trap.wait)
        for task in tasks[1::2]:
            task.cancel()
        await asyncio.sleep(0.05)
        trap.go.set()
        results = await asyncio.gather(*tasks, return_exceptions=True)
        assert results[::2] == [[1]] * 20

    run(proxy.url, scenario)
    assert not any(
        server.redis.hvals(key)[0][:2] == b"h " for key in server.redis.keys("redlock:*")
    )
    assert set(server.redis.mget(server.redis.keys("count:*"))) == {b"1"}


def test_an_error_is_only_its_own_callers(server):
    server.redis.set("redlock:{n7}", "text")
    server.redis.set("count:n9", "text")
    tasks = lambda client: (take(client, f"n{n}") for n in range(40))  # noqa: E731
    results = run(server.url, lambda c: asyncio.gather(*tasks(c), return_exceptions=True))
    assert type(results.pop(9)) is redis.ResponseError and type(results.pop(7)) is LockError
    assert results == [[1]] * 38


def test_of_a_batch_that_is_cut_off_the_writes_are_not_sent_again(server, proxy):
    trap = proxy.trap("lose_reply", marker("FENCE"), skip=1)
    tasks = lambda client: (take(client, f"n{n}") for n in range(40))  # noqa: E731
    results = run(proxy.url, lambda c: asyncio.gather(*tasks(c), return_exceptions=True))
    assert trap.sprung.is_set() and any(isinstance(each, Unavailable) for each in results)
    assert server.redis.mget(f"count:n{n}" for n in range(40)) == [b"1"] * 40


def test_a_lease_counts_from_when_its_request_left_the_queue(proxy, monkeypatch):
    monkeypatch.setattr("redlock_py.transport.pool.FOR_CALLERS", 1)
    trap = proxy.trap("hold_reply", b"{slow}")

    async def scenario(client):
        slow = asyncio.create_task(client.lock("slow").locked())
        await asyncio.to_thread(trap.wait)
        asyncio.get_running_loop().call_later(0.7, trap.go.set)
        assert await client.lock("x", ttl=0.5).acquire(blocking=False)
        await slow

    run(proxy.url, scenario)


def test_a_crowd_gives_up_on_a_silent_server_at_its_timeout(proxy):
    async def scenario(client):
        proxy.silent = True
        tries = (client.lock(f"n{n}").acquire(timeout=0.5) for n in range(500))
        async with asyncio.timeout(30):  # One after another, they would take minutes.
            return await asyncio.gather(*tries, return_exceptions=True)

    assert set(map(type, run(proxy.url, scenario))) == {Unavailable}


def test_one_request_is_the_heartbeat_for_many_names(server, proxy):
    names = [f"n{n}" for n in range(300)]

    async def scenario(client):
        waits = [asyncio.create_task(client.fair_lock(name).acquire()) for name in names]
        await asyncio.to_thread(eventually, lambda: proxy.count(marker("HEARTBEAT")))
        await asyncio.sleep(1)
        proxy.requests.clear()
        await asyncio.sleep(3.5)  # Longer than a heartbeat lasts.
        assert not proxy.count(marker("ACQUIRE")) and proxy.count(marker("HEARTBEAT")) < 50
        assert [len(info.waiters) for info in holder.list()] == [1] * 300
        proxy.drop_messages = True  # So only the heartbeats' replies can wake them.
        hold.release()
        assert await asyncio.gather(*waits) == [True] * 300

    with Client(server.url) as holder:
        (lock := holder.multi_lock(*names)).acquire()
        hold = lock.hold
        run(proxy.url, scenario)


@pytest.mark.parametrize("crowded", [False, True])
def test_a_dropped_client_gives_its_sockets_back_without_a_collection(
    start_server, program, crowded
):
    server = start_server()
    user = program(
        f"""
        import asyncio, gc, redlock_py.asyncio
        gc.disable()
        async def take(client, name):
            async with client.lock(name):
                pass
        async def main():
            for _ in range(10):
                with Client(URL).lock("x"):
                    pass
                client = redlock_py.asyncio.Client(URL)
                await asyncio.gather(*(take(client, "y") for _ in range({1 + 9 * crowded})))
            del client
            hold = Client(URL).lock("kept", ttl=1).__enter__()
            say("dropped")
            await asyncio.to_thread(idle)
            hold.release()
            say("released")
            await asyncio.to_thread(idle)
        asyncio.run(main())
        """,
        server.url,
    )
    user.hear()
    eventually(lambda: server.redis.info("clients")["connected_clients"] == 2, 5)
    time.sleep(1.5)  # The hold is still renewed.
    user.proceed()
    user.hear()
    eventually(lambda: server.redis.info("clients")["connected_clients"] == 1, 5)
    user.finish()
    assert not user.errors


def test_a_write_whose_sender_is_stopped_while_it_waits_for_a_replica_may_have_applied():
    with World(replicas=1) as world:
        client = world.client()

        async def scenario():
            await (lock := client.lock("x")).acquire()
            world.server.feeds[0].silence(10)
            writes = [lock.hold.pipeline().hset("data", n, 1).execute() for n in range(2)]
            outcomes = asyncio.gather(*writes, return_exceptions=True)
            await asyncio.sleep(0.5)
            await client.close()
            return await outcomes

        outcomes = world.run(scenario())
        assert len(world.server.entry(b"data")[0]) == 2
        assert not any("nothing was applied" in str(each) for each in outcomes)
