"""The webhook recipe, served by uvicorn. myapp.py is the work that it does."""

import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.examples.conftest import TIMEOUT, await_waiters, edit
from tests.support.servers import HOST


@pytest.fixture
def host(python, work, cleanup):
    """Starts a server, and returns it with a function that sends it an event in the background."""
    pool = cleanup.enter_context(ThreadPoolExecutor())

    def start():
        with socket.create_server((HOST, 0)) as listener:
            fd, url = listener.fileno(), f"http://{HOST}:{listener.getsockname()[1]}/webhook"
            process = python(f"-m uvicorn webhook:app --fd {fd}", pass_fds=[fd])

        def post(event):
            return httpx.post(url, json={"id": event}, timeout=TIMEOUT, trust_env=False).status_code

        return process, lambda event: pool.submit(post, event)

    return start


def test_an_event_is_handled_until_it_succeeds_and_only_then_gets_200(host, work, client):
    (doomed, send_to_doomed), (_, send) = host(), host()
    failing = send("a")
    work.end(1, "fail")
    assert failing.result() == 500

    send_to_doomed("a")
    assert work.begun(2) == doomed.pid
    doomed.kill()
    assert send("a").result() == 503  # Until its lease runs out, the run may be alive.
    assert client.lock("event:a").wait_free(TIMEOUT)

    running = send("a")
    work.begun(3)
    duplicate = send("a")
    await_waiters(client, "event:a", 1)
    work.end(3)
    assert [running.result(), duplicate.result(), send("a").result()] == [200, 200, 200]
    assert len(work.callers) == 3

    other = send("b")
    work.end(4)
    assert other.result() == 200


def test_an_event_gets_503_and_is_not_handled_in_an_outage(
    host, work, server, start_server, tmp_path
):
    down = start_server()
    down.kill()
    edit(tmp_path / "webhook.py", f'"{server.url}", ttl=5', f'"{down.url}", ttl=0.5')
    _, send = host()
    assert send("a").result() == 503
    assert work.callers == []
