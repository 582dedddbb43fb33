import contextlib
import gc
import os
import signal

import pytest

from redlock_py import Client
from tests.support import eventually, servers
from tests.support.pressure import Pressure
from tests.support.processes import Program
from tests.support.proxy import Proxy
from tests.support.stage import Stage

pytest_plugins = ["tests.selection", "tests.order"]


def pytest_collection_finish():
    """Going through pytest's own objects takes the collector 0.2 s, a third of many a lease."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def small_heap():
    """The same for what earlier tests have left, for a test that has the watchdog collect."""
    pytest_collection_finish()


@pytest.fixture(scope="session", autouse=True)
def signals_reach_children():
    """A background job or nohup ignores these, and programs that the tests start would too."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, a handler is not inherited.


def require(found, how_to_install):
    """Skip without a program, except in CI, where a skip would hide a hole."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(how_to_install)


@pytest.fixture(scope="session")
def redis_installed():
    require(servers.BINARY, "no redis-server: apt install redis-server, or brew install redis")


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_server(redis_installed, cleanup):
    """Starts a server of the test's own, which it may reconfigure or kill."""
    return lambda *lines, **keywords: cleanup.enter_context(servers.RedisServer(*lines, **keywords))


@pytest.fixture(scope="session")
def shared_server(redis_installed):
    with servers.RedisServer() as server:
        yield server


@pytest.fixture
def server(shared_server):
    """An empty real server, which other tests will use afterwards."""
    shared_server.redis.flushall()
    return shared_server


@pytest.fixture(scope="session")
def shared_nodes(redis_installed):
    with servers.Group() as group:
        yield [group.add() for _ in range(3)]


@pytest.fixture
def nodes(shared_nodes):
    """Three empty independent servers."""
    for node in shared_nodes:
        node.redis.flushall()
    return shared_nodes


@pytest.fixture(scope="module")
def shared_pressure(redis_installed):
    with servers.Group() as group:
        full = [group.add() for _ in range(3)]
        with Pressure(full, db=1, every=0.02) as pressure:
            eventually(lambda: all(each.redis.info("stats")["evicted_keys"] for each in full))
            yield full, pressure


@pytest.fixture
def evicting_nodes(shared_pressure):
    """Three independent servers that evict all the time. Database 0 is empty."""
    full, pressure = shared_pressure
    for node in full:
        node.redis.flushdb()
    before = pressure.evicted
    yield full
    eventually(lambda: pressure.evicted > before)
    assert not pressure.refused


@pytest.fixture
def proxy(server, cleanup):
    return cleanup.enter_context(Proxy(server.port))


@pytest.fixture
def no_alerts(monkeypatch):
    """The test's own holds do not subscribe, however long they last."""
    monkeypatch.setattr("redlock_py.core.renewer.LONG_HOLD", 3600)


@pytest.fixture(params=["sync", "asyncio"])
def face(request):
    return request.param


@pytest.fixture
def real(face, server, cleanup):
    """A stage on a real server, for each face."""
    with contextlib.closing(Stage(face, server)) as stage:
        yield stage


@pytest.fixture(params=["redis", "fakeredis"])
def stage(request, face, cleanup):
    """A stage on a real server and on fakeredis, for each face."""
    server = request.getfixturevalue("server") if request.param == "redis" else None
    with contextlib.closing(Stage(face, server)) as stage:
        yield stage


@pytest.fixture
def program(server, cleanup):
    def start(code, url=server.url, **keywords):
        return cleanup.enter_context(contextlib.closing(Program(url, code, **keywords)))

    return start


@pytest.fixture(params=["redis", "fakeredis"])
def make(request):
    if request.param == "fakeredis":
        return lambda kind: kind.embedded()
    return lambda kind: kind(request.getfixturevalue("server").url)


@pytest.fixture
def client(make):
    with make(Client) as client:
        yield client
