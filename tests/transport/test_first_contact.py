"""A replica that a client has never seen in step gets the grace too, but only from one client."""

import re
import subprocess
import threading
import time

import pytest

from redlock_py import Client
from redlock_py.transport import replica_set
from redlock_py.transport.topology import Standalone
from tests.simulation import World
from tests.support import eventually
from tests.support.disguise import Disguise, editing_info
from tests.support.stage import stored_claims

GRACE = 1.0
LEAST_RULE = """on >secret ~redlock:* +evalsha +script|load +info +ping +select +wait +scan +time
    +pexpire +hget +hmget +hgetall +hscan +hset +hdel +publish +subscribe +unsubscribe"""


def as_dragonfly(info):
    info = re.sub(rb"(?m)^(master_repl_offset|repl_backlog\w+|sync_\w+):.*\n", b"", info)
    return re.sub(rb",offset=\d+,lag=-?\d+", b",lag=7", info)  # It counts entries, not seconds.


def as_managed_dragonfly(info):
    return re.sub(rb"(?m)^slave\d+:.*\n", b"", as_dragonfly(info))


def with_placeholder(info):
    info = re.sub(rb"(?m)^(slave\d+|master_repl\w+|repl_backlog\w+|sync_\w+):.*\n", b"", info)
    listed = b"connected_slaves:1\r\nslave0:ip=0.0.0.0,port=0,state=online,offset=0,lag=0"
    return re.sub(rb"connected_slaves:\d+", listed, info)


class Service:
    """A primary behind a URL, which follows a promotion within the grace."""

    def __init__(self, start_server, cleanup, edit=bytes):
        self._start_server, self._cleanup = start_server, cleanup
        self.primary = start_server()
        self.front = cleanup.enter_context(Disguise(self.primary.port, editing_info(edit)))

    def add_replica(self):
        (replica := self._start_server()).follow(self.primary)
        return replica

    def client(self, url=None):
        return self._cleanup.enter_context(Client(url or self.front.url))

    def lose(self, replica):
        before = self._listed()
        replica.redis.execute_command("REPLICAOF", "NO", "ONE")
        eventually(lambda: self._listed() < before)

    def grants_on_the_new_primary(self, replica, client=None):
        self.lose(replica)
        threading.Timer(GRACE * 0.6, setattr, (self.front, "target", replica.port)).start()
        (client or self.client()).lock("job").acquire()
        return bool(stored_claims(replica.redis))

    def waits(self, client=None):
        began = time.monotonic()
        with (client or self.client()).lock("other"):
            return time.monotonic() - began > GRACE * 0.9

    def _listed(self):
        return self.primary.redis.info("replication")["connected_slaves"]


@pytest.fixture
def serve(start_server, cleanup, monkeypatch):
    monkeypatch.setattr(Standalone, "grace", GRACE)
    return lambda *edit: Service(start_server, cleanup, *edit)


def test_a_lost_replica_delays_one_new_client_and_does_not_hide_a_later_promotion(serve):
    service = serve()
    lost, promoted = service.add_replica(), service.add_replica()
    assert not service.waits()
    service.lose(lost)
    assert [service.waits(), service.waits()] == [True, False]
    assert service.primary.redis.ttl("redlock:replicas") > 0
    assert service.grants_on_the_new_primary(promoted)


def test_a_replica_that_came_back_gets_a_new_grace(serve):
    service = serve()
    service.lose(replica := service.add_replica())
    assert service.waits()
    replica.follow(service.primary)
    assert service.grants_on_the_new_primary(replica)


def test_the_wait_is_shared_on_a_full_server_under_the_least_rule(serve):
    service = serve()
    service.lose(service.add_replica())
    admin, url = service.primary.redis, service.front.url.replace("//", "//app:secret@")
    admin.execute_command("ACL", "SETUSER", "app", *LEAST_RULE.split())
    admin.config_set("maxmemory", 1)
    service.client(url).force_release("x")  # It needs no memory, and is confirmed as a grant is.
    admin.config_set("maxmemory", 0)
    assert not service.waits(service.client(url))


def test_a_reset_of_the_statistics_hides_no_promotion(serve):
    service = serve()
    replica = service.add_replica()
    service.primary.redis.config_resetstat()
    assert service.grants_on_the_new_primary(replica)


def test_a_backup_delays_nobody_and_hides_no_promotion(serve, tmp_path, cleanup):
    service = serve()
    primary, replica = service.primary, service.add_replica()
    if primary.version < (6, 2):
        pytest.skip("Redis 6.0 does not show which calls of SYNC succeeded")
    backup = ["redis-cli", "-p", str(primary.port), "--rdb", tmp_path / "backup"]
    assert not service.waits(idle := service.client())
    subprocess.run(backup, check=True, capture_output=True)
    time.sleep(replica_set.SHORTEST_VISIT)
    assert not service.waits(idle) and not service.waits()

    primary.redis.config_set("rdb-key-save-delay", 5_000_000)
    cleanup.enter_context(running := subprocess.Popen(backup, stderr=subprocess.DEVNULL))
    cleanup.callback(running.kill)
    eventually(lambda: primary.redis.info("replication")["connected_slaves"] == 2)
    assert service.grants_on_the_new_primary(replica)


