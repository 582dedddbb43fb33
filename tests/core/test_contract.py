"""What every primitive promises, on both faces, on a real server and on fakeredis.

The native kinds and the quorum also run on servers that evict under real memory pressure.
"""

import contextlib
import queue
import time
from datetime import timedelta

import pytest

from redlock_py import ClientClosed, DeadlockError, LockLost, LockTimeout, NotOwner, UnsafeServer
from tests.support import eventually
from tests.support.actors import bare
from tests.support.stage import (
    FOREIGN,
    MUTEXES,
    Stage,
    await_waiters,
    live_claims,
    stored_claims,
)

TTL = 0.6  # Short enough to outlive in a test, long enough for a busy machine to renew.
NOT_REENTRANT = ("semaphore", "pool", "simple_lock")
CASES = [(kind, backend) for kind in MUTEXES for backend in ("redis", "fakeredis")]
CASES.remove(("quorum", "fakeredis"))  # It has no uptime, and no identity.
CASES += [(kind, "evicting") for kind in MUTEXES if kind not in FOREIGN]

under_pressure = pytest.mark.xdist_group("pressure")  # Keeping servers full takes CPU time.


class Subject:
    """One primitive on one stage, with a client of its own and a rival's."""

    def __init__(self, kind, stage, nodes, evicting):
        self.kind, self.stage, self.evicting = kind, stage, evicting
        self.servers = [node.redis for node in nodes] or [stage.redis]
        urls = [node.url for node in nodes] or None
        self.client = stage.client(urls)
        self.rival_client = stage.client(urls)

    def lock(self, name="x", **options):
        return MUTEXES[self.kind](self.client, name, **options)

    def rival(self, name="x", **options):
        """A handle of another client, through a new owner."""
        return self.stage.other(MUTEXES[self.kind](self.rival_client, name, **options))

    def wipe(self):
        for server in self.servers:
            server.flushdb()

    def assert_nothing_left(self):
        eventually(lambda: not any(map(stored_claims, self.servers)))
        assert not live_claims(self.client)


def grouped(case):
    return pytest.param(case, marks=under_pressure) if case[1] == "evicting" else case


def only(wanted):
    cases = [grouped(case) for case in CASES if wanted(case[0])]
    return pytest.mark.parametrize("it", cases, ids="-".join, indirect=True)


reentrant = only(lambda kind: kind not in NOT_REENTRANT)


@pytest.fixture(params=[grouped(case) for case in CASES], ids="-".join)
def it(request, face):
    kind, backend = request.param
    if evicting := backend == "evicting":
        full = request.getfixturevalue("evicting_nodes")
        server, nodes = full[0], full if kind == "quorum" else []
    else:
        server = request.getfixturevalue("server") if backend == "redis" else None
        nodes = request.getfixturevalue("nodes") if kind == "quorum" else []
    with contextlib.closing(Stage(face, server)) as stage:
        yield Subject(kind, stage, nodes, evicting)


def test_a_holder_excludes_other_owners_and_clients_until_it_releases(it):
    lock, rival = it.lock(), it.rival()
    neighbour = it.stage.other(lock)
    assert not lock.locked() and not lock.owned() and lock.hold is None
    with lock as hold:
        assert lock.owned() and it.lock().hold == hold and not hold.lost
        assert rival.locked() and not rival.owned()
        assert not rival.acquire(blocking=False)
        assert not neighbour.acquire(timeout=0)
        assert not rival.acquire(timeout=timedelta(milliseconds=20))
    assert not lock.owned() and not hold.lost
    assert rival.acquire(blocking=False)
    rival.release()
    it.assert_nothing_left()


def test_contenders_take_turns_and_lose_no_update(it):
    locks = [it.stage.other(it.lock()) for _ in range(2)] + [it.rival() for _ in range(2)]
    inside, turns = [], queue.SimpleQueue()

    def ask(lock):
        lock.soon.acquire().add_done_callback(lambda done: (inside.append(lock), turns.put(done)))

    for lock in locks:
        ask(lock)
    for turn in range(16):
        assert turns.get(timeout=15).result()
        time.sleep(0.002)
        (lock,) = inside
        inside.clear()
        lock.release()
        if turn < 12:
            ask(lock)
    it.assert_nothing_left()


def test_release_by_another_owner_is_refused_and_changes_nothing(it):
    lock = it.lock()
    with lock:
        with pytest.raises(NotOwner, match="'x"):
            it.stage.other(lock).release()
        assert lock.owned() and not it.rival().acquire(blocking=False)
    with pytest.raises(NotOwner):
        lock.release()


def test_a_with_that_times_out_raises_and_skips_its_body(it):
    with it.lock(), pytest.raises(LockTimeout, match=r"'x.* not acquired in 0.05 s: .*held by"):
        with it.rival(timeout=0.05):
            pytest.fail("the body ran")
    it.assert_nothing_left()


