"""Each trick that reads CPython's internals fails loudly on an interpreter that breaks it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from redlock_py import Client
from redlock_py.owners import jobs

NO_REFERENTS = "import gc; real = gc.get_referents; gc.get_referents = lambda it: {}"


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (NO_REFERENTS.format("[]"), "tell contextvars contexts apart"),
        (NO_REFERENTS.format("[] if hasattr(it, 'cr_code') else real(it)"), "see what a task"),
        ("import asyncio; asyncio.TaskGroup.__init__ = lambda _: None", "see what a task"),
        ("import concurrent.futures as f; f._base.FINISHED = 'OVER'", "tell when a pool's job"),
    ],
)
def test_importing_fails(change, complaint):
    code = f"{change}\nimport redlock_py.asyncio"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"ImportError: redlock_py cannot {complaint}" in done.stderr


@pytest.mark.parametrize("loop", [("_worker", "renamed"), ("renamed", "work_item")])
def test_a_pool_whose_jobs_cannot_be_told_apart_gets_no_lock(server, monkeypatch, loop):
    monkeypatch.setattr(jobs, "_JOB_VARIABLES", {("concurrent.futures.thread", loop[0]): loop[1]})
    with Client(server.url) as client, ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            with pytest.raises(RuntimeError, match="cannot tell the jobs"):
                pool.submit(client.lock("x").acquire).result()
