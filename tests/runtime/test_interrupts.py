"""Exceptions from signal handlers and time limits, and wake-ups from other threads."""

import asyncio
import ctypes
import errno
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import AsyncMock, Mock

import pytest
import redis

from redlock_py import Client, Redlock, Unavailable
from redlock_py.runtime.loop import LoopSignal
from redlock_py.runtime.threads import ThreadRuntime, drive
from redlock_py.transport.connection import Connection
from redlock_py.transport.pool import FOR_CALLERS
from redlock_py.transport.settings import settings_for
from redlock_py.transport.subscriber import Channel, Subscriber
from redlock_py.transport.wires.thread import ThreadWire
from tests.support import eventually
from tests.support.servers import HOST, free_port
from tests.support.stage import await_waiters, marker, stored_claims

# The first two are just what a socket raises.
ERRORS = [
    lambda: TimeoutError("timed out"),
    lambda: ConnectionResetError(errno.ECONNRESET, "Connection reset by peer"),
    TimeoutError,
]


@pytest.fixture
def interrupt(cleanup):
    """Has a signal handler raise `error` in this thread once `ready` has returned."""

    def arm(error, ready):
        def handler(number, frame):
            signal.signal(number, signal.SIG_IGN)
            raise error

        def send():
            ready()
            time.sleep(0.02)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

        cleanup.callback(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, handler))
        sender = threading.Thread(target=send)
        sender.start()
        cleanup.callback(sender.join)

    return arm


def throw(ident, kind):
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(kind))


@pytest.mark.parametrize("make", ERRORS)
@pytest.mark.parametrize("step", ["connect", "acquire", "release"])
def test_a_handlers_error_in_mid_request_is_not_a_network_failure(
    server, proxy, interrupt, make, step
):
    action, sign = {
        "connect": ("swallow", b"SELECT"),
        "acquire": ("hold_reply", marker("ACQUIRE")),
        "release": ("swallow", marker("RELEASE")),
    }[step]
    client = Client(proxy.url + ("/1" if step == "connect" else ""))
    if step != "connect":
        client.start()
    interrupt(error := make(), proxy.trap(action, sign).wait)
    with pytest.raises(OSError) as caught, client.lock("x"):
        assert step == "release"
    assert caught.value is error and not client.lock("x").owned()
    eventually(lambda: not stored_claims(server.redis))
    client.close()


@pytest.mark.parametrize("parser", ["_RESP2Parser", "DefaultParser"])
def test_a_handlers_timeout_is_not_dropped_while_a_slow_reply_is_awaited(proxy, interrupt, parser):
    parser = getattr(redis.connection, parser)
    pool = redis.ConnectionPool(host=HOST, port=proxy.port, parser_class=parser)
    link = Connection(
        ThreadRuntime(ThreadWire), settings_for(redis.Redis(connection_pool=pool), redis).address
    )
    drive(link.connect(1))
    interrupt(error := TimeoutError("timed out"), proxy.trap("swallow", b"PING").wait)
    with pytest.raises(TimeoutError) as caught:
        drive(link.command(b"PING", timeout=10))
    assert caught.value is error and link.wire is None


def test_a_handlers_error_is_not_a_cue_to_try_the_hosts_next_address(
    server, interrupt, monkeypatch
):
    dialling, done, connect = threading.Event(), threading.Event(), socket.socket.connect

    def slow_at_first(sock, place):
        if not dialling.is_set():
            dialling.set()
            done.wait(15)
        connect(sock, place)

    twice = socket.getaddrinfo(HOST, server.port, type=socket.SOCK_STREAM) * 2
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: twice)
    monkeypatch.setattr(socket.socket, "connect", slow_at_first)
    interrupt(error := TimeoutError(), dialling.wait)
    with pytest.raises(TimeoutError) as caught:
        Client(f"redis://localhost:{server.port}").start()
    done.set()
    assert caught.value is error


def test_a_failure_while_an_interrupt_is_being_handled_is_still_a_failure(interrupt):
    interrupt(TimeoutError(), lambda: None)
    try:
        time.sleep(15)
    except TimeoutError:
        for host in (HOST, "localhost"):
            with pytest.raises(Unavailable):
                Client(f"redis://{host}:{free_port()}").start()


@pytest.mark.parametrize("quorum", [False, True])
def test_a_threads_time_limit_reaches_a_waiter_that_is_not_first(server, nodes, quorum):
    client = Redlock([each.url for each in nodes]) if quorum else Client(server.url)
    idents = []

    def wait():
        idents.append(threading.get_ident())
        with client.lock("x", timeout=60):
            pass

    with ThreadPoolExecutor() as pool, client:
        with client.lock("x"):
            first = pool.submit(wait)
            await_waiters(client, 1)
            second = pool.submit(wait)
            await_waiters(client, 2)
            time.sleep(0.1)
            throw(idents[1], TimeoutError)
            assert type(second.exception(10)) is TimeoutError
        first.result(15)
    eventually(lambda: not any(stored_claims(each.redis) for each in (server, *nodes)))