def test_attempt_runs_once_or_skips(it):
    with it.lock().attempt() as hold, it.rival().attempt() as second:
        assert hold is not None and second is None
    with pytest.raises(KeyError), it.lock().attempt():
        raise KeyError
    it.assert_nothing_left()


@reentrant
def test_an_owner_reenters_through_any_handle_and_keeps_its_token(it):
    with it.lock() as outer:
        token = outer.token
        with it.lock(ttl=0.05, renew=False) as inner:
            assert inner == outer and inner.token == token
        time.sleep(0.1)  # The nested ttl has no say.
        assert not outer.lost and not it.rival().acquire(blocking=False)
    it.assert_nothing_left()


@only(lambda kind: kind in NOT_REENTRANT)
def test_an_owner_that_would_wait_for_itself_is_told_at_once(it):
    with it.lock(), pytest.raises(DeadlockError, match="'x'"):
        it.lock().acquire()
    it.assert_nothing_left()


@only(lambda kind: kind in NOT_REENTRANT)
def test_a_try_that_would_wait_for_itself_is_busy(it):
    with it.lock():
        assert it.lock().acquire(blocking=False) is False
        with it.lock().attempt() as hold:
            assert hold is None
        with pytest.raises(LockTimeout, match="this very owner"), it.lock(timeout=0):
            pass
    it.assert_nothing_left()


def test_a_fixed_lease_that_ran_out_can_be_taken_afresh(it):
    lock = it.lock(ttl=TTL, renew=False)
    lock.acquire()
    old = lock.hold
    eventually(lambda: old.lost)
    assert it.lock().acquire(blocking=False)
    with pytest.raises(LockLost):
        old.release()
    assert lock.owned() and not it.rival().acquire(blocking=False)
    lock.release()
    assert lock.hold is None
    it.assert_nothing_left()


@reentrant
def test_as_owner_lets_another_thread_or_task_reenter(it):
    with it.lock() as hold:
        helper = it.stage.actor()
        with helper(hold).as_owner(), helper(it.lock(timeout=0)) as inner:
            assert inner == hold
        assert not helper(it.lock()).acquire(blocking=False)


def test_a_hold_can_be_released_once_from_anywhere(it):
    lock = it.lock()
    lock.acquire()
    hold = it.stage.other(lock.hold)
    hold.release()
    assert not lock.owned()
    with pytest.raises(NotOwner):
        hold.release()
    with pytest.raises(NotOwner):
        hold.extend()
    it.assert_nothing_left()


def test_tokens_grow_across_release_expiry_and_data_loss(it):
    tokens = []

    def take(**options):
        lock = it.rival(**options)
        assert lock.acquire()
        tokens.append(lock.hold.token)
        return lock

    take().release()
    take(ttl=0.2, renew=False)
    take().release()
    it.wipe()
    take()
    if it.kind in FOREIGN:
        assert tokens == [None] * 4
    else:
        assert tokens == sorted(set(tokens)) and tokens[-1] < 2**53


def test_the_watchdog_keeps_a_lease_for_many_ttls(it):
    with it.lock(ttl=TTL) as hold:
        assert not it.rival().acquire(timeout=2.2 * TTL)
        hold.check()


@pytest.mark.parametrize("options", [{"renew": False}, {"max_hold": 0.2}], ids=str)
def test_a_lease_that_is_not_renewed_is_lost_before_anyone_else_enters(it, options):
    lock, told = it.lock(ttl=0.3, **options), queue.SimpleQueue()
    with pytest.raises(LockLost, match=next(iter(options))) as caught, lock as hold:
        hold.on_lost(told.put)
        rival = it.rival()
        assert rival.acquire(timeout=10)
        assert hold.lost and not lock.owned()
        assert hold == told.get(timeout=10)
        with pytest.raises(LockLost):
            hold.extend()
        with pytest.raises(LockLost):
            it.lock().acquire()
    assert caught.value.reason and not caught.value.interrupted
    assert told.empty()
    rival.release()  # The stale release has left the new holder alone.


def test_a_deleted_key_is_a_loss_and_the_name_can_be_taken_again(it):
    lock, told = it.lock(ttl=TTL), queue.SimpleQueue()
    lock.acquire()
    hold = lock.hold
    it.wipe()
    with it.stage.other(it.lock(ttl=TTL)) as second:
        eventually(lambda: hold.lost)
        hold.on_lost(told.put)  # Also called if it is lost already.
        assert hold == told.get(timeout=10)
        with pytest.raises(LockLost, match="no longer has it"):
            lock.release()
        second.extend()


def test_a_loss_that_only_the_release_finds_is_still_reported(it):
    told = queue.SimpleQueue()
    with pytest.raises(LockLost), it.lock() as hold:
        hold.on_lost(told.put)
        it.wipe()
    assert hold.lost and hold == told.get(timeout=10)


