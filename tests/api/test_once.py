import time

import pytest

from redlock_py import DeadlockError, LockError, LockLost, Unavailable, current_hold
from tests.support import eventually
from tests.support.actors import bare
from tests.support.stage import marker, stored_claims


def runs(client, name="job", within=60, **keywords):
    with client.once(name, within, **keywords) as hold:
        return hold is not None


def test_only_the_first_caller_runs_also_after_it_has_finished(stage):
    first, second = stage.client(), stage.client()
    with first.once("job", within=60) as hold:
        assert hold.token
        assert not runs(second) and not runs(first)
    assert not runs(second) and not runs(first)
    assert runs(second, "another job")


def test_the_window_counts_from_the_start_of_the_run(stage):
    client = stage.client()
    with client.once("job", within=60):
        time.sleep(0.1)
    info = client.inspect("job")
    (ran,) = info.holders
    assert (info.kind, ran.depth) == ("once", 0)
    assert ran.held_for >= 0.1 and ran.held_for + ran.lease_left == pytest.approx(60)


def test_it_runs_again_once_the_window_is_over(stage):
    client = stage.client()
    with client.once("job", within=0.2) as hold:
        first = hold.token
    eventually(lambda: runs(client, within=0.2))
    with client.lock("job") as hold:
        assert hold.token >= first + 400_000  # Tokens are the server's microseconds.


def test_a_run_that_outlasts_its_window_is_renewed_and_then_frees_the_name(stage):
    client = stage.client()
    with client.once("job", within=0.05, ttl=0.9):
        time.sleep(1.1)
        assert not runs(stage.client())
    assert stored_claims(stage.redis) == []


@pytest.mark.parametrize("error", [RuntimeError, SystemExit])
@pytest.mark.parametrize("retry_failed", [False, True])
def test_a_failed_run_is_repeated_only_if_that_was_asked_for(stage, retry_failed, error):
    client = stage.client()
    with pytest.raises(error), client.once("job", 60, retry_failed=retry_failed):
        raise error
    assert runs(client, retry_failed=retry_failed) is retry_failed
    assert not runs(client, retry_failed=retry_failed)


@pytest.mark.parametrize("retry_failed", [False, True])
def test_so_is_a_killed_one(real, program, retry_failed):
    job = program(f"with client.once('job', 60, ttl=0.5, {retry_failed=}): say('in'); idle()")
    job.hear()
    job.kill()
    time.sleep(0.6)
    assert runs(real.client()) is retry_failed


def test_a_run_that_the_process_exits_under_stays_done(real, program):
    program("client.once('job', 60, ttl=0.5).__enter__()").finish()
    assert not runs(real.client())


def test_force_release_clears_it(stage):
    client = stage.client()
    assert runs(client) and client.force_release("job")
    with pytest.raises(LockLost), client.once("job", 60):
        assert client.force_release("job")
    assert runs(client)


def test_max_hold_ends_the_hold_but_not_the_window(stage):
    client = stage.client()
    with pytest.raises(LockLost), client.once("job", 60, ttl=0.2, max_hold=0.05) as hold:
        assert hold.wait_lost(15)
    assert not runs(client)


def test_a_run_and_a_lock_of_one_name_exclude_each_other(stage):
    client = stage.client()
    with client.lock("job"):
        assert not runs(client)
    with client.once("job", 60), client.lock("job"):
        assert not stage.other(client.lock("job")).acquire(False)


def test_one_object_serves_blocks_that_overlap(stage):
    client = stage.client()
    once = client.once("job", 60, retry_failed=True)
    with once as hold:
        with stage.other(once) as skipped, once as nested:
            assert skipped is nested is None
        assert client.inspect("job").holders[0].depth == 1 and not hold.lost


def test_the_decorator_names_the_run_from_the_arguments(stage):
    client = stage.client()

    def digest(day):
        return day, (current_hold() or stage.library.current_hold()).name

    async def async_digest(day):
        return digest(day)

    decorate = bare(client).once("digest:{day}", within=60)
    send = decorate(digest if stage.face == "sync" else async_digest)
    results = [stage.me.run(lambda day=day: send(day)) for day in (1, 1.0, 2)]
    assert results == [(1, "digest:1"), None, (2, "digest:2")]
    with pytest.raises(TypeError, match="async def"):
        decorate(async_digest if stage.face == "sync" else digest)
    with pytest.raises(TypeError, match="generator"):
        decorate(lambda day: (yield))


@pytest.mark.parametrize(
    ("keywords", "error", "text"),
    [
        ({"within": 0}, ValueError, "within must be"),
        ({"within": "1h"}, TypeError, "within must be"),
        ({"within": 1, "timeout": 1}, TypeError, "never waits"),
        ({"within": 1, "retry_failed": 1}, TypeError, "retry_failed must be"),
    ],
)
def test_bad_arguments_are_refused(real, keywords, error, text):
    with pytest.raises(error, match=text):
        real.client().once("job", **keywords)


@pytest.mark.parametrize("script", ["ACQUIRE", "KEEP"])
@pytest.mark.parametrize("action", ["lose_reply", "lose_request", "stall"])
@pytest.mark.parametrize("retry_failed", [False, True])
def test_a_request_that_is_sent_twice_changes_nothing(real, proxy, script, action, retry_failed):
    client = real.client(proxy.url)
    client.start()
    trap = proxy.trap(action, marker(script))
    assert runs(client, retry_failed=retry_failed) and trap.sprung.is_set()
    if action == "stall":
        trap.deliver()
    (ran,) = client.inspect("job").holders
    assert ran.held_for + ran.lease_left == pytest.approx(60) and ran.depth == 0


def test_a_run_that_never_began_does_not_use_up_the_window(real, proxy):
    client = real.client(proxy.url, ttl=0.3)
    client.start()
    trap = proxy.trap("hold_reply", marker("ACQUIRE"))
    trying = client.once("job", 60).soon._either("__aenter__", "__enter__")()
    trap.wait()
    proxy.go_down()
    with pytest.raises(Unavailable):
        trying.result(15)
    time.sleep(0.6)  # Past the ttl, after which an ordinary lock needs no release.
    proxy.heal()
    eventually(lambda: runs(real.client()))


def test_a_run_cannot_be_detached_or_waited_for_by_its_own_owner(stage):
    client = stage.client()
    with client.once("job", 60) as hold:
        with pytest.raises(LockError, match="cannot be detached"):
            hold.detach(60)
        with pytest.raises(DeadlockError):
            client.lock("job").wait_free()
        waiting = stage.other(client.lock("job")).soon.wait_free()
        eventually(lambda: client.inspect("job").waiters)
    assert waiting.result(15)