@pytest.mark.parametrize("timeout", [1, 60])
def test_a_threads_time_limit_in_mid_request_is_not_a_network_failure(proxy, timeout):
    link = Connection(ThreadRuntime(ThreadWire), settings_for(proxy.url, redis).address)
    trap = proxy.trap("swallow", b"PING")
    drive(link.connect(timeout))
    with ThreadPoolExecutor(1) as pool:
        ident = pool.submit(threading.get_ident).result()
        asking = pool.submit(drive, link.command(b"PING", timeout=timeout))
        trap.wait()
        throw(ident, ConnectionError)
        assert type(asking.exception(10)) is ConnectionError


def test_a_threads_time_limit_that_lands_in_a_send_comes_out_as_itself(server, monkeypatch):
    def sendall(*_):
        throw(threading.get_ident(), ConnectionError)
        time.sleep(0.01)

    with Client(server.url) as client, monkeypatch.context() as patch:
        patch.setattr(socket.socket, "sendall", sendall)
        with pytest.raises(ConnectionError):
            client.lock("x").locked()


def test_an_interrupt_just_after_a_thread_started_does_not_lead_to_a_second(server, monkeypatch):
    runtime = ThreadRuntime(ThreadWire)
    spawn = runtime.spawn

    def interrupted(name, work):
        spawn(name, work)
        raise KeyboardInterrupt

    def named(name):
        return sum(each.name == name for each in set(threading.enumerate()) - before)

    before = set(threading.enumerate())
    ticker, channel = runtime.ticker("ticker", AsyncMock()), Channel(b"x")
    subscriber = Subscriber(runtime, settings_for(server.url, redis).address, Mock())
    for start in (
        lambda: ticker.wake_by(runtime.clock() + 60),
        lambda: drive(subscriber.listen(channel)),
    ):
        with runtime.mutex:
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr(runtime, "spawn", interrupted)
                start()
            start()
    eventually(lambda: subscriber.is_subscribed(channel))
    eventually(lambda: named("ticker") == named("redlock-subscriber") == 1)
    drive(subscriber.close())
    drive(runtime.stop())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # In a finaliser.
def test_a_storm_of_interrupts_costs_the_pool_no_connection(server, cleanup, no_alerts):
    """Their tracebacks are kept, and with them whatever a frame had taken from the pool."""
    armed, caught = [], []

    def handler(number, frame):
        if armed:
            raise armed.pop()

    cleanup.callback(signal.signal, signal.SIGVTALRM, signal.signal(signal.SIGVTALRM, handler))
    cleanup.callback(signal.setitimer, signal.ITIMER_VIRTUAL, 0)
    with Client(server.url) as client:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
        while len(caught) < 40 * FOR_CALLERS:
            try:
                armed.append(KeyboardInterrupt())
                client.lock("x").locked()
                armed.clear()
            except KeyboardInterrupt as error:
                caught.append(error)
        pool = client._session().store.server.topology.node_for(b"")._pool
        assert not client.lock("x").locked()
        assert len(pool.all()) == len(list(iter(pool.take, None))) == 1


def test_a_gevent_timeout_of_any_class_ends_a_request_or_a_wait(server, proxy, program):
    proxy.trap("hold_reply", marker("ACQUIRE"))
    app = program(
        """
        import sys, gevent, redlock_py
        client = redlock_py.Client(sys.argv[1])
        client.start()
        def take(error):
            try:
                with gevent.Timeout(0.2, error):
                    client.lock("x").acquire()
            except BaseException as caught:
                return type(caught).__name__
        print(take(TimeoutError("too slow")))
        with client.lock("x"):
            print(*[gevent.spawn(take, error).get() for error in (None, TimeoutError)])
        """,
        proxy.url,
        prelude="from gevent import monkey; monkey.patch_all()\n",
    )
    assert app.finish() == ["TimeoutError", "Timeout TimeoutError"]
    assert not stored_claims(server.redis)


def test_another_thread_can_wake_an_asyncio_waiter():
    async def main():
        wake_up = LoopSignal()
        waiting = asyncio.create_task(wake_up.wait(10))
        await asyncio.sleep(0)
        await asyncio.to_thread(wake_up.set)  # In debug mode, the loop refuses an unsafe call.
        return await waiting

    assert asyncio.run(main(), debug=True)
