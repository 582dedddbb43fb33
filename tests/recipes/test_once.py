import asyncio
import signal
import threading
import time

import pytest

import redlock_py.asyncio
from redlock_py import DeadlockError, LockError, LockLost, LockTimeout, Unavailable, current_hold
from redlock_py.recipes.once import BaseOnce, NotBegun
from tests.support import eventually
from tests.support.actors import bare
from tests.support.stage import await_waiters, marker, stored_claims

STEP = marker("ACQUIRE", "once")  # Of either: the first reserves the name, and the second begins.


def runs(client, name="job", within=60, **keywords):
    with client.once(name, within, **keywords) as hold:
        return hold is not None


def entering(stage, client, **keywords):
    """A future of the hold that another owner gets on entering the block, which it never leaves."""
    once = stage.actor()(client.once("job", 60, **keywords))
    return once.soon._either("__aenter__", "__enter__")()


def states(client):
    info = client.inspect("job")
    return [each.state for each in info.holders] if info else []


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


@pytest.mark.parametrize("error", [RuntimeError(), SystemExit(1), SystemExit("why")])
@pytest.mark.parametrize("retry_failed", [False, True])
def test_a_failed_run_is_repeated_only_if_that_was_asked_for(stage, retry_failed, error):
    client = stage.client()
    with pytest.raises(type(error)), client.once("job", 60, retry_failed=retry_failed):
        raise error
    assert runs(client, retry_failed=retry_failed) is retry_failed
    assert not runs(client, retry_failed=retry_failed)


@pytest.mark.parametrize("retry_failed", [False, True])
def test_so_is_a_killed_one(real, program, retry_failed):
    job = program(f"with client.once('job', 60, ttl=0.5, {retry_failed=}): say('in'); idle()")
    job.hear()
    job.kill()
    client = real.client()
    assert client.lock("job").wait_free(15)
    assert states(client) == ([] if retry_failed else ["dead"])
    assert runs(client) is retry_failed


def test_a_caller_that_may_retry_takes_over_a_failure_but_not_a_success(stage):
    client = stage.client()
    with pytest.raises(RuntimeError), client.once("job", 60):
        raise RuntimeError
    assert runs(client, retry_failed=True)
    assert states(client) == ["done"] and not runs(client, retry_failed=True)


@pytest.mark.parametrize("code", [0, None])
def test_a_clean_exit_is_a_success(stage, code):
    client = stage.client()
    with pytest.raises(SystemExit), client.once("job", 60, retry_failed=True):
        raise SystemExit(code)
    assert states(client) == ["done"]


def test_a_run_that_the_process_exits_under_has_failed(real, program):
    program("client.once('job', 60, ttl=0.5).__enter__()").finish()
    assert states(client := real.client()) == ["failed"] and not runs(client)


def test_a_run_shows_its_state_and_only_a_skip_after_a_bad_end_warns(stage, caplog):
    client, other = stage.client(), stage.client()
    with client.once("job", 60):
        assert states(other) == ["running"] and not runs(other)
    assert states(other) == ["done"] and not runs(other) and not caplog.text
    client.force_release("job")
    with pytest.raises(RuntimeError), client.once("job", 60):
        raise RuntimeError
    assert states(other) == ["failed"] and not runs(other)
    assert "'job') is skipped, though its last run failed" in caplog.text


def test_a_run_that_was_taken_for_dead_can_still_say_how_it_ended(stage, caplog):
    client = stage.client()
    with pytest.raises(LockLost), client.once("job", 60, ttl=0.2, max_hold=0.01):
        eventually(lambda: states(client) == ["dead"])
        assert not runs(stage.client()) and "its last run fell silent" in caplog.text
    assert states(client) == ["done"]


@pytest.mark.parametrize("retry_failed", [False, True])
@pytest.mark.parametrize("fails", [False, True])
def test_a_waiter_runs_only_if_the_run_failed_and_may_be_retried(stage, fails, retry_failed):
    client, standby = stage.client(), stage.client()
    (once := client.once("job", 60, retry_failed=retry_failed)).__enter__()
    waits = [entering(stage, standby, wait=60, retry_failed=retry_failed) for _ in range(2)]
    await_waiters(standby, 2)
    once.__exit__(*((RuntimeError, RuntimeError(), None) if fails else (None,) * 3))
    if fails and retry_failed:  # One of them takes over, and the other waits for that one.
        eventually(lambda: any(each.done() for each in waits))
        await_waiters(standby, 1)
        assert [bool(each.result()) for each in waits if each.done()] == [True]
    else:
        assert [each.result(15) for each in waits] == [None, None]


