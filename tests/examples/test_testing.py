"""The suite in docs/testing.md, and what that page says of isolation and of test clocks."""

import asyncio
import contextlib
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import freezegun
import pytest
import time_machine

import redlock_py.asyncio
from redlock_py import Client, LockLost
from tests.support.docs import ROOT, examples, file_name
from tests.support.stage import await_waiters

# Each of two runs needs the server to be clear of what the other one left.
LEAVES_STATE = """
import orders, pytest

@pytest.mark.parametrize("run", [1, 2])
def test_it_starts_afresh(run):
    assert orders.send_digest() == "sent"
    assert [orders.may_send_sms() for _ in range(3)] == [True, True, False]
    assert orders.locks.latch("ready", 2).count() == 2
    orders.locks.latch("ready", 2).count_down()
    with orders.locks.lock("export").attempt() as hold:
        hold.detach(600)
"""


def test_the_pages_suite_passes_and_its_fixture_isolates_tests(tmp_path):
    for example in examples(ROOT / "docs/testing.md", ""):
        (tmp_path / file_name(example)).write_text(example)
    (tmp_path / "test_state.py").write_text(LEAVES_STATE)
    command = [sys.executable, "-m", "pytest", "-W", "error"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and " 9 passed" in result.stdout, result.stdout


@pytest.fixture
def url():
    return f"embedded://{uuid.uuid4()}"


@contextlib.contextmanager
def under_time_machine():
    with time_machine.travel("2030-01-01", tick=False) as clock:
        yield clock.shift


@contextlib.contextmanager
def under_freezegun(**keywords):
    with freezegun.freeze_time("2030-01-01", **keywords) as clock:
        yield clock.tick


@pytest.fixture(params=[under_time_machine, under_freezegun])
def frozen(request, url):
    """Makes a context with a frozen clock, the function that moves it, and two clients."""

    @contextlib.contextmanager
    def context():
        with request.param() as advance, Client(url) as client, Client(url) as rival:
            yield advance, client, rival

    return context


def runs(client, within):
    with client.once("job", within) as hold:
        return bool(hold)


def test_under_a_frozen_clock_only_the_clients_time_passes(frozen):
    with frozen() as (_, client, rival):
        limiter, lock = client.rate_limiter("sms", 1, 0.1), client.lock("x", ttl=0.5, renew=False)
        assert runs(client, 0.1) and limiter.acquire(False) and lock.acquire()
        assert lock.hold.wait_lost(15) and lock.hold.remaining == 0
        assert not rival.lock("x").acquire(timeout=0.1)
        assert not runs(client, 0.1) and not limiter.acquire(timeout=0.1)


def test_a_jump_reopens_windows_and_rate_limiters_when_it_passes_their_end(frozen):
    with frozen() as (advance, client, _):
        limiter = client.rate_limiter("sms", 1, 3600)
        for seconds, is_open in (0, True), (3599, False), (2, True):
            advance(seconds)
            assert (runs(client, 3600), limiter.acquire(False)) == (is_open, is_open)


@pytest.mark.parametrize("renew", [True, False])
def test_a_jump_past_a_lease_ends_it_on_the_server_but_not_on_the_clients_clock(frozen, renew):
    with frozen() as (advance, client, rival):
        with pytest.raises(LockLost, match="server no longer has it"):
            with client.lock("x", ttl=600, renew=renew) as hold:
                advance(599)
                assert hold.remaining > 400 and not rival.lock("x").acquire(False)
                advance(601)
                assert rival.lock("x").acquire(False)


def test_a_jump_does_not_end_a_wait(frozen):
    with frozen() as (advance, client, rival), ThreadPoolExecutor(1) as pool:
        with rival.lock("x", ttl=86_400):
            waiting = pool.submit(client.lock("x").acquire, timeout=60)
            await_waiters(client, 1)
            advance(3600)
            time.sleep(0.1)
        assert waiting.result()


@pytest.mark.parametrize(
    "clock",
    [under_time_machine, lambda: under_freezegun(real_asyncio=True)],
    ids=["time-machine", "freezegun"],
)
def test_the_asyncio_client_times_out_in_real_time_while_its_server_follows_the_clock(clock, url):
    async def scenario(advance):
        async with redlock_py.asyncio.Client(url) as client:
            limiter = client.rate_limiter("sms", 1, 3600)
            assert await limiter.acquire() and not await limiter.acquire(timeout=0.1)
            advance(3601)
            assert await limiter.acquire(False)

    with clock() as advance:
        asyncio.run(scenario(advance))


def test_without_real_asyncio_freezegun_keeps_a_wait_from_timing_out(url):
    async def scenario(rival):
        async with redlock_py.asyncio.Client(url) as client:
            with rival.lock("x"):
                waiting = asyncio.create_task(client.lock("x").acquire(timeout=0.6))
                await asyncio.to_thread(time.sleep, 0.9)
                assert not waiting.done()
            waiting.cancel()
            await asyncio.wait([waiting])

    with under_freezegun(), Client(url) as rival:
        asyncio.run(scenario(rival))


@pytest.mark.parametrize("travel", [time_machine.travel, freezegun.freeze_time])
def test_competing_clients_are_all_served_on_a_clock_that_ticks(travel, url):
    async def compete():
        async with redlock_py.asyncio.Client(url) as client:
            for _ in range(3):
                async with client.lock("x", timeout=30):
                    await asyncio.sleep(0.03)

    async def scenario():
        await asyncio.gather(compete(), compete(), compete())

    with travel("2030-01-01", tick=True):
        asyncio.run(scenario())


def test_a_real_server_ignores_the_test_clock(server):
    with under_time_machine() as advance, Client(server.url) as client:
        assert runs(client, 3600)
        advance(7200)
        assert not runs(client, 3600)


def test_under_a_frozen_clock_no_client_keeps_a_lock_from_the_others(url):
    async def work():
        async with redlock_py.asyncio.Client(url) as client:
            for _ in range(3):
                async with client.lock("x", timeout=5):
                    await asyncio.sleep(0.02)
        return "served"

    async def main():
        return await asyncio.gather(work(), work(), work())

    with under_time_machine():
        assert asyncio.run(main()) == ["served"] * 3


def test_freezegun_does_not_stop_the_clients_clock_on_a_system_without_boot_time(program):
    code = """
        import freezegun, redlock_py.runtime
        with freezegun.freeze_time("2030-01-01"):
            print(redlock_py.runtime.system_clock() < 10**9)
    """
    prelude = "import time; vars(time).pop('CLOCK_BOOTTIME', None)\n"
    assert program(code, prelude=prelude).finish() == ["True"]
