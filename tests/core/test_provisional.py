"""A release lets the next waiter in at once, on a short lease."""

import asyncio
import time

import pytest

import redlock_py.asyncio
from redlock_py import Client, LockLost
from redlock_py.stores.native.store import NativeStore
from redlock_py.stores.results import Provisional
from tests.support import eventually
from tests.support.distance import Distance
from tests.support.proxy import Proxy
from tests.support.stage import await_listening, marker, queued_waiters, stored_claims

SHORT_LEASE = 3


def hand_over(stage, url, server, before_release=lambda: None, **options):
    """A lock that has waited at `url` for another client's release, and has just been acquired."""
    holder = stage.other(stage.client(server.url).fair_lock("x"))
    holder.acquire()
    lock = stage.client(url).fair_lock("x", **options)
    waiting = lock.soon.acquire()
    await_listening(server.redis, "x")
    time.sleep(0.1)  # For the reply to that request.
    before_release()
    token = holder.hold.token
    holder.release()
    assert waiting.result(15) and lock.hold.token > token
    return lock


def lease_left(stage):
    return stage.client().inspect("x").holders[0].lease_left


def test_a_waiter_enters_before_it_has_any_reply(real, proxy, server):
    trap = proxy.trap("hold_reply", marker("EXTEND"))
    lock = hand_over(real, proxy.url, server, proxy.requests.clear)
    trap.wait()
    assert not proxy.count(marker("ACQUIRE")) and lease_left(real) > 20
    trap.go.set()
    lock.release()
    assert not stored_claims(real.redis)


def test_the_request_for_the_full_lease_works_after_the_scripts_were_flushed(real, start_server):
    """Its sender does not wait for the reply, so it would never learn to load its script."""
    server = start_server()
    lock = hand_over(real, server.url, server, server.redis.script_flush)
    assert server.redis.script_exists(NativeStore.EXTEND.sha) == [True]
    assert lock.hold.remaining > 20


@pytest.mark.parametrize("fault", ["lose_request", "lose_reply", "swallow", "stall"])
def test_the_watchdog_makes_up_for_a_lost_request_for_the_full_lease(real, proxy, server, fault):
    trap = proxy.trap(fault, marker("EXTEND"))
    lock = hand_over(real, f"{proxy.url}?socket_timeout=10", server)
    trap.wait()
    time.sleep(SHORT_LEASE + 0.2)
    assert lease_left(real) > 20
    lock.release()
    if fault == "stall":
        trap.deliver()
    assert not stored_claims(real.redis)


@pytest.mark.slow
def test_a_holder_that_is_cut_off_as_it_enters_knows_before_the_next_is_in(real, proxy, server):
    lock = hand_over(real, proxy.url, server, lambda: setattr(proxy, "delay", 2 * SHORT_LEASE))
    assert real.other(real.client().lock("x")).acquire(timeout=15)
    assert lock.hold.lost
    with pytest.raises(LockLost, match="short lease"):
        lock.release()


@pytest.mark.parametrize("options", [{"ttl": 2}, {"renew": False}])
def test_a_short_or_fixed_lease_is_taken_up_before_entering(real, proxy, server, options):
    hand_over(real, proxy.url, server, **options)
    assert not proxy.count(marker("EXTEND"))


def test_a_late_message_is_trusted_only_for_what_is_left_of_its_lease(real, proxy, server):
    holder = real.other(real.client().fair_lock("x"))
    holder.acquire()
    client = real.client(proxy.url)
    client.fair_lock("x").soon.acquire()
    await_listening(server.redis, "x")
    (waiter,) = queued_waiters(client)
    eventually(lambda: waiter.claim.state == "waiting" and waiter.claim.entry.subscribed)
    (sent, micros), seq = waiter.line.heard, waiter.claim.entry.seq
    assert sent + 0.8 < waiter.trusts_until(Provisional(1, seq, micros + 10**6)) < sent + 1.1
    assert waiter.trusts_until(Provisional(1, seq, micros - 10**6)) < sent
    assert waiter.trusts_until(Provisional(1, seq - 1, micros + 10**6)) < sent


def test_a_replica_that_has_come_during_the_wait_rules_it_out(real, start_server, cleanup):
    primary, replica = start_server(), start_server()
    proxy = cleanup.enter_context(Proxy(primary.port))
    hand_over(real, proxy.url, primary, lambda: replica.follow(primary))
    assert not proxy.count(marker("EXTEND"))


@pytest.mark.parametrize("passes", [0, 1, 2])
def test_a_loop_that_blocks_straight_after_entering_keeps_its_lock(server, proxy, program, passes):
    """It may block before the reply has reached the loop, or before any task has read it."""
    holder = program("with client.fair_lock('x'): say('held'); idle()")
    holder.hear()

    async def release_soon():
        await asyncio.to_thread(await_listening, server.redis, "x")
        await asyncio.sleep(0.1)
        holder.proceed()

    async def main():
        async with redlock_py.asyncio.Client(proxy.url) as client, asyncio.TaskGroup() as group:
            group.create_task(release_soon())
            async with client.fair_lock("x") as hold:
                for _ in range(passes):
                    time.sleep(0.02)
                    await asyncio.sleep(0)
                time.sleep(SHORT_LEASE + 0.2)
                hold.check()
                await asyncio.sleep(0.05)

    asyncio.run(main())
    assert proxy.count(marker("EXTEND")) == 1


def test_another_tasks_cancel_does_not_cost_it_the_reply(server, program, cleanup):
    link = cleanup.enter_context(Distance(server.port, 0.1))
    holder = program("with client.fair_lock('x'): say('held'); idle()")
    holder.hear()

    async def main():
        async with redlock_py.asyncio.Client(link.url) as client:
            waiting = asyncio.ensure_future((lock := client.fair_lock("x")).acquire())
            await asyncio.to_thread(await_listening, server.redis, "x")
            await asyncio.sleep(0.2)
            holder.proceed()
            await waiting
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.lock("other").locked(), 0.01)
            time.sleep(SHORT_LEASE + 0.2)
            await lock.release()

    asyncio.run(main())


def test_a_thread_that_keeps_the_gil_straight_after_entering_keeps_its_lock(server, proxy, program):
    code = """
        import ctypes
        with client.fair_lock("x") as hold:
            ctypes.PyDLL(None).usleep(3_200_000)
            say(hold.lost)
        """
    with Client(server.url) as client, client.fair_lock("x"):
        waiter = program(code, proxy.url)
        await_listening(server.redis, "x")
        time.sleep(0.1)
    assert waiter.finish() == ["False"]
    eventually(lambda: proxy.count(marker("EXTEND")))


def test_remaining_is_the_full_lease_straight_after_entering(real, server, cleanup):
    link = cleanup.enter_context(Distance(server.port, 0.05))
    proxy = cleanup.enter_context(Proxy(link.port))
    lock = hand_over(real, proxy.url, server, lambda: time.sleep(0.3))
    assert lock.hold.remaining > 20 and proxy.count(marker("EXTEND"))


def test_remaining_is_the_short_lease_while_the_server_has_given_no_more(real, proxy, server):
    lock = hand_over(real, proxy.url, server, lambda: setattr(proxy, "delay", 2 * SHORT_LEASE))
    assert 0 < lock.hold.remaining <= SHORT_LEASE
    proxy.heal(), proxy.cut()
