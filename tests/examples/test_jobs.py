"""The recipes for jobs, each run by several processes. myapp.py is the work that they do."""

import re
import sys
import sysconfig
import time

import pytest

from tests.examples.conftest import PIPES, TIMEOUT, await_waiters
from tests.support.docs import ROOT


def result(process):
    output, errors = process.communicate(timeout=TIMEOUT)
    return process.returncode, output, errors


# A scheduled job.

FIRE_NOW = """
import datetime, runpy
from apscheduler import events

scheduler = runpy.run_path("scheduler.py")["scheduler"]
(job,) = scheduler.get_jobs()
job.modify(next_run_time=datetime.datetime.now(datetime.UTC))
ended = events.EVENT_JOB_EXECUTED | events.EVENT_JOB_ERROR
scheduler.add_listener(lambda event: print(event.exception, flush=True), ended)
scheduler.start()
"""


def test_apscheduler_skips_a_job_that_another_host_is_running_or_has_run(python, work, tmp_path):
    (tmp_path / "fire_now.py").write_text(FIRE_NOW)
    first = python("fire_now.py", **PIPES)
    assert work.begun(1) == first.pid
    assert python("fire_now.py", **PIPES).stdout.readline() == "None\n"
    work.end(1)
    assert first.stdout.readline() == "None\n"
    assert python("fire_now.py", **PIPES).stdout.readline() == "None\n"
    assert work.callers == [first.pid]


@pytest.fixture
def cron(python, server, tmp_path):
    """Starts the crontab's command as cron does: in a shell, with a bare environment."""
    page = (ROOT / "docs/recipes.md").read_text()
    crontab = re.search(r"```crontab\n(.*?)```", page, re.DOTALL)[1]
    crontab = crontab.replace("redis://localhost:6379/0", server.url)
    *settings, line = crontab.replace("/opt/app", str(tmp_path)).splitlines()
    assert "%" not in line  # cron would take it for a line break.
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    environment |= dict(each.split("=", 1) for each in settings)
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/bin").symlink_to(sysconfig.get_path("scripts"))
    (tmp_path / "report.sh").write_text("#!/bin/sh\necho written\n")
    (tmp_path / "report.sh").chmod(0o755)
    shell = ("/bin/sh", "-c", line.split(maxsplit=5)[5])
    return lambda: python("", program=shell, env=environment, **PIPES)


def test_three_crontabs_that_fire_apart_run_the_job_once_and_skip_in_silence(cron):
    hosts = [cron()]
    for _ in range(2):
        time.sleep(1.5)
        hosts.append(cron())
    assert sorted(map(result, hosts)) == [(0, "", ""), (0, "", ""), (0, "written\n", "")]


# A singleton service.


def test_a_singleton_finishes_its_batch_on_sigterm_before_its_successor_begins(
    python, work, client
):
    leader = python("relay.py", **PIPES)
    assert work.begun(1) == leader.pid
    successor = python("relay.py", **PIPES)
    await_waiters(client, "outbox-relay", 1)
    standby = python("relay.py", **PIPES)
    await_waiters(client, "outbox-relay", 2)

    leader.terminate()
    standby.terminate()
    assert result(standby) == (0, "", "")
    time.sleep(0.5)  # Time for a successor that should not begin to do so.
    assert client.election("outbox-relay").leader().pid == leader.pid
    assert work.callers == [leader.pid]

    work.end(1)
    assert result(leader) == (0, "", "")
    assert leader.pid not in [each.pid for each in client.inspect("outbox-relay").holders]
    work.begun(2)
    assert work.callers == [leader.pid, successor.pid]


# A cache.


@pytest.fixture
def misses(python, work, client):
    """The process that is filling the cache, and three that wait for it."""
    arguments = {"program": (sys.executable, "-c", "import cache; print(cache.prices())"), **PIPES}
    readers = {each.pid: each for each in (python("", **arguments) for _ in range(4))}
    filler = readers.pop(work.begun(1))
    await_waiters(client, "fill:prices", 3)
    return filler, list(readers.values())


def test_one_caller_fills_the_cache_and_the_others_read_its_value(misses, work):
    filler, waiters = misses
    work.end(1, "42")
    assert [result(each) for each in (filler, *waiters)] == [(0, "b'42'\n", "")] * 4
    assert work.callers == [filler.pid]


@pytest.mark.parametrize("fate", ["fails", "dies"])
def test_one_waiter_fills_the_cache_if_the_first_caller_does_not(misses, work, fate):
    filler, waiters = misses
    if fate == "fails":
        work.end(1, "fail")
        assert "the work failed" in result(filler)[2]
    else:
        filler.kill()
    work.end(2, "43")
    assert [result(each) for each in waiters] == [(0, "b'43'\n", "")] * 3
    assert len(work.callers) == 2


def test_a_caller_that_lost_the_lock_does_not_overwrite_the_cache(misses, work, client, server):
    filler, waiters = misses
    client.force_release("fill:prices")
    work.end(2, "new")
    assert [result(each) for each in waiters] == [(0, "b'new'\n", "")] * 3
    work.end(1, "old")
    assert "LockLost" in result(filler)[2]
    assert server.redis.get("prices") == b"new"
