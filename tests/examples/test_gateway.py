"""The gateway in docs/rate-limits.md, served by uvicorn's workers in front of a stand-in model."""

import contextlib
import http.client
import http.server
import json
import math
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from redlock_py import Client
from tests.examples.conftest import TIMEOUT, edit
from tests.support import eventually
from tests.support.docs import ROOT, examples, file_name
from tests.support.servers import HOST, RedisServer, free_port

pytestmark = pytest.mark.xdist_group("gateway")

# Lets a test see which worker has accepted its connection.
SERVED = "import os\nfrom gateway import app\napp.get('/pid')(lambda: os.getpid())\n"
PATIENCE = 20  # For a reply. A step that rode out an outage would take 30 s.


class Model(http.server.ThreadingHTTPServer):
    """A prompt is JSON that says how to answer it. With "held", the answer waits for `proceed`."""

    request_queue_size = 64

    def __init__(self, port):
        super().__init__((HOST, port), Answer)
        self.calls, self.proceed = [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def await_calls(self, count):
        eventually(lambda: len(self.calls) == count)

    def close(self):
        self.proceed.set()
        self.shutdown()
        self.server_close()


class Answer(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append(orders := json.loads(question["prompt"]))
        if orders.get("held"):
            self.server.proceed.wait()
        if orders.get("hang_up"):
            return
        self.send_response(orders.get("status", 200))
        if "retry_after" in orders:
            self.send_header("Retry-After", orders["retry_after"])
        self.end_headers()
        self.wfile.write(json.dumps({"tokens_used": orders["used"]}).encode())

    def log_message(self, *_):
        pass


class Reply(NamedTuple):
    status: int
    retry_after: str | None
    body: object


class Gateway:
    """The page's code, with a Redis of its own. Only addresses and `socket_timeout` are changed."""

    def __init__(self, stack, folder, workers, socket_timeout=None):
        self.server = stack.enter_context(RedisServer())
        self.model, self.log = Model(free_port()), folder / "log"
        stack.callback(lambda: self.model.close())  # A test may replace it.
        page = examples(ROOT / "docs/rate-limits.md", self.server.url)
        (source := folder / "gateway.py").write_text(next(filter(file_name, page)))
        (folder / "served.py").write_text(SERVED)
        edit(source, "localhost:9000", f"{HOST}:{self.model.server_port}")
        if socket_timeout:
            edit(source, "socket_timeout=0.2", f"socket_timeout={socket_timeout}")

        with socket.create_server((HOST, 0)) as listener, self.log.open("w") as log:
            self._address = listener.getsockname()
            options = f"--fd {listener.fileno()} --workers {workers} --timeout-keep-alive {TIMEOUT}"
            options += f" --timeout-worker-healthcheck {TIMEOUT} --no-access-log"
            process = subprocess.Popen(
                [sys.executable, "-m", "uvicorn", "served:app", *options.split()],
                cwd=folder,
                env={**os.environ, "no_proxy": HOST},
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        stack.enter_context(process)
        stack.callback(os.killpg, process.pid, signal.SIGKILL)
        self._idle = {}  # For each worker's pid, connections that it has accepted.
        stack.callback(lambda: [each.close() for idle in self._idle.values() for each in idle])
        eventually(lambda: self._log_count("startup complete") == workers, TIMEOUT)
        while len(self._idle) < workers:
            self._connect()

    def _log_count(self, text):
        return self.log.read_text().count(text)

    def skipped(self, step):
        return self._log_count(f"going on without {step}:")

    def _connect(self):
        connection = http.client.HTTPConnection(*self._address, timeout=PATIENCE)
        connection.request("GET", "/pid")
        self._idle.setdefault(int(connection.getresponse().read()), []).append(connection)

    def post(self, body, headers, worker=0):
        idle = list(self._idle.values())[worker % len(self._idle)]
        connection = None
        while connection is None:
            try:
                connection = idle.pop()
            except IndexError:
                self._connect()
        headers = {"Content-Type": "application/json", **headers}
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.close)
            connection.request("POST", "/complete", json.dumps(body).encode(), headers)
            reply = connection.getresponse()
            body = json.loads(reply.read())
            on_failure.pop_all()
        idle.append(connection)
        return Reply(reply.status, reply.getheader("Retry-After"), body)

    def ask(self, tenant, estimate=100, worker=0, **orders):
        prompt = json.dumps({"used": estimate, **orders})
        body = {"prompt": prompt, "max_tokens": estimate - len(prompt) // 4}
        return self.post(body, {"X-Tenant": tenant}, worker)


@pytest.fixture(scope="module")
def two_workers(redis_installed, tmp_path_factory):
    """With a long `socket_timeout`, so that a busy test machine does not make it fail open."""
    with contextlib.ExitStack() as stack:
        yield Gateway(stack, tmp_path_factory.mktemp("gateway"), workers=2, socket_timeout=10)


@pytest.fixture
def gateway(two_workers):
    two_workers.server.redis.flushall()
    return two_workers


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.fixture
def model(gateway, pool):
    gateway.model.calls.clear()
    gateway.model.proceed.clear()
    yield gateway.model
    gateway.model.proceed.set()  # The pool is about to wait for its calls.


@pytest.fixture
def client(gateway):
    with Client(gateway.server.url) as client:
        yield client


def spent(client):
    limiters = [info for info in client.list() if info.kind == "rate_limiter"]
    totals = {info.name: sum(each.permits for each in info.holders) for info in limiters}
    return {name: permits for name, permits in totals.items() if permits}


def of_ada(requests, tokens):
    """What `spent` gives if nobody else has called."""
    counts = {"requests": requests, "tokens": tokens}
    scopes = ["all", "tenant:ada"]
    return {f"{scope}:{kind}": n for scope in scopes for kind, n in counts.items() if n}


@pytest.mark.parametrize(
    ("estimate", "for_a_tenant", "in_all"), [(100, 20, 50), (10_000, 5, 12)], ids=str
)
def test_the_limits_of_a_tenant_and_of_all_hold_across_workers(
    gateway, model, pool, client, estimate, for_a_tenant, in_all
):
    def passed(tenant):
        calls = range(for_a_tenant + 4)
        replies = list(pool.map(lambda n: gateway.ask(tenant, estimate, worker=n), calls))
        refused = [each for each in replies if each.status != 200]
        assert {(each.status, each.body["detail"]) for each in refused} == {
            (429, "rate limit reached")
        }
        assert all(1 <= int(each.retry_after) <= 60 for each in refused)
        return len(replies) - len(refused)

    shares = [passed(tenant) for tenant in ("ada", "all", "cy", "di")]
    assert shares == [for_a_tenant, for_a_tenant, in_all - 2 * for_a_tenant, 0]
    assert len(model.calls) == in_all
    totals = spent(client)
    assert (totals["all:requests"], totals["all:tokens"]) == (in_all, in_all * estimate)
    assert "tenant:di:requests" not in totals


def test_retry_after_is_rounded_up_to_whole_seconds(gateway, client):
    limiter = client.rate_limiter("all:requests", 50, 60)
    limiter.pause(100.4)
    reply = gateway.ask("ada")
    assert reply.status == 429
    assert math.ceil(limiter.spend(timeout=0).retry_after) <= int(reply.retry_after) <= 101


def test_a_call_that_is_refused_a_slot_spends_nothing(gateway, model, pool, client):
    held = [pool.submit(gateway.ask, "ada", worker=n, held=True) for n in range(4)]
    model.await_calls(4)
    for worker in range(2):
        refusal = Reply(429, "1", {"detail": "too many calls in flight"})
        assert gateway.ask("ada", worker=worker) == refusal
    assert spent(client) == of_ada(4, 400)
    assert gateway.ask("bo").status == 200
    model.proceed.set()
    assert [each.result().status for each in held] == [200] * 4
    assert client.inspect("tenant:ada:calls") is None


def test_a_call_whose_slot_is_lost_still_gets_its_answer(gateway, model, pool, client):
    call = pool.submit(gateway.ask, "ada", held=True)
    model.await_calls(1)
    assert client.force_release("tenant:ada:calls")
    model.proceed.set()
    assert call.result().status == 200


@pytest.mark.parametrize(
    ("orders", "status", "cost"),
    [
        ({"used": 30}, 200, 30),
        ({"used": 60_000}, 200, 60_000),
        ({"status": 500}, 502, 0),
        ({"hang_up": True}, 502, 1000),
    ],
    ids=str,
)
def test_the_estimate_is_replaced_by_the_true_cost(
    gateway, model, pool, client, orders, status, cost
):
    call = pool.submit(gateway.ask, "ada", 1000, held=True, **orders)
    model.await_calls(1)
    assert spent(client) == of_ada(1, 1000)
    model.proceed.set()
    assert call.result().status == status
    assert spent(client) == of_ada(1, cost)
    assert client.inspect("tenant:ada:calls") is None
    assert gateway.ask("ada", worker=1).status == (429 if cost > 50_000 else 200)


def test_a_call_that_never_reaches_the_model_costs_no_tokens(gateway, client, cleanup):
    gateway.model.close()
    cleanup.callback(lambda: setattr(gateway, "model", Model(gateway.model.server_port)))
    assert gateway.ask("ada").status == 502
    assert spent(client) == of_ada(1, 0)


@pytest.mark.parametrize(("asked", "seconds"), [("120", 120), ("99999999999", 600)])
def test_the_models_429_pauses_every_tenant_on_every_worker(gateway, model, client, asked, seconds):
    assert gateway.ask("ada", status=429, retry_after=asked)[:2] == (429, str(seconds))
    for worker in range(2):
        reply = gateway.ask("bo", worker=worker)
        assert reply.status == 429 and seconds - 60 < int(reply.retry_after) <= seconds
    assert len(model.calls) == 1
    assert spent(client) == of_ada(1, 0)


@pytest.mark.parametrize("orders", [{}, {"retry_after": "Fri, 31 Dec 2100 23:59:59 GMT"}], ids=str)
def test_a_429_that_gives_no_seconds_gets_the_default(gateway, model, orders):
    assert gateway.ask("ada", status=429, **orders)[:2] == (429, "5")


def test_bad_requests_are_refused_and_spend_nothing(gateway, model, client):
    good, ada = {"prompt": "x", "max_tokens": 1}, {"X-Tenant": "ada"}
    for headers in [{}, *({"X-Tenant": name} for name in ("", "a:b", "{a}", "a" * 2000))]:
        assert gateway.post(good, headers).status == 422
    for bad in [0, -1, 1.5, "many", None, math.nan]:
        assert gateway.post({**good, "max_tokens": bad}, ada).status == 422
    assert gateway.post({**good, "prompt": "\ud800"}, ada).status == 422  # Not valid in UTF-8.
    for large in [{"max_tokens": 50_001}, {"max_tokens": 10**30}, {"prompt": "x" * 200_000}]:
        assert gateway.post({**good, **large}, ada).status == 413
    assert (client.list(), model.calls) == ([], [])
    assert gateway.ask("ada", 50_000).status == 200


@pytest.mark.parametrize("fault", ["pause", "kill"])
def test_every_step_fails_open_in_an_outage(redis_installed, pool, cleanup, tmp_path, fault):
    gateway = Gateway(cleanup, tmp_path, workers=1)
    model = gateway.model

    def begin_two_calls():
        """Gives `False` if a busy test machine has made a step fail open already."""
        before, count = gateway.log.read_text(), len(model.calls)
        model.proceed.clear()
        calls = [pool.submit(gateway.ask, "ada", held=True, used=7, status=n) for n in (200, 429)]
        model.await_calls(count + 2)
        if gateway.log.read_text() == before:
            return calls
        model.proceed.set()
        for call in calls:
            call.result()
        gateway.server.redis.flushall()
        return False

    calls = eventually(begin_two_calls, TIMEOUT)
    steps = ["settling", "pausing", "a slot", "spending"]
    before = [gateway.skipped(step) for step in steps]
    getattr(gateway.server, fault)()
    model.proceed.set()
    assert calls[0].result() == Reply(200, None, {"tokens_used": 7})
    assert calls[1].result()[:2] == (429, "5")
    assert gateway.ask("ada").status == 200
    assert [gateway.skipped(s) - n for s, n in zip(steps, before, strict=True)] == [2, 1, 1, 1]

    if fault == "pause":
        gateway.server.resume()
        eventually(lambda: gateway.ask("bo", 50_000).status == 429)