def test_an_exception_leaving_the_block_wins_and_carries_the_loss(it):
    with pytest.raises(KeyError) as caught, it.lock():
        it.wipe()
        raise KeyError("mine")
    (note,) = caught.value.__notes__
    assert "was lost" in note


def test_extend_lengthens_a_lease_and_nothing_shortens_it(it):
    with it.lock(ttl=TTL, renew=False) as hold:
        hold.extend(20)
        hold.extend(0.05)
        assert not it.rival().acquire(timeout=TTL + 0.1)
        hold.check()


def test_an_owner_that_ends_without_releasing_is_not_renewed(it, caplog):
    careless = it.stage.actor()
    lock = careless(it.lock(ttl=TTL))
    assert lock.acquire()
    careless.end()
    with pytest.raises(NotOwner):
        it.stage.me(lock).release()
    assert it.rival().acquire(timeout=15)
    eventually(lambda: "no longer renewed" in caplog.text)


class Service:
    """Its callback leads back to its own handle and hold."""

    def __init__(self, lock, told):
        lock.acquire()
        self.lock, self.hold, self.told = bare(lock), bare(lock.hold), told
        self.hold.on_lost(self.stop)

    def stop(self, hold):
        self.told.put(hold)


@pytest.mark.usefixtures("small_heap")
def test_a_callback_that_refers_to_its_hold_does_not_keep_it_for_an_ended_owner(it):
    starter, told = it.stage.actor(), queue.SimpleQueue()
    service = Service(starter(it.lock(ttl=TTL)), told)
    starter.end()
    assert not it.rival().acquire(timeout=1.5 * TTL)
    del service
    assert told.get(timeout=10).lost and it.rival().acquire(timeout=10)


def test_a_hold_can_be_released_after_its_owner_has_ended(it):
    starter = it.stage.actor()
    lock = starter(it.lock())
    lock.acquire()
    hold = it.stage.me(lock.hold)
    starter.end()
    assert not it.rival().acquire(blocking=False)
    hold.release()


def test_close_ends_waits_frees_finished_holds_and_spares_running_ones(it):
    it.lock("mine").acquire()
    ended = it.stage.actor()
    ended(it.lock("ended")).acquire()
    ended.end()
    running = it.stage.other(it.lock("running"))
    running.acquire()
    waiting = it.stage.other(it.lock("running")).soon.acquire()
    await_waiters(it.client, 1)

    it.client.close()
    with pytest.raises(ClientClosed):
        waiting.result(15)
    assert it.rival("mine").acquire(timeout=5) and it.rival("ended").acquire(timeout=5)
    assert running.hold.lost and not it.rival("running").acquire(blocking=False)
    with pytest.raises(LockLost, match="closed"):
        running.release()
    with pytest.raises(ClientClosed, match="'x"):
        it.lock().acquire()


def test_any_text_is_a_name_of_its_own(it):
    names = ["a{b}c", "a%7Bb%7Dc", "{}x", "}", "a b\r\n", "*", "state", "é✓\0", "%s", "n" * 1023]
    for name in names:
        assert it.lock(name).acquire(blocking=False)
    for name in names:
        assert it.rival(name).locked()
        it.lock(name).release()
    it.assert_nothing_left()


def test_every_key_expires_unless_it_is_in_use_and_could_be_evicted(it):
    def lives():
        keys = [(server, key) for server in it.servers for key in server.scan_iter()]
        return [server.pttl(key) for server, key in keys if key != b"redlock:search"]

    with it.lock():
        rival = it.rival()
        waiting = rival.soon.acquire(timeout=10)
        await_waiters(it.rival_client, 1)
        in_use = lives()
    assert in_use and all(life == -1 if it.evicting else 0 < life <= 61_000 for life in in_use)
    assert waiting.result()
    rival.release()
    if it.kind != "quorum":  # Its withdrawn votes may leave tombstones, which pin for 50 s.
        eventually(lambda: all(life != -1 and life <= 61_000 for life in lives()))


@under_pressure
def test_the_pressure_evicts_a_held_lock_only_if_its_key_has_an_expiry(evicting_nodes, cleanup):
    server = evicting_nodes[0]
    client = cleanup.enter_context(contextlib.closing(Stage("sync", server))).client()
    with client.lock("pinned", ttl=TTL) as pinned:
        for _ in range(3):
            with pytest.raises(LockLost), client.lock("exposed", ttl=TTL) as exposed:
                assert server.redis.expire("redlock:{exposed}", 3600)
                eventually(lambda: exposed.lost)
        pinned.extend()


@under_pressure
@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_format_is_refused_on_a_server_that_evicts(kind, face, evicting_nodes, cleanup):
    stage = cleanup.enter_context(contextlib.closing(Stage(face, evicting_nodes[0])))
    with pytest.raises(UnsafeServer, match="allow_eviction"):
        MUTEXES[kind](stage.client(), "x").acquire()
    assert not stage.redis.keys()
