"""Forks that run none of Python's hooks, as uWSGI's."""

import sys

import pytest

from redlock_py import Client
from tests.support import eventually
from tests.support.processes import AS_UWSGI_MASTER, PRELUDE
from tests.support.stage import await_listening

FORKING = """
import asyncio, ctypes, redlock_py.asyncio
def fork():
    # A thread that is running at a bare fork can hang the child, so let them all fall asleep.
    time.sleep(0.1)
    return ctypes.PyDLL(None).fork()
def connections():
    return {each["id"] for each in spy.client_list()}
import redis
spy = redis.from_url(URL)
"""


@pytest.fixture
def forking(program):
    return lambda code, **keywords: program(code, prelude=PRELUDE + FORKING, **keywords)


def test_whatever_a_child_calls_first_it_uses_no_connection_of_its_parent(forking, nodes):
    parent = forking(f"""
        import socket
        quorum = Redlock({[node.url for node in nodes]})
        client.start(), quorum.start()
        numbers = [int(each) for each in os.listdir("/dev/fd") if os.path.exists("/dev/fd/" + each)]
        inherited = {{os.fstat(number).st_ino for number in numbers}}
        sendall = socket.socket.sendall
        def checked(sock, data):
            if os.fstat(sock.fileno()).st_ino in inherited:
                os._exit(1)
            return sendall(sock, data)
        for call in (
            client.list, client.close, client.lock("x").locked, client.lock("x").acquire,
            lambda: client.inspect("x"), lambda: client.force_release("x"),
            quorum.lock("x").locked, quorum.close,
        ):
            if fork() == 0:
                socket.socket.sendall = checked
                call()
                os._exit(0)
            say(os.wait()[1], client.lock("y").locked(), quorum.lock("y").locked())
    """)
    assert parent.finish() == ["0 False False"] * 8


def test_no_thread_of_a_child_runs_on_before_the_reset_is_complete(forking):
    parent = forking("""
        from redlock_py.runtime import forks
        forks.in_child.insert(0, lambda: time.sleep(0.2))
        with client.lock("x") as hold:
            if fork() == 0:
                seen = []
                threads = [threading.Thread(target=lambda: seen.append(hold.lost)) for _ in "abcd"]
                [each.start() for each in threads], [each.join() for each in threads]
                say(seen)
                os._exit(0)
            os.wait()
    """)
    assert parent.finish() == ["[True, True, True, True]"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tell")
def test_a_child_with_its_ancestors_process_id_notices_too(forking):
    parent = forking("""
        with client.lock("x") as hold:
            pid = os.getpid()
            if fork() == 0:
                os.getpid = lambda: pid
                say(hold.lost)
                sys.exit()
            os.wait()
            hold.extend()
    """)
    assert parent.finish() == ["True"]


def test_a_child_that_only_exits_leaves_the_parent_its_holds_and_connections(forking):
    parent = forking("""
        client.lock("x").acquire()
        before = connections()
        if fork() == 0:
            sys.exit()
        say(os.wait()[1], client.lock("x").locked(), before <= connections())
    """)
    assert parent.finish() == ["0 True True"]


@pytest.mark.parametrize("fork", ["fork", "os.fork"])
def test_a_child_that_leaves_the_event_loop_releases_nothing_of_its_parents(forking, fork):
    parent = forking(f"""
        async def main():
            lock = redlock_py.asyncio.Client(URL).lock("x")
            await lock.acquire()
            if {fork}() == 0:
                return
            os.wait()
            say(client.lock("x").locked())
            os._exit(0)
        asyncio.run(main())
    """)
    assert parent.finish() == ["True"]


def test_a_wait_that_goes_on_in_a_child_does_not_give_up_the_parents_place(server, forking):
    with Client(server.url) as client, client.lock("x"):
        parent = forking("""
            import signal
            def split(*_):
                if os.fork():
                    say(os.wait()[1]); idle()
            signal.signal(signal.SIGUSR1, split)
            threading.Thread(target=lambda: (idle(), os.kill(os.getpid(), signal.SIGUSR1))).start()
            try:
                client.lock("x", ttl=3600).acquire()
            except ClientClosed:
                os._exit(0)
        """)
        await_listening(server.redis, "x")
        parent.proceed()
        assert parent.hear() == "0"
        assert len(client.inspect("x").waiters) == 1


def test_a_child_keeps_the_files_that_it_opened_in_place_of_its_parents_sockets(forking, tmp_path):
    parent = forking(f"""
        client.start()
        if fork() == 0:
            os.closerange(3, 50)
            files = [open("{tmp_path}/log", "ab", buffering=0) for _ in range(10)]
            client.lock("x").acquire()
            [each.write(b".") for each in files]
            os._exit(0)
        os.wait()
    """)
    parent.finish()
    assert (tmp_path / "log").read_text() == "." * 10


@pytest.mark.usefixtures("no_alerts")
def test_a_child_does_not_keep_a_closed_asyncio_client_subscribed(server, forking):
    with Client(server.url) as client, client.lock("x"):
        parent = forking("""
            async def main():
                async with redlock_py.asyncio.Client(URL) as locks:
                    while not spy.pubsub_channels():
                        await locks.lock("x").acquire(timeout=0.05)
                    if fork() == 0:
                        idle(); os._exit(0)
                say("closed"); os.wait()
            asyncio.run(main())
        """)
        parent.hear()
        eventually(lambda: not server.redis.pubsub_channels())
        parent.finish()


def test_a_uwsgi_master_that_has_released_its_locks_has_no_thread_left(forking, nodes):
    parent = forking(f"""
        {AS_UWSGI_MASTER}
        for locks in client, Redlock({[node.url for node in nodes]}):
            with locks.lock("x") as hold:
                hold.on_lost(print)
            say(len(sys._current_frames()))
        with Client(URL).lock("x"):
            client.lock("x").acquire(timeout=0.2)
        say(len(sys._current_frames()))
        with client.lock("x", ttl=0.9):
            time.sleep(1.2)
    """)
    assert parent.finish() == ["1", "1", "1"]


def test_any_other_process_starts_no_thread_for_each_lock(program):
    code = """
        started, start = [], threading.Thread.start
        threading.Thread.start = lambda thread: started.append(thread) or start(thread)
        for _ in range(10):
            with client.lock("x"):
                time.sleep(0.01)
        say(len(started))
    """
    assert program(code).finish() == ["1"]
