"""Under a volatile-* policy, a key that is in use has no expiry, and so cannot be evicted."""

import contextlib
import re
import time

import pytest

from redlock_py import Client, LockLost, Unavailable, UnsafeServer
from redlock_py.stores.native import janitor
from tests.support import eventually
from tests.support.disguise import Disguise, editing_info
from tests.support.docs import acl_rule
from tests.support.processes import AS_UWSGI_MASTER
from tests.support.servers import HOST
from tests.support.stage import FOREIGN, MUTEXES, await_queue, marker, stored_claims
from tests.support.workout import workout

KEY = "redlock:{x}"
PINNED = -1


@pytest.fixture
def server(start_server):
    return start_server("maxmemory 6mb", "maxmemory-policy volatile-lru")


def evict_all_that_expires(server):
    server.redis.config_set("maxmemory", 1)
    eventually(lambda: not server.redis.info("keyspace").get("db0", {}).get("expires"))
    server.redis.config_set("maxmemory", "6mb")


@pytest.mark.parametrize("policy", ["lru", "lfu", "random", "ttl"])
def test_holders_and_waiters_outlast_eviction_and_an_idle_name_does_not(real, server, policy):
    server.redis.config_set("maxmemory-policy", f"volatile-{policy}")
    client = real.client()
    with client.lock("idle"):
        pass
    with client.lock("x") as hold, client.multi_lock("a", "b", renew=False):
        waiting = (waiter := real.other(client.fair_lock("x"))).soon.acquire()
        await_queue(client, "x", 1)
        evict_all_that_expires(server)
        assert sorted(server.redis.keys("redlock:{*")) == [
            b"redlock:{a}",
            b"redlock:{b}",
            KEY.encode(),
        ]
        assert hold.pipeline().incr("n").execute() == [1] and client.inspect("x").waiters
    assert waiting.result(15) and server.redis.ttl(KEY) == PINNED
    waiter.release()
    assert all(50 < server.redis.ttl(key) <= 61 for key in server.redis.keys("redlock:*"))


def test_a_tombstone_outlasts_it_too(real, server, proxy):
    client = real.client(proxy.url)
    trap = proxy.trap("stall", marker("ACQUIRE"))
    for _ in range(2):  # The second release must not take the key for idle.
        with client.lock("x"):
            pass
    evict_all_that_expires(server)
    trap.deliver()
    assert client.inspect("x") is None


@pytest.mark.slow
def test_a_client_in_use_tidies_away_a_dead_holders_key(real, server, program, monkeypatch):
    monkeypatch.setattr(janitor, "PAUSE", 0.1)
    server.redis.mset({f"other:{n}": 1 for n in range(3000)})
    dead = program("client.lock('x', ttl=1).acquire(); say('held'); idle()")
    dead.hear()
    dead.kill()
    client = real.client()

    def in_use_until(condition):
        def use():
            with client.lock("y"):
                return condition()

        eventually(use)

    in_use_until(lambda: server.redis.hexists(KEY, "keep"))
    assert server.redis.ttl(KEY) == PINNED
    for field, text in server.redis.hgetall(KEY).items():  # As if its tombstones' 50 s had passed.
        if text.startswith(b"x "):
            server.redis.hset(KEY, field, re.sub(rb"^x \d+", b"x 1", text))
    in_use_until(lambda: server.redis.ttl(KEY) > 0)
    assert server.redis.ttl(KEY) <= 60 and server.redis.hlen(KEY) == 2


def test_the_search_of_a_large_database_costs_the_same_for_any_number_of_clients(server):
    server.redis.config_set("maxmemory", "100mb")
    server.redis.eval("for n = 1, 200000 do redis.call('SET', n, 1) end", 0)
    began = time.monotonic()
    for _ in range(10):
        with Client(server.url) as client, client.lock("x"):
            time.sleep(0.1)
    allowed = 20 + 4 * (time.monotonic() - began)
    assert 0 < server.redis.info("commandstats")["cmdstat_scan"]["calls"] <= allowed
    assert 0 < server.redis.ttl("redlock:search") <= 60


def test_a_long_search_does_not_leave_a_thread_in_a_uwsgi_master(server, proxy, program):
    server.redis.eval("for n = 1, 30000 do redis.call('SET', n, 1) end", 0)
    proxy.delay = 0.02
    code = f"""
        {AS_UWSGI_MASTER}
        with client.lock("x"):
            pass
        say(threading.active_count())
        """
    assert program(code, proxy.url).finish() == ["1"]
    assert 0 < proxy.count(b"\r\nSCAN\r\n") < 20


