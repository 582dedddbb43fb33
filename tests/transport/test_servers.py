"""One server, set up in the ways that people set them up."""

import socket
import ssl
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import fakeredis
import pytest
import redis
import redis.asyncio
from redis import _parsers

from redlock_py import Client, Unavailable, UnsafeServer
from redlock_py.runtime.threads import ThreadRuntime, drive
from redlock_py.stores import scripts
from redlock_py.transport import preflight
from redlock_py.transport.settings import settings_for
from redlock_py.transport.subscriber import Channel, Subscriber
from redlock_py.transport.wires.thread import ThreadWire
from tests.support import eventually
from tests.support.docs import acl_rule
from tests.support.proxy import Proxy
from tests.support.servers import HOST, free_port
from tests.support.stage import stored_claims
from tests.support.workout import workout


@pytest.fixture
def library(face):
    return redis if face == "sync" else redis.asyncio


def user(server, rule):
    server.redis.execute_command("ACL", "SETUSER", "app", "on", ">secret", *rule.split())
    return f"redis://app:secret@{HOST}:{server.port}"


def test_the_constructor_does_no_io_and_start_registers_every_script(real, proxy):
    real.redis.script_flush()
    client = real.client(proxy.url)
    client.lock("x")
    assert not proxy.pairs
    with client:
        assert all(real.redis.script_exists(*(script.sha for script in scripts.ALL.values())))


def test_a_closed_port_fails_even_an_endless_wait(real):
    client = real.client(f"redis://:hunter2@{HOST}:{free_port()}")
    for call in (client.start, client.lock("x").acquire, client.list):
        with pytest.raises(Unavailable, match=r"cannot reach 127\.0\.0\.1") as caught:
            call()
        assert "hunter2" not in str(caught.value) and type(caught.value) is Unavailable


def test_a_password(real, start_server):
    server = start_server(password="p@ss/word")
    workout(real, real.client(f"redis://:p%40ss%2Fword@{HOST}:{server.port}/3"))
    for url in (server.url, f"redis://:hunter2@{HOST}:{server.port}"):
        with pytest.raises(Unavailable, match=r"'x'.*password") as caught:
            real.client(url).lock("x").acquire()
        assert "hunter2" not in str(caught.value)


def test_a_unix_socket(real, start_server):
    server = start_server("unixsocket redis.sock")
    workout(real, real.client(f"unix://{server.directory}/redis.sock"))


def test_tls_checks_the_name_in_the_url_and_not_its_address(real, tls, monkeypatch):
    lookup = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: lookup(HOST, *rest, **more))
    url = "rediss://{}:{}?ssl_ca_certs={}&ssl_check_hostname=true"
    assert real.client(url.format("redis.test", *tls)).lock("x").acquire()
    with pytest.raises(Unavailable, match="mismatch"):
        real.client(url.format("other.test", *tls)).lock("y").acquire()


def test_many_threads_subscribe_over_tls_and_only_the_reader_touches_the_socket(tls, monkeypatch):
    url = "rediss://{}:{}?ssl_ca_certs={}".format(HOST, *tls)
    users, heard, gaps = defaultdict(set), set(), []

    def spy(method):
        def call(sock, *args, **keywords):
            users[sock].add(threading.get_ident())
            return method(sock, *args, **keywords)

        return call

    def subscribe(name):
        drive(subscriber.listen(Channel(name)))
        eventually(lambda: subscriber.is_subscribed(Channel(name)))
        with publishing:
            theirs.publish(name, name * 1000)

    theirs = redis.from_url(url, protocol=2, single_connection_client=True)
    publisher, publishing = theirs.connection._sock, threading.Lock()
    for method in ("read", "send", "shutdown"):
        monkeypatch.setattr(ssl.SSLSocket, method, spy(getattr(ssl.SSLSocket, method)))
    monkeypatch.setattr(f"{Subscriber.__module__}.PING_EVERY", 1000)  # No help from the timer.
    listener = SimpleNamespace(
        on_message=lambda *push: heard.add(push), on_subscription=lambda *news: gaps.append(news)
    )
    runtime = ThreadRuntime(ThreadWire)
    subscriber = Subscriber(runtime, settings_for(url, redis).address, listener)
    names = [b"channel %d" % number for number in range(600)]
    with theirs, ThreadPoolExecutor(16) as pool:
        list(pool.map(subscribe, names))
        eventually(lambda: heard == {(name, name * 1000) for name in names})
    assert len(gaps) == len(names)  # It never had to reconnect.
    drive(subscriber.close())
    eventually(lambda: len(gaps) == 2 * len(names))
    drive(runtime.stop())
    assert [len(threads) for sock, threads in users.items() if sock is not publisher] == [1]


def test_a_connection_class_that_reads_in_its_own_way_is_given_every_reply(real, library):
    reads = []

    class Counting(library.Connection):
        def read_response(self, *args, **keywords):
            reads.append(None)
            return super().read_response(*args, **keywords)

    pool = library.ConnectionPool(Counting, host=HOST, port=real.server.port)
    with real.client(library.Redis(connection_pool=pool)) as client:
        workout(real, client)
        reads.clear()
        assert not client.lock("x").locked() and reads


def test_tls(real, tls, library):
    port, cert = tls
    workout(real, real.client(f"rediss://{HOST}:{port}?ssl_ca_certs={cert}"))
    workout(
        real, real.client(library.Redis(host=HOST, port=port, ssl=True, ssl_ca_certs=str(cert)))
    )
    with pytest.raises(Unavailable, match="CERTIFICATE"):
        real.client(f"rediss://{HOST}:{port}").start()


