import contextlib
import os
import shutil
import signal
import subprocess
import sys
from subprocess import PIPE

import pytest

from redlock_py import Client
from tests.support import eventually
from tests.support.docs import ROOT, examples, file_name

TIMEOUT = 60
PIPES = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "text": True}


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture
def python(server, tmp_path, cleanup):
    """Starts Python with these arguments, in a folder that has every recipe."""
    for example in examples(ROOT / "docs/recipes.md", server.url):
        (tmp_path / file_name(example)).write_text(example)

    def stop(process):
        with process, contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def start(arguments, program=(sys.executable,), **keywords):
        command = [*program, *arguments.split()]
        process = subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **keywords)
        cleanup.callback(stop, process)
        return process

    return start


class Work:
    """The calls of myapp's functions. Each blocks until the test ends it."""

    def __init__(self, db):
        self._db = db

    @property
    def callers(self):
        return [int(pid) for pid in self._db.lrange("calls", 0, -1)]

    def begun(self, number):
        """Wait for the call with this number, counting from 1, and return its process's id."""
        return eventually(lambda: self.callers[number - 1 :], TIMEOUT)[0]

    def end(self, number, outcome="done"):
        self._db.rpush(f"outcome:{self.begun(number)}", outcome)


@pytest.fixture
def work(server, tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/examples/myapp.py", tmp_path)
    monkeypatch.setenv("MYAPP_URL", server.url)
    return Work(server.redis)


def await_waiters(client, name, count):
    eventually(lambda: (info := client.inspect(name)) and len(info.waiters) == count, TIMEOUT)


def edit(path, old, new):
    """Change a setting in a recipe."""
    text = path.read_text()
    assert text.count(old) == 1
    path.write_text(text.replace(old, new))