def test_nothing_is_pinned_or_searched_under_noeviction(real, server, proxy):
    server.redis.config_set("maxmemory-policy", "noeviction")
    with real.client(proxy.url).lock("x"):
        assert server.redis.ttl(KEY) > 0
    assert not proxy.count(b"\r\nSCAN\r\n")


@pytest.mark.parametrize("reconnects", [True, False])
def test_a_client_in_use_notices_a_new_policy_and_pins_its_holds(real, server, proxy, reconnects):
    server.redis.config_set("maxmemory-policy", "noeviction")
    client = real.client(proxy.url, ttl=600)
    with client.lock("x"), client.lock("fixed", renew=False):
        server.redis.config_set("maxmemory-policy", "volatile-lru")
        if reconnects:
            proxy.cut()

        def use():
            with client.lock("other"):
                return server.redis.ttl(KEY) == server.redis.ttl("redlock:{fixed}") == PINNED

        eventually(use)


@pytest.fixture
def keen_watch(monkeypatch):
    monkeypatch.setattr("redlock_py.transport.eviction.LOOK_EVERY", 0)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("volatile-lru", "6mb"), ("allkeys-lru", "6mb")),
        (("noeviction", "6mb"), ("allkeys-lru", "6mb")),
        (("allkeys-lru", 0), ("allkeys-lru", "6mb")),
    ],
)
def test_a_server_that_turns_unsafe_grants_nothing_until_mended_but_holders_can_finish(
    real, server, keen_watch, before, after
):
    def configure(policy, limit):
        server.redis.config_set("maxmemory-policy", policy)
        server.redis.config_set("maxmemory", limit)

    configure(*before)
    client = real.client()
    with client.lock("x") as hold:
        configure(*after)
        for refused in (client.lock("y"), client.rate_limiter("z", 9, 1)):
            with pytest.raises(UnsafeServer, match="allkeys-lru"):
                refused.acquire()
        hold.extend()
    configure(*before)
    eventually(lambda: not stored_claims(server.redis))
    assert client.lock("y").acquire(timeout=10)


def test_a_limit_that_is_set_later_rules_out_the_foreign_formats(real, server, keen_watch):
    server.redis.config_set("maxmemory", 0)
    with (lock := real.client().simple_lock("x")):
        server.redis.config_set("maxmemory", "6mb")
    with pytest.raises(UnsafeServer, match="allow_eviction"):
        lock.acquire()


def test_a_resent_release_whose_receipt_was_evicted_names_eviction(real, server, proxy):
    (lock := real.client(f"{proxy.url}?socket_timeout=30").lock("x")).acquire()
    trap = proxy.trap("hold_reply", marker("RELEASE"))
    releasing = lock.soon.release()
    trap.wait()
    evict_all_that_expires(server)
    proxy.cut()
    assert "eviction" in releasing.exception(15).reason


@pytest.mark.parametrize("kind", FOREIGN)
def test_the_foreign_formats_still_need_consent_and_then_name_eviction(real, server, kind):
    with pytest.raises(UnsafeServer, match=r"'x'.*allow_eviction"):
        MUTEXES[kind](real.client(), "x").acquire()
    with pytest.raises(LockLost, match="eviction"):
        with MUTEXES[kind](real.client(allow_eviction=True), "x"):
            evict_all_that_expires(server)


@pytest.mark.parametrize(("policy", "named"), [("volatile-lru", False), ("allkeys-lru", True)])
def test_a_loss_names_eviction_only_where_it_is_possible(real, server, policy, named):
    server.redis.config_set("maxmemory-policy", policy)
    with pytest.raises(LockLost) as caught, real.client(allow_eviction=True).lock("x"):
        server.redis.delete(KEY)
    assert ("eviction" in caught.value.reason) == named


def test_a_policy_that_cannot_be_read_needs_consent_and_is_pinned_against(real, server, cleanup):
    hide = editing_info(lambda text: re.sub(rb"maxmemory\w*:\S+\r\n", b"", text))
    url = cleanup.enter_context(Disguise(server.port, hide)).url
    with pytest.raises(UnsafeServer, match="does not show its eviction policy"):
        real.client(url).start()
    with real.client(url, allow_eviction=True).lock("x"):
        assert server.redis.ttl(KEY) == PINNED


