"""Local stand-ins for what hosted and compatible servers do differently."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time

import fakeredis
import pytest
import redis
import redis.asyncio

import redlock_py
from redlock_py import LockError, Unavailable, UnsafeServer
from redlock_py.stores.command_keys import keys_in
from redlock_py.transport.replicas import REPORT_LASTS
from tests.conftest import require
from tests.support import eventually
from tests.support.disguise import Disguise, bulk, editing_info
from tests.support.servers import HOST, SentinelGroup, free_port
from tests.support.stage import FOREIGN, MUTEXES
from tests.support.workout import workout


@pytest.fixture
def disguise(cleanup):
    return lambda server, answer: cleanup.enter_context(Disguise(server.port, answer))


@pytest.fixture
def cluster_of_one(start_server, shared_server):
    if shared_server.version < (7,):
        pytest.skip("Cluster is supported from Redis 7.0")

    def start(*settings):
        server = start_server("cluster-enabled yes", f"cluster-port {free_port()}", *settings)
        server.redis.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: b"state:ok" in server.redis.execute_command("CLUSTER", "INFO"))
        return server

    return start


def as_standalone(info):
    info = info.replace(b"mode:cluster", b"mode:standalone")
    return info.replace(b"cluster_enabled:1", b"cluster_enabled:0")


@pytest.fixture(params=["cluster", "proxied"])
def sharded(request, cluster_of_one, disguise):
    """The URL of a server with slots. Behind a proxy, it says that it is standalone."""
    server = cluster_of_one()
    return (
        server.url
        if request.param == "cluster"
        else disguise(server, editing_info(as_standalone)).url
    )


def test_locks_in_different_slots_are_renewed_side_by_side(real, sharded):
    client = real.client(sharded, ttl=1.5)
    with client.multi_lock("a", "b"), client.simple_lock("c"), client.redisson_lock("d{"):
        time.sleep(2)
    workout(real, client)


@pytest.mark.parametrize("kind", ["lock", "semaphore", *FOREIGN])
def test_a_fenced_write_works_on_the_keys_of_the_locks_slot_and_on_no_others(real, sharded, kind):
    client = real.client(sharded)
    with MUTEXES[kind](client, "x") as hold:
        pipe = hold.pipeline().mset({"{x}:a": 1, "b{x}": 2}).rename("{x}:a", "{x}:c")
        assert pipe.mget("{x}:c", "b{x}").execute()[-1] == [b"1", b"2"]
        with pytest.raises(LockError, match=r"nothing was applied.*'stock' of RENAME.*'\{x\}'"):
            hold.pipeline().incr("{x}:c").rename("{x}:c", "stock").execute()
        with pytest.raises(LockError, match="FLUSHDB names no key"):
            hold.pipeline().flushdb().execute()
        assert hold.pipeline().get("{x}:c").execute() == [b"1"]


def test_the_advice_gives_the_tag_of_a_name_with_braces(real, sharded):
    with real.client(sharded).lock("a{b}") as hold:
        with pytest.raises(LockError) as caught:
            hold.pipeline().incr("n").execute()
        tag = re.search(r"with '(.*?)'", str(caught.value))[1]
        assert hold.pipeline().incr(f"{tag}:n").execute() == [1]


def test_what_cannot_be_right_with_slots_is_refused(real, sharded):
    with real.client(sharded).multi_lock("a", "b") as hold:
        with pytest.raises(LockError, match="different slots"):
            hold.pipeline()
    with pytest.raises(UnsafeServer, match="a quorum needs"):
        real.client([sharded]).start()


@pytest.mark.parametrize(
    "command",
    [
        *("GET a", "HSET a f v", "DEL a b", "MSET a 1 b 2", "LMOVE a b LEFT RIGHT", "COPY a b"),
        *("BITOP AND a b c", "ZUNIONSTORE a 2 b c WEIGHTS 1 2", "ZINTER 2 a b WITHSCORES"),
        *("BLPOP a b 0", "OBJECT ENCODING a", "XGROUP CREATE a g 0", "SORT a LIMIT 0 1 STORE b"),
        *("XREAD COUNT 1 STREAMS a b 0 0", "GEORADIUS a 0 0 1 m STOREDIST b", "SMOVE a b m"),
    ],
)
def test_the_keys_of_a_command_are_those_that_the_server_finds(server, command):
    words = command.encode().split()
    theirs = server.redis.execute_command("COMMAND GETKEYS", *words)
    assert sorted(keys_in(words)) == sorted(map(os.fsencode, theirs))


def test_redis_6_0_is_accepted(real, disguise):
    old = editing_info(lambda text: re.sub(rb"_version:\S+", b"_version:6.0.14", text))
    workout(real, real.client(disguise(real.server, old).url))


def test_active_active_is_refused(real, disguise):
    def answer(words, forward):
        return (
            bulk(b"crdt_config_version:0\r\n") if list(words) == [b"INFO", b"crdt"] else forward()
        )

    with pytest.raises(UnsafeServer, match="Active-Active"):
        real.client(disguise(real.server, answer).url, allow_eviction=True).start()


def posing_as(field):
    return editing_info(lambda text: text + field)


def rejecting(command, reply, otherwise=lambda words, forward: forward()):
    def answer(words, forward):
        if words[0] != command:
            return otherwise(words, forward)
        if reply is None:
            raise ConnectionError  # The disguise hangs up.
        return reply

    return answer


IMPOSTORS = [
    ("Garnet 1.0.80.*not atomic", posing_as(b"garnet_version:1.0.80\r\n")),
    ("Kvrocks 2.14.0", posing_as(b"kvrocks_version:2.14.0\r\nredis_version:4.0.0\r\n")),
    ("twemproxy", rejecting(b"INFO", None)),
    ("Envoy", rejecting(b"INFO", b"-invalid request\r\n")),
    (
        "Envoy",
        rejecting(b"CLUSTER", b"-ERR unknown command\r\n", posing_as(b"cluster_enabled:1\r\n")),
    ),
]


@pytest.mark.parametrize("options", [{}, {"allow_eviction": True, "replicas": 0}])
@pytest.mark.parametrize(("name", "answer"), IMPOSTORS, ids=[name for name, _ in IMPOSTORS])
def test_what_cannot_hold_a_lock_is_refused_by_name(real, disguise, name, answer, options):
    if name == "Envoy" and real.server.version < (7,):
        pytest.skip("it is refused as a Cluster that is too old")
    with pytest.raises(UnsafeServer, match=name):
        real.client(disguise(real.server, answer).url, **options).lock("x").acquire()


@pytest.mark.parametrize("hang_ups", [{b"INFO": 2}, {b"INFO": 99, b"PING": 99}])
def test_an_outage_is_not_taken_for_twemproxy(real, disguise, hang_ups):
    left = dict(hang_ups)

    def answer(words, forward):
        left[words[0]] = left.get(words[0], 0) - 1
        if left[words[0]] >= 0:
            raise ConnectionError
        return forward()

    with pytest.raises(Unavailable, match="cannot reach"):
        real.client(disguise(real.server, answer).url).start()


@pytest.mark.slow
def test_elasticache_serverless_is_known_to_evict_only_keys_that_expire(
    real, cluster_of_one, disguise
):
    server = cluster_of_one()
    info = b"redis_version:7.1\r\nredis_mode:cluster\r\nrun_id:0\r\nrole:master\r\n"

    def answer(words, forward):
        if words[0] == b"INFO":
            return bulk(b"" if words[1:] else info)
        if words[0] == b"WAIT" or (words[0] == b"EVALSHA" and words[2] == b"0"):
            return b"-ERR unknown command\r\n"
        return forward().replace(b":%d\r\n" % server.port, b":%d\r\n" % front.port)

    client = real.client((front := disguise(server, answer)).url, replicas=0)
    with client.lock("x"):
        assert server.redis.ttl("redlock:{x}") == -1
    workout(real, client, native_only=True)


def test_a_primary_with_no_identity_is_never_confirmed(real, start_server, disguise):
    server = start_server()
    hide = editing_info(lambda text: re.sub(rb"(run_id|master_replid):\w+", b"", text))
    url = disguise(server, hide).url
    (client := real.client(url)).ping()
    (replica := start_server()).follow(server)
    with pytest.raises(UnsafeServer, match="no run_id"):
        real.client(url).start()
    time.sleep(REPORT_LASTS)  # For so long, the first client goes by its last look for replicas.
    with real.client(url, replicas=1).lock("x"), client.lock("y"):
        pass
    replica.redis.execute_command("REPLICAOF", "NO", "ONE")
    with pytest.raises(Unavailable, match="no run_id"):
        client.lock("z").acquire(blocking=False)


@pytest.mark.slow
def test_a_server_without_script_load(real, start_server):
    server = start_server('rename-command SCRIPT ""')
    workout(real, client := real.client(server.url))
    server.restart()
    with client.lock("x") as hold:
        assert hold.pipeline().incr("n").execute() == [1]


@pytest.mark.parametrize("make", [fakeredis.FakeRedis, fakeredis.FakeStrictRedis])
def test_a_fake_is_known_to_evict_nothing(make):
    with redlock_py.Client(make()) as client, client.simple_lock("x"), client.lock("x"):
        assert client.lock("x").locked()


@pytest.mark.slow
def test_a_server_that_is_sharded_later_loses_no_lock(real, cluster_of_one, disguise):
    def answer(words, forward):
        if words[0] == b"EVALSHA" and words[3].endswith(b":probe"):
            return b"+OK\r\n"
        return editing_info(as_standalone)(words, forward)

    with (client := real.client(disguise(cluster_of_one(), answer).url, ttl=1.5)).lock("a"):
        with client.lock("b"), client.multi_lock("c", "d"):
            time.sleep(2)


def test_a_valkey_url(real):
    assert real.client(real.server.url.replace("redis:", "valkey:")).lock("x").acquire()


@pytest.mark.parametrize(("name", "works"), [("redis.test", True), ("other.test", False)])
def test_a_tls_cluster_that_announces_addresses_is_checked_against_the_urls_host(
    real, cluster_of_one, tmp_path, monkeypatch, name, works
):
    require(shutil.which("openssl"), "no openssl: apt install openssl")
    key, cert, port = tmp_path / "key", tmp_path / "cert", free_port()
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=x -addext subjectAltName=DNS:{name}"
    command = ["openssl", *request.split(), "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    tls = [f"port {port}", f"cert-file {cert}", f"key-file {key}", f"ca-cert-file {cert}"]
    tls += ["auth-clients no", "cluster yes"]
    cluster_of_one(*(f"tls-{each}" for each in tls), f"cluster-announce-ip {HOST}")
    lookup = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: lookup(HOST, *rest, **more))
    client = real.client(f"valkeys://redis.test:{port}?ssl_ca_certs={cert}")
    if works:
        workout(real, client)
    else:
        with pytest.raises(Unavailable, match="mismatch"):
            client.start()


@pytest.mark.slow
def test_a_cluster_whose_endpoints_are_unknown(real, cluster_of_one):
    workout(real, real.client(cluster_of_one("cluster-preferred-endpoint-type hostname").url))


@pytest.mark.slow
def test_sentinels_that_send_no_epoch(real, cleanup, disguise):
    group = cleanup.enter_context(SentinelGroup())

    def answer(words, forward):
        return forward().replace(b"config-epoch", b"unknown-name")

    hosts = ",".join(f"{HOST}:{disguise(each, answer).port}" for each in group.sentinels)
    workout(real, real.client(f"redis+sentinel://{hosts}/{group.SERVICE}"))


def test_the_scripts_run_on_lua_5_4():
    tests = [
        "tests/core/test_primitives.py",
        "tests/api/test_admin.py",
        "tests/api/test_pipeline.py",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--all", "-k", "fakeredis and not asyncio", *tests],
        cwd=os.path.dirname(os.path.dirname(os.path.dirname(__file__))),
        env=os.environ | {"FAKEREDIS_LUA_VERSION": "5.4"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


def test_a_cluster_clients_connect_hook_is_run(cluster_of_one):
    server = cluster_of_one()

    def hook(connection):
        connection.send_command("CLIENT", "SETNAME", "hooked")
        connection.read_response()

    with redis.RedisCluster(HOST, server.port, redis_connect_func=hook) as theirs:
        with redlock_py.Client(theirs) as client, client.lock("x"):
            users = [each for each in server.redis.client_list() if each["cmd"] == "evalsha"]
            assert [each["name"] for each in users] == ["hooked"]


def test_a_sentinel_pools_own_connection_class_is_refused_by_name():
    class Traced(redis.SentinelManagedConnection):
        pass

    with pytest.raises(ValueError, match="connection_class Traced"):
        redlock_py.Client(redis.Sentinel([(HOST, 1)]).master_for("x", connection_class=Traced))


@pytest.mark.parametrize(
    ("server", "hint"),
    [
        (redis.Sentinel([(HOST, 1)]), "master_for"),
        (redis.ConnectionPool(host=HOST), "connection_pool=pool"),
        (redis.asyncio.Redis(host=HOST), "redlock_py.asyncio takes"),
        ([f"redis://{HOST}"], "Redlock takes a list"),
        (None, "environment variable"),
        (b"redis://host", "decode"),
        (6379, "not int$"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_wrong_kind_of_server_gets_a_hint_that_fits(server, hint):
    with pytest.raises(TypeError, match=hint):
        redlock_py.Client(server)
