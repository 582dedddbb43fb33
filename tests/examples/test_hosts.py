"""The recipes in the docs, run in the real servers and frameworks that they are for."""

import contextlib
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.conftest import require
from tests.examples.conftest import edit
from tests.support import eventually
from tests.support.docs import ROOT
from tests.support.servers import HOST, free_port

CLOSE = {"Connection": "close"}  # uWSGI closes each connection without saying so.


@pytest.fixture
def serve(python, cleanup, server, tmp_path):
    # So that a request can outlast its lease.
    edit(tmp_path / "web.py", f'"{server.url}"', f'"{server.url}", ttl=1')
    edit(tmp_path / "web.py", "sleep(0.01)", 'sleep(float(environ["QUERY_STRING"] or 0))')

    def start(arguments, **keywords):
        port = free_port()
        python(arguments.format(host=HOST, port=port), **keywords)
        http = httpx.Client(base_url=f"http://{HOST}:{port}", timeout=60, trust_env=False)

        def listening():
            with contextlib.suppress(httpx.ConnectError):
                return http.get("/", headers=CLOSE)

        eventually(listening, 60)
        return cleanup.enter_context(contextlib.closing(http))

    return start


def together(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(function, arguments))


def test_fastapi_serves_one_request_at_a_time_and_answers_429_when_busy(serve, client):
    http = serve("-m uvicorn shop:app --host {host} --port {port}")
    paths = ["/sync/1", "/async/1"]
    responses = together(http.post, paths * 8)
    assert [each.status_code for each in responses] == [200] * 16
    assert len({each.json() for each in responses}) == 16  # Nobody re-entered another's hold.
    assert client.list() == []
    with client.lock("item:1"):
        assert [each.status_code for each in together(http.post, paths)] == [429, 429]


@pytest.mark.parametrize("worker", ["sync --preload", "gevent --preload", "gevent"])
def test_gunicorn_workers_renew_their_own_locks_and_exclude_each_other(serve, client, worker):
    http = serve("-m gunicorn web:app --bind {host}:{port} --workers 2 --worker-class " + worker)
    responses = together(http.get, ["/?1.3", *["/?0.01"] * 11])
    assert [each.status_code for each in responses] == [200] * 12
    assert len({each.text for each in responses}) == 12


@pytest.fixture
def uwsgi():
    found = shutil.which("uwsgi", path=sysconfig.get_path("scripts"))
    require(found, "no uwsgi: pip install uwsgi")
    return [found, "--home", sys.prefix, "--pythonpath", ROOT, "--processes", "2"]


@pytest.mark.parametrize(
    "options", ["--master", "", "--master --py-call-uwsgi-fork-hooks", "--master --lazy-apps"]
)
def test_uwsgi_workers_renew_their_own_locks_and_exclude_each_other(serve, uwsgi, options):
    http = serve("--http-socket {host}:{port} --module web:app " + options, program=uwsgi)
    responses = together(lambda path: http.get(path, headers=CLOSE), ["/?1.3", *["/?0.01"] * 11])
    assert [each.status_code for each in responses] == [200] * 12
    assert len({each.text for each in responses}) == 12


@pytest.mark.parametrize("options", ["--master", ""])
def test_a_uwsgi_master_that_has_released_its_locks_has_no_thread_to_hang_a_worker(
    serve, uwsgi, nodes, tmp_path, options
):
    (tmp_path / "busy.py").write_text(f"""if True:
        import sys, redlock_py
        urls = {[node.url for node in nodes]}
        for client in redlock_py.Client(urls[0], prefix="one"), redlock_py.Redlock(urls):
            for _ in range(100):
                with client.lock("x"):
                    pass
        threads = len(sys._current_frames())
        def app(environ, start_response):
            start_response("200 OK", [])
            return [b"%d" % threads]
    """)
    http = serve("--http-socket {host}:{port} --module busy:app " + options, program=uwsgi)
    assert http.get("/").text == "1"


def test_greenlets_are_owners_that_can_be_killed_or_end(program):
    prelude = "from gevent import monkey; monkey.patch_all()\n"
    app = program(
        """
        import sys, gevent, redlock_py
        client = redlock_py.Client(sys.argv[1], ttl=1)
        lock = client.lock("x")
        with lock:
            print(gevent.spawn(lock.acquire, False).get())
            waiter = gevent.spawn(lock.acquire)
            while not client.inspect("x").waiters:
                gevent.sleep(0.01)
            waiter.kill()
            print(client.inspect("x").waiters)
        careless = gevent.spawn(lock.acquire)
        print(careless.get(), lock.acquire(timeout=10))
        """,
        prelude=prelude,
    )
    assert app.finish() == ["False", "()", "True True"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(python, method, tmp_path):
    edit(tmp_path / "pool.py", ".Pool(", f".get_context({method!r}).Pool(")
    assert python("-u pool.py", stdout=subprocess.PIPE).communicate()[0] == b"30\n"
