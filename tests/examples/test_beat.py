"""The recipe for Celery beat: its shell lines, with a real beat and a broker of its own."""

import itertools
import json
import os
import re
import signal
import sysconfig
from ast import literal_eval

import pytest

from tests.examples.conftest import TIMEOUT, await_waiters
from tests.support import eventually
from tests.support.docs import ROOT

PROJ = """
import datetime, os
from celery import Celery
from celery.schedules import crontab

began = datetime.datetime.now(datetime.UTC)
start = datetime.datetime(2030, 1, 1, int(os.environ["HOUR"]), tzinfo=datetime.UTC)

class App(Celery):
    def now(self):
        return start + (datetime.datetime.now(datetime.UTC) - began)

app = App(broker=os.environ["BROKER"])
sender = [os.environ["SENDER"], os.getpid()]
app.conf.beat_schedule = {
    "tick": {"task": "tick", "schedule": 0.1, "args": sender},
    "nightly": {"task": "nightly", "schedule": crontab(hour=3, minute=0), "args": sender},
}
"""


class Hosts:
    def __init__(self, python, folder, server, broker):
        self._python, self._broker = python, broker
        (folder / "proj.py").write_text(PROJ)
        page = (ROOT / "docs/recipes.md").read_text()
        script = re.search(r"```sh\n([^`]*redlock run beat[^`]*)```", page)[1]
        self.script = script.replace("redis://localhost:6379/0", server.url)

    def start(self, name, hour=0):
        """Run the recipe under a supervisor, with a clock that starts at this hour."""
        script = self.script.replace("--ttl 10s", "--ttl 2s")
        path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
        settings = {"PATH": path, "BROKER": self._broker.url, "SENDER": name, "HOUR": str(hour)}
        shell = ("/bin/sh", "-c", f"while :; do {script} sleep 0.1; done")
        return self._python("", program=shell, env=os.environ | settings)

    def sent(self, task="tick"):
        """The host and process that sent each such task, oldest first."""
        queue = reversed(self._broker.redis.lrange("celery", 0, -1))
        headers = [json.loads(each)["headers"] for each in queue]
        return [tuple(literal_eval(each["argsrepr"])) for each in headers if each["task"] == task]

    def await_beat(self, wanted=lambda host, pid: True):
        """Wait until such a beat has sent the last three ticks."""

        def found():
            ticks = self.sent()[-3:]
            return ticks and ticks.count(ticks[0]) == 3 and wanted(*ticks[0]) and ticks[0]

        return eventually(found, TIMEOUT)


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def hosts(python, tmp_path, server, start_server):
    return Hosts(python, tmp_path, server, start_server())


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True


def test_one_beat_schedules_through_a_kill_and_a_lost_lease(hosts, client, server):
    supervisors = {name: hosts.start(name) for name in "ab"}
    first, _ = hosts.await_beat()
    await_waiters(client, "beat", 1)

    os.killpg(supervisors[first].pid, signal.SIGKILL)
    _, cut_off = hosts.await_beat(lambda host, _: host != first)

    server.pause()
    eventually(lambda: has_ended(cut_off), TIMEOUT)
    server.resume()
    hosts.await_beat(lambda _, pid: pid != cut_off)
    turns = [beat for beat, _ in itertools.groupby(hosts.sent())]
    assert len(turns) == len(set(turns))  # No beat sent anything after its successor had.


def test_a_host_that_gets_the_lock_back_does_not_send_what_came_due_meanwhile(hosts, client):
    supervisor = hosts.start("early", hour=2)
    hosts.await_beat()
    os.killpg(supervisor.pid, signal.SIGTERM)
    eventually(lambda: client.inspect("beat") is None, TIMEOUT)
    hosts.start("late", hour=4)  # In the same folder. Another host would have sent it at three.
    hosts.await_beat(lambda host, _: host == "late")
    assert hosts.sent("nightly") == []