@pytest.mark.parametrize(
    ("ending", "retry_failed", "takes_over"),
    [
        *[("done", each, False) for each in (False, True)],
        *[(ending, each, each) for ending in ("failed", "dead") for each in (False, True)],
        *[(ending, False, True) for ending in ("not begun", "forced")],
    ],
)
def test_so_it_is_if_the_run_has_outlasted_its_window(real, ending, retry_failed, takes_over):
    client, standby = real.client(), real.client()
    short = {"ttl": 0.6, "max_hold": 0.01} if ending == "dead" else {}
    (once := client.once("job", 0.05, **short)).__enter__()
    waiting = entering(real, standby, wait=60, retry_failed=retry_failed)
    await_waiters(standby, 1)
    time.sleep(0.06)
    if ending == "forced":
        client.force_release("job")
    elif ending != "dead":
        error = {"done": None, "failed": RuntimeError(), "not begun": NotBegun()}[ending]
        once.__exit__(error and type(error), error, None)
    assert bool(waiting.result(15)) is takes_over


def test_a_standby_takes_over_from_a_host_that_is_killed(real, program):
    job = program("with client.once('job', 60, ttl=0.5, retry_failed=True): say('in'); idle()")
    job.hear()
    waiting = entering(real, client := real.client(), wait=60, retry_failed=True)
    await_waiters(client, 1)
    job.kill()
    assert waiting.result(15)


@pytest.mark.parametrize("wait", [0, 0.05])
def test_a_wait_that_runs_out_is_told_from_a_run_that_is_over(stage, wait):
    client = stage.client()
    with client.once("job", 60), pytest.raises(LockTimeout, match=r"'job'.* held by"):
        runs(stage.client(), wait=wait)
    assert not runs(client, wait=wait)


def test_a_wait_does_not_poll(real, proxy):
    with real.client().once("job", 60):
        waiting = entering(real, real.client(proxy.url), wait=60)
        eventually(lambda: real.redis.pubsub_numsub("redlock:{job}:watch")[0][1])
        time.sleep(0.3)
    assert waiting.result(15) is None and proxy.count(STEP) == 2


def test_a_wait_for_an_ordinary_lock_ends_in_a_run(stage):
    client = stage.client()
    with stage.client().lock("job"):
        waiting = entering(stage, client, wait=60)
        await_waiters(client, 1)
    assert waiting.result(15)


def test_its_own_owner_cannot_wait_for_a_run(stage):
    client = stage.client()
    with client.once("job", 60), pytest.raises(DeadlockError):
        runs(client, wait=60)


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
        ({"within": 1, "timeout": 1}, TypeError, "takes within, retry_failed, wait"),
        ({"within": 1, "wait": -2}, ValueError, "wait must be"),
        ({"within": 1, "wait": True}, TypeError, "wait must be"),
        ({"within": 1, "retry_failed": 1}, TypeError, "retry_failed must be"),
    ],
)
def test_bad_arguments_are_refused(real, keywords, error, text):
    with pytest.raises(error, match=text):
        real.client().once("job", **keywords)


@pytest.mark.parametrize("trigger", [(STEP, 0), (STEP, 1), (marker("KEEP"), 0)], ids=range(3))
@pytest.mark.parametrize("action", ["lose_reply", "lose_request", "stall"])
@pytest.mark.parametrize("retry_failed", [False, True])
def test_a_request_that_is_sent_twice_changes_nothing(real, proxy, trigger, action, retry_failed):
    client = real.client(proxy.url)
    client.start()
    trap = proxy.trap(action, *trigger)
    assert runs(client, retry_failed=retry_failed) and trap.sprung.is_set()
    if action == "stall":
        trap.deliver()
    (ran,) = client.inspect("job").holders
    assert ran.held_for + ran.lease_left == pytest.approx(60) and ran.state == "done"


def cut_off_after(step, real, proxy, client, **keywords):
    """Call `once`, and lose the network just as the server has taken this step."""
    client.start()
    trap = proxy.trap("hold_reply", STEP, skip=step - 1)
    trying = entering(real, client, **keywords)
    trap.wait()
    proxy.go_down()
    return trying


def test_it_rides_out_a_server_that_is_down_when_the_process_starts(real, proxy, caplog):
    proxy.go_down()
    trying = entering(real, real.client(proxy.url))
    eventually(lambda: "still trying" in caplog.text)
    proxy.heal()
    assert trying.result(15)


def test_or_a_url_that_still_leads_to_the_old_primary(real, start_server, proxy, caplog):
    (demoted := start_server()).follow(start_server())
    primary, proxy.target = proxy.target, demoted.port
    trying = entering(real, real.client(proxy.url))
    eventually(lambda: "read-only replica" in caplog.text)
    proxy.target = primary
    assert trying.result(15)


def test_one_of_the_hosts_that_meet_a_stall_runs(real, start_server):
    server = start_server()
    hosts = [real.client(server.url) for _ in range(3)]
    hosts[0].start()
    server.process.send_signal(signal.SIGSTOP)
    threading.Timer(2.3, server.process.send_signal, [signal.SIGCONT]).start()
    tries = [entering(real, each) for each in hosts]
    assert sorted(each.result(15) is not None for each in tries) == [False, False, True]


