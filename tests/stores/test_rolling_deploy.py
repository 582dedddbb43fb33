"""Earlier releases, taken from git, beside the working tree on the same names."""

import ast
import contextlib
import subprocess
from pathlib import Path

import pytest

from redlock_py import LockLost
from tests.support import eventually
from tests.support.processes import PRELUDE, Program
from tests.support.stage import MUTEXES, await_listening, await_queue, stored_claims

pytestmark = pytest.mark.xdist_group("releases")  # Each is unpacked and compiled once.

RELEASES = {"0.1.0": "11e287c", "0.2.0": "3f91d24"}
LATEST = pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
CHECKOUT = Path(__file__).parents[2]
SERVE = """
import ast, redis
while line := idle():
    say(repr(eval(compile(ast.literal_eval(line), "<test>", "eval"))))
"""
HANDLES = {
    "lock": "client.lock('x')",
    "fair_lock": "client.fair_lock('x')",
    "write": "client.rw_lock('x').write",
    "semaphore": "client.semaphore('x', 1)",
    "pool": "client.semaphore('x', 1)",  # What its users had before.
    "multi_lock": "client.multi_lock('x', 'x+')",
    "simple_lock": "client.simple_lock('x')",
    "redisson_lock": "client.redisson_lock('x')",
    "quorum": "quorum.lock('x')",
}


class Old(Program):
    """A process of the release, which evaluates the expressions that it is sent."""

    def begin(self, expression):
        print(repr(expression), file=self.process.stdin, flush=True)

    def result(self):
        return ast.literal_eval(self.hear())

    def __call__(self, expression):
        self.begin(expression)
        return self.result()