@pytest.mark.parametrize("protocol", [2, 3])
def test_the_users_client_settings_make_no_difference_and_stay_as_they_are(real, library, protocol):
    theirs = library.Redis(
        host=HOST,
        port=real.server.port,
        db=2,
        protocol=protocol,
        decode_responses=True,
        socket_timeout=0.000_001,
        max_connections=1,
        health_check_interval=1,
    )
    pool = theirs.connection_pool
    before = dict(pool.connection_kwargs)
    with real.client(theirs) as client:
        workout(real, client)
    assert pool.connection_kwargs == before and not pool._available_connections
    assert list(real.redis.info("keyspace")) == ["db2"]


@pytest.mark.parametrize("through", ["the pool", "the connection class"])
def test_a_users_resp3_parser_is_not_taken(real, library, through):
    parser = _parsers._RESP3Parser if library is redis else _parsers._AsyncRESP3Parser
    resp3 = {"protocol": 3, "parser_class": parser}

    class Resp3Connection(library.Connection):
        def __init__(self, **options):
            super().__init__(**options | resp3)

    options = resp3 if through == "the pool" else {"connection_class": Resp3Connection}
    pool = library.ConnectionPool(host=HOST, port=real.server.port, **options)
    earlier = {each["id"] for each in real.redis.client_list()}  # Those of other tests.
    with real.client(library.Redis(connection_pool=pool)) as client:
        workout(real, client)
        with client.lock("y") as hold:
            assert hold.pipeline().get("missing").execute() == [None]
            new = [each for each in real.redis.client_list() if each["id"] not in earlier]
            ours = [each for each in new if each["cmd"] == "evalsha"]
            assert ours and all(each.get("resp", "2") == "2" for each in ours)


@pytest.mark.parametrize("foreign", [False, True])
def test_the_least_acl_rule_in_the_docs_is_enough(real, start_server, caplog, foreign):
    rule = acl_rule("`simple_lock`") + " ~x" if foreign else acl_rule()
    server, replica = start_server(), start_server()
    replica.follow(server)
    workout(real, real.client(user(server, rule) + "/1"), native_only=not foreign)
    assert server.redis.execute_command("ACL", "LOG") == [] and "denies" not in caplog.text


def test_an_acl_without_dangerous_commands_but_info(real, start_server):
    url = user(start_server(), "~redlock:* resetchannels &redlock:* +@all -@dangerous +info")
    workout(real, real.client(url), native_only=True)
    with pytest.raises(UnsafeServer, match="ACL"):
        real.client(url, prefix="other").lock("x").acquire()


def test_an_acl_without_channels_is_slow_but_safe_and_says_so(real, start_server, caplog):
    client = real.client(user(start_server(), "~* resetchannels +@all"))
    with client.lock("x"):
        waiting = real.other(client.lock("x")).soon.acquire()
        eventually(lambda: "denies a subscription" in caplog.text)
    assert waiting.result(15)


def test_a_server_that_denies_info_needs_both_answers(real, start_server):
    url = user(start_server(), "~* &* +@all -@dangerous")
    for keywords in ({}, {"replicas": 0}, {"allow_eviction": True}):
        with pytest.raises(UnsafeServer, match="denies INFO"):
            real.client(url, **keywords).start()
    workout(real, real.client(url, replicas=0, allow_eviction=True))


def test_a_server_that_may_evict_is_refused(real, start_server):
    server = start_server("maxmemory-policy allkeys-lru")
    real.client(server.url).start()  # With no limit, nothing is evicted.
    server.redis.config_set("maxmemory", "100mb")
    with pytest.raises(UnsafeServer, match=r"'x'.*noeviction"):
        real.client(server.url).lock("x").acquire()
    assert real.client(server.url, allow_eviction=True).lock("x").acquire()


def test_a_full_server_still_lets_holders_renew_and_release(real, start_server):
    server = start_server()
    client = real.client(server.url, ttl=0.9)
    with client.lock("a"), client.rw_lock("b").read, client.simple_lock("c"):
        with client.redisson_lock("d"):
            server.redis.config_set("maxmemory", "1")
            with pytest.raises(Unavailable, match="OOM"):
                client.lock("new").acquire(blocking=False)
            with client.lock("a"):
                time.sleep(1.2)
    assert not stored_claims(server.redis)


def test_clients_of_one_fake_server_cannot_race_to_make_its_database():
    fake = fakeredis.FakeServer()
    Client(fakeredis.FakeRedis(server=fake, db=3))
    assert 3 in fake.dbs


def test_an_old_server_is_refused(real, monkeypatch):
    monkeypatch.setattr(preflight, "OLDEST_SERVER", (99, 0))
    with pytest.raises(UnsafeServer, match=r"upgrade it to 99\.0"):
        real.client().start()


def test_a_sentinel_given_as_the_server_is_named_as_one(real, start_server):
    with pytest.raises(UnsafeServer, match=r"redis\+sentinel://"):
        real.client(start_server(sentinel=True).url).start()


def test_a_script_that_is_flushed_again_just_after_its_load_is_loaded_again(start_server):
    server = start_server()
    with Proxy(server.port) as proxy, Client(proxy.url) as client:
        with client.lock("x") as hold, ThreadPoolExecutor(1) as pool:
            server.redis.script_flush()
            load = proxy.trap("hold_reply", b"LOAD")
            extended = pool.submit(hold.extend)
            load.wait()
            server.redis.script_flush()
            load.go.set()
            extended.result()
            assert not hold.lost
