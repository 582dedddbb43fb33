"""However many fields a name has, each script touches only so many, and the answers stay right."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from redlock_py import Client, LockLost
from redlock_py.stores.native.admin import FORCE
from redlock_py.stores.native.watching import HoldsEnded
from tests.support import crowds, eventually
from tests.support.disguise import Disguise
from tests.support.stage import await_waiters

CROWD = 4000
MOST_FIELDS = 2500
KEY = "redlock:{x}"
NAMES = [f"x{n}" for n in range(12)]  # On which page a field falls is a matter of chance.


@pytest.fixture
def client(server, cleanup):
    """Its every script is metered."""
    redis, touched = server.redis, []

    def size():
        return redis.hlen(KEY) + redis.hlen(f"{KEY}:latch")

    def answer(words, forward):
        if words[0] != b"EVALSHA":
            return forward()
        with one_at_a_time:
            before = size()
            redis.config_resetstat()
            reply, stats = forward(), redis.info("commandstats")
            calls = {name.removeprefix("cmdstat_"): each["calls"] for name, each in stats.items()}
            read = calls.get("hget", 0) + 100 * calls.get("hscan", 0)
            touched.append(read + before * calls.get("hgetall", 0))
        return reply

    one_at_a_time = threading.Lock()
    with Client(cleanup.enter_context(Disguise(server.port, answer)).url) as client:
        yield client
    assert touched and max(touched) < MOST_FIELDS


@pytest.mark.parametrize("call", ["try", "wait", "locked", "once", "wait_free"])
def test_the_leases_of_a_crowd_that_has_died_are_in_nobodys_way(server, client, call):
    crowds.arrive(server.redis, "x", CROWD)
    crowds.grow_old(server.redis, KEY, 601)
    lock = client.lock("x")
    calls = {
        "try": lambda: lock.acquire(False),
        "wait": lambda: lock.acquire(timeout=15),
        "locked": lambda: not lock.locked(),
        "once": client.once("x", 60)(lambda: True),
        "wait_free": lambda: lock.wait_free(0),
    }
    assert calls[call]()


def test_one_that_lives_among_them_is_found(server, client):
    crowds.arrive(server.redis, "x", 1, ttl=6000)
    crowds.arrive(server.redis, "x", CROWD)
    crowds.grow_old(server.redis, KEY, 601)
    lock = client.lock("x")
    assert not lock.wait_free(0) and not lock.acquire(False)
    assert len(client.inspect("x").holders) == 1


def test_a_sweep_that_was_left_half_done_long_ago_is_done_again(server, client):
    crowds.arrive(server.redis, "x", CROWD)
    server.redis.hset(KEY, "tidy", 1)
    with client.rw_lock("x").read:
        pass
    cursor = server.redis.hget(KEY, "tidy")
    assert cursor.startswith(b"-")
    crowds.grow_old(server.redis, KEY, 610)
    server.redis.hset(KEY, "tidy", cursor)
    assert client.lock("x").acquire(False)


def test_a_crowd_is_listed_whole_and_forced_whole(server, client):
    crowds.arrive(server.redis, "x", CROWD)
    crowds.arrive(server.redis, "x", 500, kind="f", alive=False)
    assert sorted(each.pid for each in client.inspect("x").holders) == list(range(CROWD))
    assert client.force_release("x") and client.lock("x").acquire(False)


def test_a_large_hash_that_cannot_be_read_is_mended(server, client):
    crowds.arrive(server.redis, "x", CROWD)
    server.redis.hset(KEY, "state", "text")
    assert client.force_release("x") and client.inspect("x") is None
    assert client.lock("x").acquire(False) and client.lock("x").locked()


@pytest.mark.parametrize("ahead", ["killed writers", "readers"])
def test_a_waiter_behind_a_crowd_gets_its_turn(server, client, ahead):
    with ThreadPoolExecutor() as pool, client.lock("x"):
        kind, alive = ("r", True) if ahead == "readers" else ("f", False)
        crowds.arrive(server.redis, "x", CROWD, kind=kind, alive=alive)
        waiting = pool.submit(client.rw_lock("x").read.acquire, timeout=15)
        await_waiters(client, 1)
    assert waiting.result(15)


@pytest.mark.parametrize("order", ["by client", "random", "backwards"])
def test_waiters_get_their_places_back_for_a_few_reads_each(server, order):
    crowds.arrive(server.redis, "x", 1, kind="f")
    draw = random.Random(1)
    tickets = [10**15 + each for each in sorted(draw.sample(range(10**7), 2000))]
    returning = {
        "by client": [each for client in range(4) for each in tickets[client::4]],
        "random": draw.sample(tickets, len(tickets)),
        "backwards": tickets[::-1],
    }
    server.redis.config_resetstat()
    crowds.arrive(server.redis, "x", 2000, kind="f", tickets=returning[order])
    assert server.redis.info("commandstats")["cmdstat_hget"]["calls"] < 40 * len(tickets)
    fields, queued = server.redis.hgetall(KEY), []
    after = fields[b"queue"].split()[1]
    while after != b"-":
        _, _, _, ticket, _, after, _ = fields[after].split(b" ", 6)
        queued.append(int(ticket))
    assert queued == tickets


def test_one_whose_place_is_far_from_any_signpost_gets_there_in_steps(server):
    crowds.arrive(server.redis, "x", 1, kind="f")
    ticket = crowds.arrive(server.redis, "x", CROWD, kind="f")[-10][1]
    replies = [crowds.arrive(server.redis, "x", 1, kind="f", tickets=[ticket])[0] for _ in range(4)]
    assert (replies[0][0], replies[-1][:2]) == (b"again", [b"queued", ticket])


def test_a_large_latch_forgets_its_ids_as_it_opens(server, client):
    crowds.count_down(server.redis, "x", CROWD, range(CROWD - 1))
    assert client.latch("x", CROWD).count_down("last")
    assert [*server.redis.hscan_iter(f"{KEY}:latch", "#*", 9999)] == [(b"#last", b"i 0 ,opened")]


@pytest.mark.parametrize("first", ["count_down", "wait"])
def test_and_before_the_next_latch_begins(server, client, first):
    crowds.count_down(server.redis, "x", CROWD + 1, range(CROWD))
    assert client.force_release("x")
    latch = client.latch("x", 100)
    latch.wait(0.01) if first == "wait" else latch.count_down(0)
    for each in range(50):
        latch.count_down(each)
    assert latch.count() == 50


def test_the_janitor_unpins_what_crowds_have_left(server, request, cleanup):
    cleanup.callback(server.redis.config_set, "maxmemory-policy", "noeviction")
    server.redis.config_set("maxmemory-policy", "volatile-lru")
    for name in "xy":
        crowds.arrive(server.redis, name, CROWD, pin="pin")
        crowds.grow_old(server.redis, f"redlock:{{{name}}}", 700)
    client = request.getfixturevalue("client")

    def tidied():
        with client.lock("other"):
            return all(server.redis.ttl(f"redlock:{{{name}}}") != -1 for name in "xy")

    eventually(tidied)


@contextlib.contextmanager
def interrupted(server, script, key, action):
    """A client whose first call of this script for this key is followed by the action."""
    actions = [action]

    def answer(words, forward):
        reply = forward()
        if words[:4] == [b"EVALSHA", script.sha, b"1", key.encode()] and actions:
            actions.pop()()
        return reply

    with Disguise(server.port, answer) as disguise, Client(disguise.url) as client:
        yield client
    assert not actions


def half_swept(server, client, name, ttl):
    """A reader that has died, among tombstones whose sweep a release has left half done."""
    crowds.arrive(server.redis, name, 1, ttl=ttl)
    with client.rw_lock(name).read:
        crowds.leave_tombstones(server.redis, key := f"redlock:{{{name}}}", 2600)
        server.redis.hset(key, "tidy", 1)
    assert server.redis.hget(key, "tidy").startswith(b"-")


def test_a_lease_that_ends_in_a_break_of_the_sweep_is_in_nobodys_way(server, client):
    for name in NAMES:
        half_swept(server, client, name, ttl=1)
    time.sleep(1.1)
    assert [name for name in NAMES if client.lock(name).locked()] == []


def test_a_sweep_that_goes_on_in_another_server_misses_no_dead_holder(start_server):
    """Each server process has an order of its own for the fields, so the cursor is void."""
    (replica := start_server()).follow(primary := start_server())
    with Client(primary.url) as client:
        for name in NAMES:
            half_swept(primary, client, name, ttl=1)
    replica.redis.execute_command("REPLICAOF", "NO", "ONE")
    time.sleep(1.1)
    with Client(replica.url) as client:
        assert all(client.lock(name).acquire(timeout=10) for name in NAMES)


def test_a_run_that_ends_between_the_pages_of_a_forced_release_has_been_forced(server, cleanup):
    other = cleanup.enter_context(Client(server.url))
    for name in NAMES:
        (run := other.once(name, 600)).__enter__()
        crowds.leave_tombstones(server.redis, key := f"redlock:{{{name}}}", CROWD)
        arguments = (0, server.redis.time()[0] * 10**6 + 2 * 10**6, "p", "inbox:", 0, "")
        assert server.redis.eval(FORCE.body, 1, key, *arguments)[3]  # It has more pages to do.
        with pytest.raises(LockLost):
            run.__exit__(None, None, None)
        assert other.inspect(name) is None


@pytest.mark.parametrize("adopted", [False, True])
def test_a_hold_that_is_transferred_between_the_pages_is_not_passed(server, cleanup, adopted):
    other = cleanup.enter_context(Client(server.url))

    def come_and_go(name):  # So that the hold is not the newest, which needs no search.
        with Client(server.url) as third, third.rw_lock(name).read:
            pass

    def transfer(name, hold):
        ticket = hold.detach(60)
        if adopted:
            other.adopt(ticket).acquire()
        come_and_go(name)

    for name in NAMES:
        (lock := other.rw_lock(name).read).acquire()
        crowds.leave_tombstones(server.redis, key := f"redlock:{{{name}}}", 3000)
        come_and_go(name)
        move = partial(transfer, name, lock.hold)
        with interrupted(server, HoldsEnded.SCRIPT, key, move) as client:
            assert not client.lock(name).wait_free(0)