@pytest.fixture(scope="module")
def release(request, tmp_path_factory):
    commit = RELEASES[getattr(request, "param", "0.1.0")]
    command = ["git", "-C", CHECKOUT, "archive", commit, "redlock_py"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no commit {commit}: {archive.stderr.decode()}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return str(folder)


@pytest.fixture
def start_old(release, server, cleanup):
    def start():
        prelude = f"import sys; sys.path.insert(0, {release!r})\n{PRELUDE}"
        old = cleanup.enter_context(contextlib.closing(Old(server.url, SERVE, prelude)))
        assert old("redlock_py.__file__").startswith(release)
        return old

    return start


@pytest.fixture(params=MUTEXES)
def rivals(request, real, nodes, start_old):
    """A handle of the working tree, and an old process that has the same one as `lock`."""
    kind, old, urls = request.param, start_old(), [node.url for node in nodes]
    old(f"bool(quorum := Redlock({urls}))")
    old(f"bool(lock := {HANDLES[kind]})")
    return MUTEXES[kind](real.client(urls if kind == "quorum" else None), "x"), old


def test_each_excludes_the_other_and_hands_over_with_rising_tokens(rivals):
    new, old = rivals
    assert old("lock.acquire()") and new.locked() and not new.acquire(False)
    tokens, waiting = [old("lock.hold.token")], new.soon.acquire()
    old("lock.release()")
    assert waiting.result(15) and old("lock.locked()") and not old("lock.acquire(False)")
    tokens.append(new.hold.token)
    old.begin("lock.acquire(timeout=15)")
    new.release()
    assert old.result() and not new.acquire(False)
    tokens.append(old("lock.hold.token"))
    assert tokens == [None] * 3 or tokens[0] < tokens[1] < tokens[2]


@pytest.mark.parametrize("rivals", ["lock", "fair_lock", "quorum"], indirect=True)
def test_no_update_is_lost_while_both_contend(rivals, server):
    new, old = rivals
    old("bool(data := redis.Redis.from_url(URL))")
    increment = "(lock.acquire(), data.set('n', int(data.get('n') or 0) + 1), lock.release())"
    old.begin(f"len([{increment} for _ in iter(lambda: data.exists('stop'), 1)])")
    eventually(lambda: server.redis.get("n"))
    for _ in range(30):
        with new:
            server.redis.set("n", int(server.redis.get("n")) + 1)
    server.redis.set("stop", 1)
    assert old.result() + 30 == int(server.redis.get("n"))


def test_waiters_of_both_keep_one_order(real, server, start_old):
    client, first, third = real.client(), start_old(), start_old()
    second = real.other(client.fair_lock("x"))
    take = "[(lock := client.fair_lock('x')).acquire(), lock.hold.token, lock.release()][1]"
    with client.fair_lock("x"):
        first.begin(take)
        await_queue(client, "x", 1)
        waiting = second.soon.acquire()
        await_queue(client, "x", 2)
        third.begin(take)
        await_queue(client, "x", 3)
    assert waiting.result(15)
    token = second.hold.token
    second.release()
    assert first.result() < token < third.result()
    assert stored_claims(server.redis) == []


def test_the_release_respects_a_provisional_hold_and_ends_it_in_time(server, program, start_old):
    holder = program("with client.lock('x'): say('held'); idle()\nsay('released')")
    old = start_old()
    holder.hear()
    frozen = program("client.lock('x').acquire()")
    await_listening(server.redis, "x")
    frozen.pause()
    holder.proceed()
    holder.hear()  # On a busy machine, its exit can outlast the provisional hold.
    assert old("[each.pid for each in client.inspect('x').holders]") == [frozen.pid]
    assert not old("client.lock('x').acquire(False)")
    assert old("client.lock('x').acquire(timeout=15)")
    holder.finish()


def test_the_release_leaves_a_pinned_key_pinned_until_it_is_idle(real, server, start_old, cleanup):
    old, key = start_old(), "redlock:{x}"
    old("client.start()")
    cleanup.callback(server.redis.config_set, "maxmemory-policy", "noeviction")
    server.redis.config_set("maxmemory-policy", "volatile-lru")
    with real.client().lock("x"):
        old.begin("client.lock('x').acquire()")
        await_listening(server.redis, "x")
        assert server.redis.ttl(key) == -1
    assert old.result() and server.redis.ttl(key) == -1
    old("client.lock('x').release()")
    assert 0 < server.redis.ttl(key) <= 61


def test_readers_and_permits_are_counted_together(real, start_old):
    client, old = real.client(), start_old()
    assert old("client.rw_lock('r').read.acquire()") and client.rw_lock("r").read.acquire(False)
    assert not real.other(client.rw_lock("r").write).acquire(False)
    assert old("client.semaphore('s', 3).acquire()")
    assert client.semaphore("s", 3, permits=2).acquire(False)
    assert not old("client.semaphore('s', 3).acquire(False)")
    assert old("[len(info.holders) for info in client.list()]") == [2, 2]
    assert [len(info.holders) for info in client.list()] == [2, 2]


def test_each_can_force_the_others_hold(real, server, start_old):
    client, old = real.client(), start_old()
    (lock := client.lock("x")).acquire()
    lock.hold.pipeline().set("written", 1).execute()  # It leaves a field that is new to the other.
    assert old("client.force_release('x')")
    with pytest.raises(LockLost):
        lock.hold.pipeline().set("written", 2).execute()
    assert old("(lock := client.lock('x', ttl=1)).acquire(False)") and client.force_release("x")
    eventually(lambda: old("lock.hold.lost"))
    assert server.redis.get("written") == b"1"


@LATEST
def test_the_release_can_list_and_force_a_pool_and_refuses_its_transfer(real, start_old):
    client, old = real.client(), start_old()
    with client.pool("x", ["a"]) as hold:
        transfer = hold.detach(600)
    assert old("[(each.kind, len(each.holders)) for each in client.list()]") == [("semaphore", 1)]
    assert "whole string" in refusal_of(old, f"client.adopt({transfer!r})")
    assert old("client.force_release('x')") and old("client.semaphore('x', 1).acquire(False)")
    (holder,) = client.inspect("x").holders
    assert (holder.owner, holder.where, holder.item) == ("MainThread#1", None, None)
    with client.pool("x", ["a", "b"]) as hold:
        assert hold.item == "a"


def test_the_release_respects_runs_transfers_and_leaders_and_can_list_them(real, start_old):
    client, old = real.client(), start_old()
    with client.once("a", 600), client.lock("b") as hold:
        transfer = hold.detach(600)
    seen = "[(each.name, each.holders[0].lease_left > 20) for each in client.list()]"
    tries = "[client.lock(name).acquire(False) for name in 'abc']"

    def lead(term):
        return old(seen), old(tries)

    async def async_lead(term):
        return lead(term)

    found = client.election("c", "a value").run(lead if real.face == "sync" else async_lead)
    assert found == ([("a", True), ("b", True), ("c", True)], [False] * 3)
    assert real.redis.ttl("redlock:{a}") > 590
    old.begin("client.lock('b').acquire(timeout=15)")
    await_queue(client, "b", 1)
    with client.adopt(transfer):
        assert start_old()("len(client.inspect('b').holders)") == 1
    assert old.result() and old("client.force_release('a')")
    with client.once("a", 600) as hold:
        assert hold


def test_limiters_latches_and_watchers_are_not_in_the_releases_way(real, start_old):
    client, old = real.client(), start_old()
    assert client.rate_limiter("x", 1, 600).acquire()
    client.latch("x", 2).count_down()
    assert old("client.list()") == [] and old("client.lock('x').acquire(False)")
    watching = real.other(client.lock("x")).soon.wait_free()
    await_queue(client, "x", 1)
    assert old("[len(each.waiters) for each in client.list()]") == [0]
    old("client.lock('x').release()")
    assert watching.result(15) and old("client.lock('x').acquire(False)")
    assert not client.rate_limiter("x", 1, 600).acquire(False) and client.latch("x", 2).count() == 1


def refusal_of(old, call):
    """What `call` raises in the old process."""
    program = f"try:\n  {call}\nexcept Exception as error:\n  raised = str(error)"
    return old(f"(raised := '', exec({program!r}, globals()), raised)[2]")


@LATEST
@pytest.mark.parametrize("grants", [3, 400])
def test_what_the_release_has_spent_still_counts_and_it_is_told_to_upgrade(real, start_old, grants):
    client, old = real.client(), start_old()
    old(f"bool(limiter := client.rate_limiter('x', {2 * grants + 1}, 86400, permits=2))")
    assert old(f"all(limiter.acquire() for _ in range({grants}))")
    assert client.inspect("x").holders[0].permits == 2 * grants  # Looking does not migrate it.
    assert refusal_of(old, "limiter.acquire(False)") == ""

    assert client.rate_limiter("x", 1, 1).spend(timeout=0)  # Another per is another window.
    limiter = client.rate_limiter("x", 2 * grants + 1, 86400, timeout=0)
    assert limiter.spend().remaining == 0 and 86_300 < limiter.spend().retry_after < 87_264
    assert 86_400 < real.redis.ttl("redlock:{x}:rate") < 86_460
    assert "upgrade redlock-toolkit" in refusal_of(old, "limiter.acquire()")
    assert old("client.lock('x').acquire(False)")


@LATEST
def test_each_migrated_permit_comes_back_when_it_would_have(real, start_old):
    old = start_old()
    old("bool(limiter := client.rate_limiter('x', 2, 600))")
    old("(limiter.acquire(), __import__('time').sleep(0.3), limiter.acquire())")
    limiter = real.client().rate_limiter("x", 2, 600, timeout=0)
    both, first = limiter.spend(2).retry_after, limiter.spend(1).retry_after
    assert 590 < first <= both - 0.3 < 600


@LATEST
def test_forcing_the_releases_limiter_leaves_it_usable_by_the_release(real, start_old):
    old = start_old()
    assert old("(limiter := client.rate_limiter('x', 1, 600)).acquire()")
    assert real.client().force_release("x") and old("limiter.acquire(False)")


OLD_RUNS = "client.once('job', 600)(lambda: True)()"


@LATEST
def test_a_run_of_either_release_is_skipped_by_the_other(real, start_old):
    client, old = real.client(), start_old()
    with client.once("job", 600):
        assert not old(OLD_RUNS) and not old("client.lock('job').wait_free(0)")
    assert not old(OLD_RUNS) and old("client.force_release('job')")

    assert old("bool((once := client.once('job', 600)).__enter__())")
    assert client.inspect("job").holders[0].state == "running"
    waiting = real.other(client.once("job", 600, wait=60)).soon._either("__aenter__", "__enter__")()
    await_queue(client, "job", 1)
    old("once.__exit__(None, None, None)")
    assert waiting.result(15) is None and client.inspect("job").holders[0].state == "done"


@LATEST
@pytest.mark.parametrize("old_opens", [False, True])
def test_both_releases_count_one_latch_down(real, start_old, old_opens):
    latch, old = real.client().latch("x", 3), start_old()
    old("(latch := client.latch('x', 3)).count_down('a')")
    assert not any(map(latch.count_down, "ab"))
    assert old("latch.count_down('b') or latch.count()") == 1
    assert old("latch.count_down('c') or True") if old_opens else latch.count_down("c")
    assert latch.wait(0) and old("latch.wait(0)")
