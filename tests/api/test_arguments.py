"""Bad input gets a clear error at the call, before any I/O."""

import math
import pickle
from datetime import timedelta

import pytest
import redis
import redis.asyncio

import redlock_py
import redlock_py.asyncio
from redlock_py import Client, LockError, LockLost, Redlock
from redlock_py.transport.settings import settings_for

NOWHERE = "unix:///nonexistent/redis.sock"


@pytest.fixture(params=[redlock_py, redlock_py.asyncio], ids=["sync", "asyncio"])
def library(request):
    return request.param


@pytest.fixture
def client(library):
    return library.Client(NOWHERE)


@pytest.mark.parametrize("name", ["", "n" * 1025, "é" * 513, "\ud800", b"x", 7, None])
def test_bad_names(client, name):
    for make in (client.lock, client.rw_lock, client.simple_lock, client.multi_lock):
        with pytest.raises((ValueError, TypeError), match="name"):
            make(name)


@pytest.mark.parametrize(
    "ttl", [0, -1, 0.049, math.nan, math.inf, True, "30", timedelta(days=31), 10**400]
)
def test_bad_leases(library, client, ttl):
    with pytest.raises((ValueError, TypeError), match="ttl"):
        client.lock("x", ttl=ttl)
    with pytest.raises((ValueError, TypeError), match="ttl"):
        library.Client(NOWHERE, ttl=ttl)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("timeout", -2),
        ("timeout", math.nan),
        ("timeout", timedelta(seconds=-1)),
        ("timeout", True),
        ("max_hold", 0),
        ("max_hold", math.nan),
        ("renew", "no"),
        ("blocking_timeout", 1),
    ],
)
def test_bad_options(client, keyword, value):
    with pytest.raises((ValueError, TypeError), match=keyword):
        client.lock("x", **{keyword: value})


def test_bad_acquires(client):
    with pytest.raises(TypeError, match="did you mean timeout"):
        client.lock("x").acquire(5)
    with pytest.raises(ValueError, match="blocking=False"):
        client.lock("x").acquire(False, 5)


def test_bad_counts(client):
    for limit, permits, named in [(0, 1, "limit"), (2.5, 1, "limit"), (2, 3, "permits")]:
        with pytest.raises((ValueError, TypeError), match=named):
            client.semaphore("x", limit, permits=permits)
    for names in ([], map(str, range(1001))):
        with pytest.raises(ValueError, match="names"):
            client.multi_lock(*names)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("prefix", "{app}"),
        ("prefix", ""),
        ("replicas", -1),
        ("replicas", True),
        ("allow_eviction", 1),
    ],
)
def test_bad_client_settings(library, keyword, value):
    with pytest.raises((ValueError, TypeError), match=keyword):
        library.Client(NOWHERE, **{keyword: value})


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost:6379",
        "http://:hunter2@localhost",
        "redis://",
        "redis://:hunter2@localhost:port",
        "redis://:hunter2@localhost/zero",
        "redis://:hunter2/x@localhost",
        "redis://user:12#hunter2@localhost",
        "redis://user:12?hunter2@localhost",
        "redis://:hunter2@localhost?nonsense=1",
        "redis+sentinel://:hunter2@localhost:26379",
        "unix://",
    ],
)
def test_a_bad_url_is_refused_without_showing_its_password(library, url):
    with pytest.raises(ValueError, match="server") as caught:
        library.Client(url)
    assert "hunter2" not in str(caught.value) and caught.value.__context__ is None


def test_a_sentinel_url_is_read_in_full():
    url = " redis+sentinel://u:p%40ss@one:1,two/my%20locks/3?sentinel_password=s\n"
    settings = settings_for(url, redis)
    assert [str(each) for each in settings.sentinels] == ["one:1", "two:26379"]
    assert {each.options["password"] for each in settings.sentinels} == {"s"}
    options = settings.address.options
    assert (settings.service, options["username"], options["password"]) == ("my locks", "u", "p@ss")
    assert options["db"] == 3


def test_a_client_of_the_other_face_is_refused():
    with pytest.raises(TypeError, match=r"redlock_py\.asyncio"):
        Client(redis.asyncio.Redis())
    with pytest.raises(TypeError, match="sync"):
        redlock_py.asyncio.Client(redis.Redis())
    with pytest.raises(TypeError, match="server"):
        Client(None)
    with pytest.raises(TypeError, match="cancel_on_loss"):
        Client(NOWHERE).lock("x", cancel_on_loss=True)


def test_bad_quorums():
    for servers, problem in [([], "empty"), (NOWHERE, "list"), ([NOWHERE, NOWHERE], "twice")]:
        with pytest.raises((ValueError, TypeError), match=problem):
            Redlock(servers)
    with pytest.raises(ValueError, match="max_ttl"):
        Redlock([NOWHERE], max_ttl=5).lock("x", ttl=6)


@pytest.mark.parametrize("kind", [LockError, *LockError.__subclasses__()])
def test_errors_survive_pickling(kind):
    error = kind("lock 'x': something", name="x")
    if kind is LockLost:
        error.reason, error.interrupted = "why", True
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (kind, "lock 'x': something", vars(error))
