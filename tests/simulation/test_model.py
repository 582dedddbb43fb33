"""The model of Redis against a real server."""

import random
import re
import types

import pytest
import redis

from redlock_py.stores import scripts
from redlock_py.transport.request import seal_of
from tests.simulation import World
from tests.simulation.coordination import SPENDING
from tests.simulation.model import server as model
from tests.simulation.model.protocol import Refusal
from tests.simulation.run import run
from tests.simulation.workload import USES

# A real server's clock cannot be set, so both sides read the time from a key.
CLOCK = "call('HMGET', 'clock', 's', 'us')"
HOUR = b"3600000"


def outcome(function, *words):
    try:
        return plain(function(*words))
    except Refusal as refusal:
        return plain(refusal.for_client())
    except redis.ResponseError as error:
        return plain(error)


def plain(reply):
    if isinstance(reply, Exception):
        return type(reply), re.split(" script: ", str(reply))[0]
    return [plain(each) for each in reply] if isinstance(reply, list) else reply


@pytest.fixture
def both(server, cleanup):
    """Sends a command to the model and to the real server, and gives their replies."""
    world = cleanup.enter_context(World())
    connection = redis.Connection(host="127.0.0.1", port=server.port, protocol=2)
    cleanup.callback(connection.disconnect)

    def real(*words):
        connection.send_command(*words)
        return connection.read_response()

    def send(*words):
        return outcome(world.server.execute, list(words), None), outcome(real, *words)

    return types.SimpleNamespace(send=send, model=world.server)


def assert_same_key(both, key):
    ours, theirs = both.send(b"PTTL", key)
    assert abs(ours - theirs) < 30_000 if ours > 0 else ours == theirs
    ours, theirs = both.send(b"GET", key)
    assert ours == theirs
    if isinstance(ours, tuple):
        ours, theirs = (
            dict(zip(each[::2], each[1::2], strict=True)) for each in both.send(b"HGETALL", key)
        )
        assert ours == theirs


def test_commands_give_a_real_servers_replies_in_and_out_of_lua(both):
    draw = random.Random(1)
    commands = [
        *(b"GET", b"DEL", b"EXISTS", b"HLEN", b"SET v", b"SET w NX PX " + HOUR, b"SET v EX 999"),
        *(b"PEXPIRE " + HOUR, b"PEXPIRE 0", b"HGET f", b"HMGET f g", b"HEXISTS g"),
        *(b"HSET f 1", b"HSET f 2 g 3", b"HDEL f", b"HDEL f g f", b"PERSIST"),
    ]
    sha, _ = both.send(b"SCRIPT", b"LOAD", b"return {redis.pcall(unpack(ARGV)), 1.5, true, false}")
    for _ in range(1000):
        name, *rest = draw.choice(commands).split()
        key = draw.choice((b"a", b"b"))
        ours, theirs = both.send(*draw.choice(((), (b"EVALSHA", sha, b"0"))), name, key, *rest)
        assert ours == theirs, (name, key, rest)
        assert_same_key(both, key)
    ours, theirs = both.send(b"EVALSHA", b"0" * 40, b"0")
    assert ours[0] is theirs[0] is redis.exceptions.NoScriptError


def test_a_runs_requests_give_a_real_servers_replies_and_data(both, monkeypatch):
    requests, execute = [], model.Server.execute
    seal = seal_of(tuple(scripts.ALL.values()))  # It touches no data.

    def record(server, words, packet):
        if words[0] == b"EVALSHA" and server.name == "server0" and words[1] != seal.sha:
            requests.append((server.micros(), words))
        return execute(server, words, packet)

    with monkeypatch.context() as patch:
        patch.setattr(model.Server, "execute", record)
        crowd = {"deployment": "single", "seconds": 10, "processes": 3, "callers": 3}
        run(1, uses=tuple(USES), evicting=False, **crowd)
        run(
            3,
            deployment="single",
            seconds=10,
            uses=("fair",),
            ttls=(4,),
            long_holds=0.2,
            small_scripts=False,  # Those have other SHAs.
            evicting=False,
        )
        spenders = {"coordination": SPENDING, "callers": 0, "small_scripts": False}
        run(4, deployment="single", seconds=3, evicting=True, **spenders)
        run(2, deployment="quorum", seconds=2, evicting=True)

    shas = {}
    for script in scripts.ALL.values():
        source = script.source.replace("call('TIME')", CLOCK)
        # Keys must not expire on the real server meanwhile, as its time is not the model's.
        source = source.replace("math.ceil(ttl / 1000)", HOUR.decode())
        shas[script.sha], _ = both.send(b"SCRIPT", b"LOAD", source.encode())
    tags = set()
    for micros, (_, sha, count, *words) in requests:
        seconds, rest = (b"%d" % each for each in divmod(micros, 10**6))
        both.send(b"HSET", b"clock", b"s", seconds, b"us", rest)
        ours, theirs = both.send(b"EVALSHA", shas[sha], count, *words)
        if not ours or sha == scripts.ALL["limiter/inspect"].sha:  # In the order of HSCAN.
            assert sorted(ours) == sorted(theirs)
            continue
        if isinstance(ours, bytes):  # A rate limiter's batch.
            ours, theirs = [b"batch", ours], [b"batch", theirs]
        if isinstance(ours[0], list):  # It has tried for several names.
            assert ours[:-1] == theirs[:-1]
            ours, theirs = ours[-1], theirs[-1]
        if ours[0] == b"taken":  # The rest is a PTTL.
            ours, theirs = ours[:1], theirs[:1]
        if ours[0] == b"busy":  # Which holder it describes depends on the order of HSCAN.
            del ours[2:4], theirs[2:4]
        if ours[0] == b"waiting":  # In the order of HGETALL, which Redis leaves open.
            ours[1], theirs[1] = sorted(ours[1]), sorted(theirs[1])
        assert ours == theirs, words
        tags.add(ours[0])
    for key in both.model.keys():  # noqa: SIM118
        assert_same_key(both, key)
    assert tags >= {b"granted", b"queued", b"busy", b"late", b"released", b"renewed", b"applied"}
    assert {b"heard", b"batch"} <= tags
