"""Holders and waiters say which line asked, and a long wait says who is in its way."""

import asyncio
import contextlib
import inspect
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from redlock_py import Client, LockError, LockTimeout, Redlock
from redlock_py import asyncio as aio
from tests.support import eventually
from tests.support.stage import marker


def line(offset=0):
    return f"test_where.py:{inspect.currentframe().f_back.f_lineno + offset}"


def where(client, name="x"):
    (holder,) = client.inspect(name).holders
    return holder.where


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


def test_a_holder_shows_the_line_that_acquired_however_it_did(client):
    lock = client.lock("x")
    with lock:
        assert where(client) == line(-1)
        with lock:
            assert where(client) == line(-3)
    with lock.attempt():
        assert where(client) == line(-1)
    with contextlib.ExitStack() as stack:
        stack.enter_context(client.multi_lock("x", "y"))
        assert where(client) == where(client, "y") == line(-1)
    with client.once("x", 0.05):
        assert where(client) == line(-1)
    eventually(lambda: lock.acquire(blocking=False))
    assert where(client) == line(-1)


def test_a_decorator_and_an_election_show_where_they_were_made(client):
    made = line(2)

    @client.synchronized("x")
    def locked():
        return where(client)

    once = client.once("run", 60)(lambda: where(client, "run"))
    election = client.election("leader", "a\tb")
    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(locked).result() == made
        assert threads.submit(once).result() == line(-4)
        seen = threads.submit(election.run, lambda term: client.inspect("leader")).result()
    assert (seen.holders[0].where, seen.holders[0].value) == (line(-5), "a\tb")


def test_in_asyncio_each_call_has_its_own_line(server, client):
    async def main():
        async with aio.Client(server.url) as locks:
            async with locks.lock("x"):
                assert where(client) == line(-1)
            first = locks.lock("x").acquire()
            await asyncio.gather(first, asyncio.wait_for(locks.lock("y").acquire(), 15))
            assert (where(client), where(client, "y")) == (line(-2), line(-1))
            await asyncio.create_task(locks.lock("z").__aenter__())
            assert where(client, "z") is None
            client.lock("w").acquire()
            waits = [locks.lock("w").wait_free(), locks.latch("l", 1).wait()]
            tasks = list(map(asyncio.create_task, waits))
            for name in "wl":
                while not ((info := await locks.inspect(name)) and info.waiters):
                    await asyncio.sleep(0.01)
                assert info.waiters[0].where == line(-5)
            for task in tasks:
                task.cancel()

    asyncio.run(main())


WAITS = {
    "lock": lambda client, seconds: client.lock("x").acquire(timeout=seconds),
    "wait_free": lambda client, seconds: client.lock("x").wait_free(seconds),
    "once": lambda client, seconds: client.once("x", 60, wait=seconds).__enter__(),
    "latch": lambda client, seconds: client.latch("x", 1).wait(seconds),
    "limiter": lambda client, seconds: client.rate_limiter("x", 1, 60).acquire(timeout=seconds),
}


@contextlib.contextmanager
def obstacle(client, wait):
    if wait == "limiter":
        client.rate_limiter("x", 1, 60).acquire()
    with contextlib.nullcontext() if wait in ("latch", "limiter") else client.lock("x"):
        yield line(-1)


@pytest.mark.parametrize("wait", WAITS)
def test_a_waiter_shows_its_line_and_only_one_for_a_lock_warns_once(server, client, caplog, wait):
    def run():
        with contextlib.suppress(LockError):  # Its client is closed.
            WAITS[wait](waiter, 70)

    with Client(server.url, ttl=0.5) as waiter, obstacle(client, wait) as held_at:
        waiter.ping()
        threading.Thread(target=run, daemon=True).start()
        (seen,) = eventually(lambda: (info := client.inspect("x")) and info.waiters)
        assert seen.where == f"test_where.py:{WAITS[wait].__code__.co_firstlineno}"
        if warns := wait not in ("latch", "limiter"):
            eventually(lambda: long_waits(caplog))
        time.sleep(1.6)
        waiter.close()
    assert len(long_waits(caplog)) == warns
    for message in long_waits(caplog):
        assert f"at {seen.where} has waited over 0.5 s for lock 'x': it is held by " in message
        assert message.endswith(f"(holder: {held_at})")


def long_waits(caplog):
    warnings = [each for each in caplog.records if each.levelno == logging.WARNING]
    return [each.getMessage() for each in warnings if "has waited" in each.getMessage()]


def test_a_waiter_does_not_wait_for_the_answer_to_who_holds_it(real, proxy):
    (holder := real.client().lock("x")).acquire()
    (client := real.client(proxy.url + "?socket_timeout=60")).start()
    trap = proxy.trap("hold_reply", marker("OBSTACLE"))
    waiting = real.other(client.lock("x", ttl=1)).soon.acquire()
    trap.wait()
    holder.release()
    assert waiting.result(15)


def test_a_candidate_is_meant_to_wait(server, client, caplog):
    election = client.election("x", ttl=0.2)
    with Client(server.url) as other, other.lock("x"):
        threading.Timer(1, election.stop).start()
        assert election.run(print) is None
    assert not long_waits(caplog)


@pytest.mark.parametrize("kind", ["lock", "simple_lock", "quorum"])
def test_a_timeout_and_the_warning_name_the_holder_if_the_format_has_one(
    server, nodes, caplog, kind
):
    def make():
        return Redlock([each.url for each in nodes]) if kind == "quorum" else Client(server.url)

    method = "lock" if kind == "quorum" else kind
    with make() as one, make() as other, getattr(one, method)("x"):
        holder = "held by another client" if kind == "simple_lock" else f"(holder: {line(-1)})"
        with pytest.raises(LockTimeout) as raised:
            getattr(other, method)("x", ttl=0.5, timeout=1.5).__enter__()
    (warning,) = eventually(lambda: long_waits(caplog))
    assert holder in warning and (kind == "simple_lock" or holder in str(raised.value))


def test_a_file_name_stays_text(client):
    code = compile("lock.acquire()", "/home/someone/100%\td.py", "exec")
    exec(code, {"lock": client.semaphore("x", 1)})
    info = client.inspect("x")
    assert (info.kind, info.holders[0].where) == ("semaphore", "100% d.py:1")
