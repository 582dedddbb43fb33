"""The Celery recipes, run by a real worker. myapp.py is the work that they do."""

import base64
import json
import os
import signal

import pytest

from tests.examples.conftest import PIPES, TIMEOUT, await_waiters, edit
from tests.support import eventually

WEB = """
import pathlib, sys
import billing, tasks

for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except Exception as error:
        print(type(error).__name__, flush=True)
"""


@pytest.fixture
def web(python, work, tmp_path):
    """Starts a process that evaluates the expressions it is given, with the recipes imported."""
    (tmp_path / "evaluate.py").write_text(WEB)

    def start():
        process = python("evaluate.py", **PIPES)

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        return evaluate

    return start


@pytest.fixture
def log(tmp_path):
    """The worker's log."""
    (tmp_path / "worker.log").touch()
    return tmp_path / "worker.log"


@pytest.fixture
def worker(python, work, log):
    """Starts a worker, and returns a function that waits until so many tasks have succeeded."""

    def await_successes(count):
        eventually(lambda: log.read_text().count(" succeeded in ") == count, TIMEOUT)

    def start(app="-A tasks"):
        options = "--concurrency 2 --without-mingle --without-gossip --loglevel info"
        python(f"-m celery {app} worker {options} --logfile {log.name}")
        return await_successes

    return start


# A unique task.


def test_an_export_is_refused_from_enqueue_to_finish(web, worker, work, server):
    one, other = web(), web()
    assert one("tasks.request_export(7)") == "True"
    assert [each("tasks.request_export(7)") for each in (one, other)] == ["False", "False"]
    await_successes = worker()
    work.begun(1)
    assert other("tasks.request_export(7)") == "False"
    work.end(1)
    await_successes(1)
    assert server.redis.lrange("exports:7", 0, -1) == [b"done"]
    assert other("tasks.request_export(7)") == "True"


def test_an_export_that_could_not_be_queued_can_be_requested_again(web):
    evaluate = web()
    assert evaluate("tasks.request_export(pathlib.Path('7'))") == "EncodeError"  # It is not JSON.
    assert evaluate("tasks.request_export(7)") == "True"


def test_an_export_whose_worker_is_killed_starts_again_and_stores_one_result(
    web, worker, work, server
):
    await_successes = worker()
    assert web()("tasks.request_export(7)") == "True"
    os.kill(work.begun(1), signal.SIGKILL)  # A child of the worker that this test started.
    work.end(2, "second try")
    await_successes(1)
    assert server.redis.lrange("exports:7", 0, -1) == [b"second try"]


def test_an_export_that_is_delivered_twice_is_built_once(web, worker, work, server, client, log):
    edit(log.with_name("tasks.py"), "timeout=10", "timeout=0.5")
    edit(log.with_name("tasks.py"), "default_retry_delay=5", "default_retry_delay=0")
    assert web()("tasks.request_export(7)") == "True"
    server.redis.lpush("celery", server.redis.lindex("celery", 0))
    await_successes = worker()
    work.begun(1)
    eventually(lambda: "Retry in" in log.read_text(), TIMEOUT)  # The retry needs the header too.
    await_waiters(client, "export:7", 1)
    work.end(1)
    await_successes(2)
    assert len(work.callers) == server.redis.llen("exports:7") == 1


def test_an_export_whose_transfer_is_gone_runs_in_turn_with_a_later_one(
    web, worker, work, server, client
):
    evaluate = web()
    assert evaluate("tasks.request_export(7)") == "True"
    assert client.force_release("export:7")  # To `adopt`, the same as expiry.
    assert evaluate("tasks.request_export(7)") == "True"
    await_successes = worker()
    work.begun(1)
    await_waiters(client, "export:7", 1)
    assert len(work.callers) == 1
    work.end(1, "one")
    work.end(2, "other")
    await_successes(2)
    assert server.redis.lrange("exports:7", 0, -1) == [b"one", b"other"]


def test_an_export_that_celery_drops_frees_its_name(web, worker, work, server, client):
    evaluate = web()

    def request(user):
        """Take the request's message out of the queue."""
        assert evaluate(f"tasks.request_export({user!r})") == "True"
        return json.loads(server.redis.lpop("celery"))

    def send(message, headers=(), **fields):
        message["headers"].update(headers)
        server.redis.lpush("celery", json.dumps(message | fields))

    send(request("expired"), {"expires": "2000-01-01T00:00:00+00:00"})
    send(request("unknown"), {"task": "tasks.old_name"})
    send(request("invalid"), {"eta": "soon"})
    send(request("refused"), **{"content-type": "application/x-python-serialize"})
    send(request("no arguments"), body=base64.b64encode(b"[[], {}, {}]").decode())
    revoked, running = request("revoked"), request("runs")
    ids = [each["headers"]["id"] for each in (revoked, running)]
    send(running)
    await_successes = worker()
    work.begun(1)
    assert "ok" in evaluate(f"tasks.app.control.revoke({ids}, reply=True, limit=1, timeout=60)")
    assert client.inspect("export:revoked")
    send(revoked)

    def names():
        return [each.name for each in client.list()]

    # The export that has begun is revoked too, but goes on, so it must keep its name.
    eventually(lambda: names() == ["export:runs"])
    assert evaluate("tasks.request_export('runs')") == "False"
    work.end(1)
    await_successes(1)
    assert len(work.callers) == 1
    assert evaluate("tasks.request_export('revoked')") == "True"


# A task that retries.


def test_an_invoice_is_sent_after_a_failure_and_a_kill_and_then_never_again(
    web, worker, work, log, client, tmp_path
):
    # No retries to spare, so that a copy which spent one on waiting would be lost.
    edit(tmp_path / "billing.py", "max_retries=5", "max_retries=1")
    await_successes, evaluate = worker("-A billing"), web()
    evaluate("billing.send_invoice.delay(7)")
    work.end(1, "unreachable")
    os.kill(work.begun(2), signal.SIGKILL)  # A child of the worker that this test started.
    work.begun(3)

    evaluate("billing.send_invoice.delay(7)")
    await_waiters(client, "invoice:7", 1)
    assert " succeeded in " not in log.read_text()
    work.end(3)
    await_successes(2)
    evaluate("billing.send_invoice.delay(7)")
    await_successes(3)
    assert len(work.callers) == 3


def test_an_invoice_stays_queued_while_the_lock_server_is_down(
    web, worker, work, log, server, start_server, tmp_path
):
    down = start_server()
    down.kill()
    edit(tmp_path / "billing.py", f'Client("{server.url}", ttl=5', f'Client("{down.url}", ttl=1')
    edit(tmp_path / "billing.py", "max_retries=5", "max_retries=0")
    worker("-A billing")
    web()("billing.send_invoice.delay(7)")
    eventually(lambda: log.read_text().count("] received") > 1, TIMEOUT)
    assert work.callers == []
    down.start()
    work.begun(1)