@pytest.mark.parametrize("step", [1, 2])
def test_an_outage_that_outlasts_the_lease_does_not_lose_the_run(real, proxy, step):
    trying = cut_off_after(step, real, proxy, client := real.client(proxy.url), ttl=0.5)
    onlooker = real.client()
    eventually(lambda: states(onlooker) == ([] if step == 1 else ["dead"]))
    proxy.heal()
    assert trying.result(15) and states(client) == ["running"]


def test_a_caller_that_meets_a_reservation_waits_and_runs_if_that_lapses(real, proxy):
    trying = cut_off_after(1, real, proxy, real.client(proxy.url, ttl=0.5))
    assert runs(real.client())
    with pytest.raises(Unavailable) as caught:
        trying.result(15)
    assert "force_release" not in str(caught.value)


def test_it_skips_as_soon_as_that_run_begins(real, proxy):
    (first := real.client(proxy.url)).start()
    trap, client = proxy.trap("hold_reply", STEP), real.client()
    trying = entering(real, first)
    trap.wait()
    assert states(client) == [None]
    waiting = entering(real, client)
    await_waiters(client, 1)
    free = real.other(client.lock("job")).soon.wait_free()
    await_waiters(client, 2)
    (messages := real.redis.pubsub()).subscribe("redlock:{job}:watch")
    trap.go.set()
    assert trying.result(15) and waiting.result(15) is None
    eventually(lambda: messages.get_message(ignore_subscribe_messages=True))
    messages.close()
    with pytest.raises(TimeoutError):  # To `wait_free`, the reservation and the run are one hold.
        free.result(0.1)


def test_a_second_step_that_arrives_after_its_caller_has_gone_counts_nothing(real, proxy, program):
    trap = proxy.trap("stall", STEP, skip=1)
    job = program(
        "client.start(); say('up'); idle(); client.once('job', 60, ttl=0.5).__enter__()", proxy.url
    )
    job.hear()
    proxy.refusing = True
    job.proceed()
    trap.wait()
    job.kill()
    eventually(lambda: not states(real.client()))
    trap.deliver()
    assert runs(real.client())


def test_a_run_that_was_counted_and_never_began_says_so_and_is_taken_back(real, proxy):
    trying = cut_off_after(2, real, proxy, real.client(proxy.url, ttl=0.3))
    with pytest.raises(Unavailable, match=r"has not begun.* call force_release\(\)"):
        trying.result(15)
    client = real.client()
    eventually(lambda: states(client) == ["dead"])
    time.sleep(0.4)  # Past the ttl, after which an ordinary lock needs no release.
    proxy.heal()
    eventually(lambda: runs(client))


def test_so_does_one_whose_grant_arrives_too_late(real, proxy):
    (client := real.client(proxy.url, ttl=0.3)).start()
    trap, trying = proxy.trap("hold_reply", STEP, skip=1), entering(real, client)
    trap.wait()
    time.sleep(0.35)
    trap.go.set()
    with pytest.raises(Unavailable, match=r"took longer.* call force_release\(\)"):
        trying.result(15)


def test_a_cancel_at_that_moment_says_so_in_the_log(server, proxy, caplog):
    async def main():
        async with redlock_py.asyncio.Client(proxy.url) as client:
            trap = proxy.trap("hold_reply", STEP, skip=1)
            trying = asyncio.create_task(client.once("job", 60).__aenter__())
            await asyncio.to_thread(trap.wait)
            trying.cancel()
            await asyncio.wait([trying])
            return await client.inspect("job")

    assert asyncio.run(main()) is None and "call force_release()" in caplog.text


def test_a_script_that_ends_in_an_outage_stays_to_record_its_success(real, proxy, program):
    job = program("with client.once('job', 60, retry_failed=True): say('in'); idle()", proxy.url)
    job.hear()
    proxy.go_down()
    job.proceed()
    time.sleep(0.7)
    proxy.heal()
    job.finish()
    assert states(real.client()) == ["done"]


@pytest.mark.parametrize("forgotten", [False, True])
def test_that_exit_raises_only_if_the_server_has_lost_the_run(real, proxy, forgotten):
    (once := real.client(proxy.url).once("job", 60)).__enter__()
    trap = proxy.trap("hold_reply", marker("KEEP"))
    leaving = once.soon.__getattr__("__exit__" if real.face == "sync" else "__aexit__")(*[None] * 3)
    trap.wait()
    proxy.go_down()
    if forgotten:
        real.redis.flushall()
    time.sleep(0.3)
    proxy.heal()
    assert isinstance(leaving.exception(15), LockLost if forgotten else type(None))


def test_an_interrupt_on_the_way_in_takes_the_run_back(client, monkeypatch):
    def interrupted(once, block):
        begin(once, block)
        raise KeyboardInterrupt

    once, begin = client.once("job", 60), BaseOnce._begin
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BaseOnce, "_begin", interrupted)
        once.__enter__()
    with once as hold:
        assert hold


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
