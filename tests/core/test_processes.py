"""Real processes that are killed, frozen, interrupted and forked."""

import signal

import pytest

from redlock_py import Client
from tests.support import eventually
from tests.support.stage import await_listening, await_queue, marker, stored_claims

QUEUE_UP = """
for _ in range({count}):
    threading.Thread(target=client.fair_lock("x").acquire, daemon=True).start()
idle()
"""


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.mark.parametrize(
    "lock", ["lock('x', ttl=1)", "rw_lock('x', ttl=1).read", "semaphore('x', 2, permits=2, ttl=1)"]
)
def test_a_killed_holder_costs_one_lease(client, program, lock):
    holder = program(f"client.{lock}.acquire(); say('held'); idle()")
    holder.hear()
    assert not client.lock("x").acquire(timeout=1.2)
    holder.kill()
    assert client.lock("x").acquire(timeout=10)


def test_killed_waiters_are_skipped_by_the_release_itself(real, program):
    client = real.client()
    with client.lock("x"):
        doomed = program(QUEUE_UP.format(count=50))
        await_queue(client, "x", 50)
        await_listening(real.redis, "x")
        living = real.other(client.fair_lock("x"))
        waiting = living.soon.acquire()
        await_queue(client, "x", 51)
        doomed.kill()
        eventually(lambda: len(real.redis.pubsub_channels()) <= 1)
    assert len(stored_claims(real.redis)) == 1
    assert waiting.result(15)


def test_the_delays_of_frozen_waiters_do_not_add_up(server, client, program):
    with client.lock("x"):
        sleepers = [program(QUEUE_UP.format(count=10)) for _ in range(4)]
        await_queue(client, "x", 40)
        await_listening(server.redis, "x", 4)
        for each in sleepers:
            each.pause()
    assert client.fair_lock("x").acquire(timeout=7)  # At 2 s each, they would need 80 or 8.
    for each in sleepers:  # One of them wakes to an offer that has lapsed.
        each.resume()
    await_queue(client, "x", 40)


def test_a_holder_frozen_past_its_lease_writes_and_frees_nothing(server, client, program):
    holder = program("""
        try:
            with client.lock("x", ttl=1) as hold:
                say("held"); idle()
                say(hold.lost)
                hold.pipeline().set("stock", "stale").execute()
        except LockLost:
            say("lost")
    """)
    holder.hear()
    holder.pause()
    with client.lock("x", timeout=10) as hold:
        holder.proceed()
        holder.resume()
        assert holder.finish() == ["True", "lost"]
        hold.extend()
    assert server.redis.get("stock") is None


def test_only_a_dead_readers_share_expires(client, program):
    code = "client.rw_lock('x', ttl=1).read.acquire(); say('held'); idle()"
    readers = [program(code) for _ in range(3)]
    for reader in readers:
        reader.hear()
    readers.pop().kill()
    eventually(lambda: len(client.inspect("x").holders) == 2)
    assert not client.lock("x").acquire(timeout=1.5)
    assert {each.pid for each in client.inspect("x").holders} == {each.pid for each in readers}


