import contextlib
import os
import signal
import subprocess
import sys

import pytest

from redlock_py import Client
from tests.support.docs import ROOT, examples, file_name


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
