"""After a restart, nothing is granted until the holders that it forgot have had time to hear."""

import concurrent.futures
import contextlib
import re
import time

import pytest

from redlock_py import LockLost, Unavailable
from redlock_py.transport import restarts
from tests.support import eventually
from tests.support.disguise import Disguise, editing_info
from tests.support.proxy import Proxy
from tests.support.servers import HOST
from tests.support.stage import MUTEXES, await_listening, await_queue

NOTICE = 0.7  # For the tests that only need there to be a pause.


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def face():
    return "sync"


@pytest.fixture
def short_notice(monkeypatch):
    monkeypatch.setattr(restarts, "TIME_TO_HEAR", NOTICE)


@pytest.fixture
def long_notice(monkeypatch):
    monkeypatch.setattr(restarts, "TIME_TO_HEAR", 600)


def is_paused(client):
    try:
        with client.lock("another name", timeout=0.1):
            return False
    except Unavailable as error:
        return "has just restarted" in str(error)


def met(client):
    client.ping()
    return client


@pytest.mark.parametrize("face", ["sync", "asyncio"])
@pytest.mark.slow
def test_a_holder_hears_before_any_kind_of_try_takes_its_place(real, server):
    kinds = [kind for kind in MUTEXES if kind != "quorum"]
    holder, rival = real.client(), met(real.client())
    holds = {}
    for kind in kinds:
        (lock := MUTEXES[kind](holder, kind)).acquire()
        holds[kind] = lock.hold
    server.restart()
    tries = {k: real.other(MUTEXES[k](rival, k)).soon.acquire(blocking=False) for k in kinds}
    heard = {}
    for kind, attempt in tries.items():
        attempt.add_done_callback(lambda _, k=kind: heard.update({k: holds[k].lost}))
    assert all(attempt.result(15) for attempt in tries.values())
    eventually(lambda: len(heard) == len(kinds))
    assert all(heard.values())


def test_the_pause_counts_from_when_the_server_could_be_reached(real, server, cleanup):
    proxy = cleanup.enter_context(Proxy(server.port))
    client = met(real.client(proxy.url))
    proxy.go_down()
    server.restart()
    eventually(lambda: server.redis.info("server")["uptime_in_seconds"] >= 3)
    with pytest.raises(Unavailable):
        client.ping()
    proxy.heal()
    assert is_paused(met(client))


def test_a_run_of_once_waits_too(real, server, short_notice):
    client = met(real.client())
    began = time.monotonic()
    server.restart()
    with client.once("x", within=60) as hold:
        assert hold and time.monotonic() - began > NOTICE


def test_holders_renew_release_and_hear_meanwhile(real, server, long_notice):
    client = real.client()
    with client.lock("kept") as kept, client.lock("released"):
        snapshot = server.snapshot()
        with pytest.raises(LockLost), client.lock("forgotten") as forgotten:
            server.restart_from(snapshot)
            eventually(lambda: forgotten.lost)
        assert is_paused(client)
        kept.extend()
        assert kept.pipeline().incr("n").execute() == [1]
    assert not client.list()


def test_a_release_meanwhile_lets_no_waiter_in(real, server, long_notice):
    """The writer would join a reader that the snapshot lacks."""
    client, other = real.client(), real.client()
    with client.rw_lock("x").read, client.rw_lock("y").read:
        waits = [
            real.other(each.rw_lock(name).write).soon.acquire()
            for each, name in ((client, "x"), (other, "y"))
        ]
        await_listening(server.redis, "x"), await_listening(server.redis, "y")
        server.restart_from(server.snapshot())
        assert is_paused(client) and is_paused(other)
        eventually(lambda: len(server.redis.pubsub_channels()) == 2)
    assert not concurrent.futures.wait(waits, timeout=0.3).done


def test_waiters_keep_their_order_whoever_is_back_first(real, server, cleanup, monkeypatch):
    monkeypatch.setattr(restarts, "TIME_TO_HEAR", 3)
    slow = cleanup.enter_context(Proxy(server.port))
    (holder := real.client()).fair_lock("x").acquire()
    locks = [real.other(real.client(url).fair_lock("x")) for url in (slow.url, None, None)]
    waits = []
    for lock in locks:
        waits.append(lock.soon.acquire())
        await_queue(holder, "x", len(waits))
    slow.delay = 0.05
    server.restart()
    for index, lock in enumerate(locks):
        assert waits[index].result(15) and not any(each.done() for each in waits[index + 1 :])
        lock.release()


def test_a_writer_can_still_take_its_read_lock(real, server, short_notice):
    lock = real.client().rw_lock("x")
    with lock.write:
        server.restart_from(server.snapshot())
        assert lock.read.acquire(timeout=10)
        lock.read.release()


@pytest.mark.parametrize("hidden", [rb"^$", rb"rdb_last_load\S+"], ids=["Redis 7", "Redis 6"])
def test_a_new_client_waits_after_a_snapshot_was_loaded_but_not_at_a_first_start(
    real, server, cleanup, long_notice, hidden
):
    hide = editing_info(lambda text: re.sub(hidden, b"", text))
    url = cleanup.enter_context(Disguise(server.port, hide)).url
    assert not is_paused(real.client(url)) and not is_paused(real.client(url))
    server.restart_from(server.snapshot())
    assert is_paused(real.client(url))


def test_a_move_to_a_server_that_has_long_been_up_is_no_restart(real, server, cleanup):
    def age(text):
        return re.sub(rb"uptime_in_seconds:\d+", b"uptime_in_seconds:4", text)

    client = met(real.client(cleanup.enter_context(Disguise(server.port, editing_info(age))).url))
    server.restart()
    assert not is_paused(client)


def test_the_time_that_a_server_takes_to_load_does_not_count(real, server, cleanup):
    shown = {b"uptime_in_seconds": b"60", b"loading": b"0"}

    def edit(text):
        return re.sub(rb"(?m)^(\w+):(\d+)", lambda f: f[1] + b":" + shown.get(f[1], f[2]), text)

    client = met(real.client(cleanup.enter_context(Disguise(server.port, editing_info(edit))).url))
    shown[b"loading"] = b"1"
    server.restart()
    with contextlib.suppress(Unavailable):
        client.ping()
    shown[b"loading"] = b"0"
    assert is_paused(client)


@pytest.mark.parametrize("run_id", [b"", b"run_id:0"])
def test_a_server_without_a_run_id_is_known_by_its_replication_id(
    real, server, cleanup, long_notice, run_id
):
    hide = editing_info(lambda text: re.sub(rb"run_id:\w+", run_id, text))
    client = met(real.client(cleanup.enter_context(Disguise(server.port, hide)).url))
    server.restart()
    real.client().start()  # So that the scripts are no clue.
    assert is_paused(client)


def test_a_server_that_denies_info_gives_a_restart_away_by_forgetting_its_scripts(
    real, start_server, cleanup, long_notice
):
    server = start_server("user app on >secret ~* &* +@all -@dangerous")
    proxy = cleanup.enter_context(Proxy(server.port))
    url = f"redis://app:secret@{HOST}:{proxy.port}"
    clients = [met(real.client(url, replicas=0, allow_eviction=True)) for _ in range(2)]
    proxy.cut()
    assert not any(map(is_paused, clients))
    server.restart()
    assert all(map(is_paused, clients))