def test_the_acl_needs_persist_unless_eviction_is_allowed(real, server):
    url = f"redis://app:secret@{HOST}:{server.port}"
    server.redis.execute_command("ACL", "SETUSER", "app", "on", ">secret", *acl_rule().split())
    with pytest.raises(UnsafeServer, match=r"\+persist"):
        real.client(url).start()
    workout(real, real.client(url, allow_eviction=True), native_only=True)
    server.redis.execute_command("ACL", "SETUSER", "app", *acl_rule("A policy").split())
    workout(real, real.client(url), native_only=True)


def test_runs_transfers_spent_permits_and_latches_outlast_it_and_are_tidied_away(
    real, server, monkeypatch
):
    client = real.client()
    with client.once("a", 60), client.rate_limiter("b", 1, 60), client.lock("c") as hold:
        hold.detach(60)
    client.latch("d", 2).count_down()
    evict_all_that_expires(server)
    assert [info.name for info in client.list()] == [*"abcd"]

    with client.once("e", 0.05), client.rate_limiter("f", 1, 0.05), client.lock("g") as hold:
        hold.detach(0.05)
    keys = ("redlock:{e}", "redlock:{f}:rate", "redlock:{g}")
    monkeypatch.setattr(janitor, "PAUSE", 0.1)
    user = real.client().lock("in use")

    def tidied():
        with user:
            return all(server.redis.ttl(key) > 0 for key in keys)

    eventually(tidied)


@pytest.mark.slow
def test_a_limiters_last_user_unpins_it_with_no_search(real, server):
    server.redis.execute_command("ACL", "SETUSER", "default", "-scan")
    client = real.client()
    assert client.rate_limiter("x", 1, 0.3).spend() and client.rate_limiter("y", 1, 0.05).spend()
    client.rate_limiter("y", 1, 0.05).pause(60)
    eventually(lambda: server.redis.ttl(f"{KEY}:rate") > 0)
    assert server.redis.ttl("redlock:{y}:rate") == PINNED


@pytest.mark.parametrize(("ended", "stays"), [(60, False), (10, True), (-60, True)])
def test_a_pinned_limiter_in_format_1_is_deleted_once_it_has_long_ended(server, ended, stays):
    ends = (server.redis.time()[0] - ended) * 10**6
    state = f"1 0 {(token := ends - 10**9)} 9000000000000000 0 0 1 {ends} spent:0"
    ledger = f"h {ends} 0 {token} {token} 1 t 1 5 7 host owner"
    server.redis.hset(f"{KEY}:rate", mapping={"state": state, "spent:0": ledger})
    server.redis.eval(janitor.TIDY_LIMITERS.body, 1, f"{KEY}:rate", "pin")
    assert server.redis.hget(f"{KEY}:rate", "state") == (state.encode() if stays else None)


@pytest.mark.parametrize("new_client", [True, False])
def test_what_nobody_renews_is_pinned_after_a_change_of_policy(
    real, server, keen_watch, new_client
):
    server.redis.config_set("maxmemory-policy", "noeviction")
    client = real.client()
    with client.once("a", 60), client.rate_limiter("b", 1, 60), client.lock("c") as hold:
        hold.detach(60)
    client.latch("d", 2).count_down()
    with client.lock("idle"):
        pass
    server.redis.config_set("maxmemory-policy", "volatile-lru")
    if new_client:
        real.client().lock("idle").wait_free()
    else:
        with contextlib.suppress(Unavailable):  # It adapts to the policy, and sends nothing else.
            client.ping(), client.ping()
    keys = server.redis.keys("redlock:{?}*")
    eventually(lambda: [server.redis.ttl(key) for key in keys] == [PINNED] * 4)
    assert server.redis.ttl("redlock:{idle}") > 0


def test_the_tidying_of_an_idle_key_with_many_tombstones_comes_to_an_end(server):
    now = server.redis.time()[0] * 10**6
    fields = dict.fromkeys(("keep", *map("aa:{}".format, range(2000))), f"x {now + 50 * 10**6} ")
    server.redis.hset(KEY, mapping={"state": f"1 0 {now} 9000000000000000", **fields})
    finished = [server.redis.eval(janitor.TIDY.body, 1, KEY, "pin")[1] for _ in range(5)]
    assert any(finished)


def test_a_watched_name_that_nobody_holds_is_not_evicted(server, program):
    program("for leader in client.election('x').watch(): pass")
    eventually(lambda: server.redis.hexists(KEY, "watch"))
    assert server.redis.ttl(KEY) == PINNED