def test_a_replica_that_joins_over_two_channels_delays_nobody(serve, start_server):
    service, setting = serve(), "dual-channel-replication-enabled"
    if not service.primary.redis.config_get(setting):
        pytest.skip("only Valkey has dual-channel replication")
    service.primary.redis.config_set(setting, "yes")
    assert not service.waits(idle := service.client())
    (replica := start_server(f"{setting} yes")).follow(service.primary)
    time.sleep(replica_set.SHORTEST_VISIT)
    assert not service.waits(idle) and not service.waits()
    assert service.grants_on_the_new_primary(replica)


def test_a_replica_that_was_syncing_at_first_contact_gets_the_grace(serve, start_server):
    service, replica = serve(), start_server()
    admin = service.primary.redis
    admin.config_set("repl-diskless-sync", "yes")
    admin.config_set("repl-diskless-sync-delay", 600)
    replica.redis.execute_command("REPLICAOF", "127.0.0.1", service.primary.port)
    eventually(lambda: admin.info("replication")["connected_slaves"])
    assert not service.waits(idle := service.client())
    admin.config_set("repl-diskless-sync-delay", 0)
    service.primary.await_replicas(1)
    time.sleep(replica_set.SHORTEST_VISIT)
    assert service.grants_on_the_new_primary(replica, idle)


@pytest.mark.parametrize("edit", [as_dragonfly, as_managed_dragonfly, with_placeholder])
@pytest.mark.parametrize("new_client", [False, True], ids=["old client", "new client"])
def test_without_offsets_only_wait_confirms(serve, edit, new_client):
    service = serve(edit)
    replica, client = service.add_replica(), service.client()
    service.waits(client)
    assert not service.waits()
    assert service.grants_on_the_new_primary(replica, None if new_client else client)


def test_a_placeholder_is_waited_for_once_and_again_when_a_replica_is_behind_it(serve, monkeypatch):
    def waits_sent():
        return service.primary.redis.info("commandstats")["cmdstat_wait"]["calls"]

    service = serve(with_placeholder)
    assert [service.waits(client := service.client()), service.waits()] == [True, False]
    before = waits_sent()
    assert not service.waits(client) and waits_sent() == before

    monkeypatch.setattr(replica_set, "RETRY_EVERY", 0)
    replica = service.add_replica()
    time.sleep(replica_set.SHORTEST_VISIT)
    assert not service.waits(client)
    assert service.grants_on_the_new_primary(replica)


def test_a_client_that_cannot_share_its_wait_waits_itself(serve):
    service = serve()
    service.lose(service.add_replica())
    service.primary.redis.set("redlock:replicas", "of another type")
    assert service.waits()


def test_the_wait_is_shared_after_the_scripts_are_flushed(serve):
    service = serve()
    (client := service.client()).start()
    service.lose(service.add_replica())
    assert service.waits()
    service.primary.redis.script_flush()
    assert not service.waits(client)


@pytest.mark.parametrize("new_client", [False, True], ids=["old client", "new client"])
@pytest.mark.parametrize("silent_for", [2.5, 20])
def test_a_silent_replica_does_not_use_up_the_grace_of_another(new_client, silent_for):
    with World(replicas=2) as world:
        silent, promoted = world.server.feeds
        client = world.client()
        if not new_client:
            world.run(client.lock("first").acquire())
        silent.silence(60)
        if not new_client:
            world.main.create_task(client.lock("second").acquire())
        world.sleep(silent_for)
        promoted.replica.promote()
        world.scheduler.after(2.5, world.point_url_at, promoted.replica)
        world.run(client.lock("job").acquire())
        assert b"redlock:{job}" in promoted.replica.keys()  # noqa: SIM118


def test_a_new_client_gives_the_sentinels_time_to_miss_their_primary():
    with World(replicas=1, sentinels=3) as world:
        (feed,) = world.server.feeds
        feed.replica.promote()
        for sentinel in world.sentinels:
            world.scheduler.after(1.5, sentinel.switch_to, feed.replica)
        world.run(world.client().lock("job").acquire())
        assert b"redlock:{job}" in feed.replica.keys()  # noqa: SIM118


def test_the_first_grace_does_not_use_up_a_short_lease():
    async def run_once():
        async with world.client(ttl=1).once("job", within=60) as hold:
            return bool(hold)

    with World(replicas=1) as world:
        world.server.feeds[0].replica.promote()  # The URL stays, so it has only left.
        assert world.run(run_once()) and world.now > Standalone.grace


def test_the_grace_does_not_use_up_the_time_for_which_once_rides_out_an_outage(start_server):
    (replica := start_server()).follow(primary := start_server())
    replica.kill()
    refusals = [b"-LOADING Redis is loading the dataset in memory\r\n"] * 3

    def answer(words, forward):
        asks = words[0] == b"EVALSHA" and words[3] == b"redlock:{job}"
        return refusals.pop() if asks and refusals else forward()

    with Disguise(primary.port, answer) as disguise, Client(disguise.url, ttl=2.5) as client:
        assert client.once("job", 60)(lambda: "ran")() == "ran"
    assert not refusals