@pytest.mark.parametrize("script", ["ACQUIRE", "RELEASE"])
@pytest.mark.parametrize("lock", ["lock('x')", "multi_lock('x', 'y', 'z')"])
def test_an_interrupt_in_mid_request_leaves_nothing(server, proxy, program, script, lock):
    action = "hold_reply" if script == "ACQUIRE" else "swallow"
    many = script == "ACQUIRE" and lock.startswith("multi")
    trap = proxy.trap(action, marker("ACQUIRE_MANY" if many else script))
    victim = program(
        f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with client.{lock}:
                pass
        except KeyboardInterrupt:
            say("interrupted", client.lock("x").owned())
        idle()
        """,
        proxy.url,
    )
    trap.wait()
    victim.process.send_signal(signal.SIGINT)
    assert victim.hear() == "interrupted False"
    eventually(lambda: not stored_claims(server.redis))


def test_a_normal_exit_frees_what_no_running_code_holds(client, program):
    leaver = program(
        """
        client.lock("main").acquire()
        taken = threading.Event()
        def run(): client.lock("daemon").acquire(); taken.set(); time.sleep(60)
        threading.Thread(target=run, daemon=True).start()
        taken.wait()
        """,
        flags=["-X", "dev"],
    )
    leaver.finish()
    assert [info.name for info in client.list()] == ["daemon"]
    assert "Traceback" not in leaver.errors and "Warning" not in leaver.errors


def test_an_exit_frees_a_lock_that_was_just_handed_to_a_daemon_thread(client, program):
    program("""
        from redlock_py.core.wait_queue import Waiter
        Waiter.hand_off = lambda *args: None  # The thread does not get to run again.
        with client.lock("x"):
            threading.Thread(target=client.lock("x").acquire, daemon=True).start()
            while not client._session().wait_queue.lines:
                time.sleep(0.01)
    """).finish()
    assert client.list() == []


def test_a_late_release_hands_nothing_to_a_waiter_that_has_died(server, proxy, client, program):
    doomed = program(
        """
        with client.lock("x"):
            threading.Thread(target=client.lock("x").acquire, daemon=True).start()
            idle()
        """,
        proxy.url,
    )
    await_listening(server.redis, "x")
    trap = proxy.trap("stall", marker("RELEASE"))
    proxy.refusing = True
    doomed.proceed()
    trap.wait()
    doomed.kill()
    eventually(lambda: not server.redis.pubsub_channels())
    trap.deliver()
    assert client.list() == []


def test_an_exit_frees_a_quorum_lock_though_no_thread_can_start(nodes, program):
    leaver = program(f"""
        import _thread
        Redlock({[node.url for node in nodes]}).lock("x").acquire()
        while any(each.name == "redlock-sender" for each in threading.enumerate()):
            time.sleep(0.05)
        def refuse(*args): raise RuntimeError("can't create new thread at interpreter shutdown")
        _thread.start_new_thread = refuse
    """)
    leaver.finish()
    assert leaver.errors == "" and not any(stored_claims(node.redis) for node in nodes)


def test_an_exit_does_not_wait_for_a_server_that_hangs(proxy, program):
    leaver = program(
        "[client.lock(str(n)).acquire() for n in range(200)]; say(); idle()", proxy.url
    )
    leaver.process.stdout.readline()
    proxy.silent = True
    leaver.proceed()
    assert leaver.process.wait(30) == 0  # A second for each would be 200.


def test_a_forked_child_holds_nothing_and_renews_its_own(program):
    parent = program("""
        lock = client.lock("x", ttl=1)
        with lock as hold:
            if os.fork() == 0:
                say(hold.lost, lock.owned(), lock.acquire(timeout=0.05))
                try:
                    lock.release()
                except NotOwner:
                    say("not owner")
                with client.lock("y", ttl=1):
                    time.sleep(1.5)
                say("renewed")
                sys.exit()
            say("child", os.wait()[1], lock.locked(), hold.lost)
    """)
    assert parent.finish() == ["True False False", "not owner", "renewed", "child 0 True False"]


@pytest.mark.usefixtures("no_alerts")
def test_a_child_neither_renews_nor_keeps_alive_its_dead_parents_claims(server, client, program):
    with client.lock("queue"):
        parent = program("""
            client.lock("x", ttl=1).acquire()
            threading.Thread(target=client.lock("queue").acquire, daemon=True).start()
            idle()
            if os.fork() == 0:
                say("forked"); idle(); os._exit(0)
            time.sleep(60)
        """)
        await_listening(server.redis, "queue")
        parent.proceed()
        parent.hear()
        parent.kill()
        eventually(lambda: not server.redis.pubsub_channels())
        assert client.lock("x").acquire(timeout=10)


def test_fair_order_holds_across_processes(client, program):
    code = "with client.fair_lock('x') as hold: say(hold.token)"
    with client.lock("x"):
        programs = []
        for _ in range(4):
            programs.append(program(code))
            await_queue(client, "x", len(programs))
    tokens = [int(each.hear()) for each in programs]
    assert tokens == sorted(tokens)
