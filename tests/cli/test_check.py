import re

import pytest

from tests.cli.test_command_line import assert_fails, redlock
from tests.support.disguise import Disguise
from tests.support.docs import acl_rule
from tests.support.servers import HOST, free_port
from tests.support.stage import marker, stored_claims


def check(url, *options):
    done = redlock("check", "--url", url, *options)
    assert not done.errors
    return done.returncode, {line[:14].strip(): line[15:] for line in done.output.splitlines()}


def test_a_plain_server_with_a_replica(start_server):
    start_server().follow(server := start_server())
    status, found = check(server.url)
    assert (status, found["locking"], found["replicas"]) == (0, "safe", "1 online")
    assert found["advice"].startswith("pass replicas=1 ")
    assert found["works"] == "locks, wake-ups, pipeline(), list(), simple_lock, redisson_lock"
    assert re.fullmatch(r"(Redis|Valkey) [\d.]+", found["product"])
    assert re.fullmatch(r"[\d.]+ ms", found["round trip"]) and not stored_claims(server.redis)


def test_a_volatile_policy_is_safe_but_for_the_foreign_formats(start_server):
    status, found = check(start_server("maxmemory 50mb", "maxmemory-policy volatile-lru").url)
    assert status == 0 and "simple_lock" not in found["works"]
    assert "noeviction" in found["simple_lock"] and "volatile-lru" in found["eviction"]


@pytest.mark.parametrize("options", [(), ("--allow-eviction",)])
def test_a_server_that_may_evict_any_key_is_described_and_unsafe(start_server, options):
    server = start_server("maxmemory 50mb", "maxmemory-policy allkeys-lru")
    status, found = check(server.url, *options)
    assert status == 78 and "allkeys-lru" in found["eviction"]
    assert re.match(r"UNSAFE: .*volatile-", found["locking"])


def test_it_says_what_an_acl_rules_out(start_server):
    rule = acl_rule().replace("&redlock:*", "")
    server = start_server(f"user app on >secret {rule}")
    status, found = check(f"redis://app:secret@{HOST}:{server.port}")
    assert (
        status == 0 and found["permissions"] == "too few for wake-ups, simple_lock, redisson_lock"
    )


def test_a_pipeline_is_tried_with_a_real_write(server):
    def as_dragonfly(words, forward):
        undeclared = words[0] == b"EVALSHA" and b"HSET" in words
        return b"-ERR script tried accessing undeclared key\r\n" if undeclared else forward()

    with Disguise(server.port, as_dragonfly) as front:
        status, found = check(front.url)
    assert status == 0 and "pipeline()" not in found["works"] and "advice" not in found
    assert "undeclared key" in found["pipeline()"]


def test_a_server_that_grants_a_lock_twice_is_unsafe(server):
    def forgetful(words, forward):
        if words[0] == b"EVALSHA" and words[1] == marker("ACQUIRE"):
            server.redis.flushall()
        return forward()

    with Disguise(server.port, forgetful) as front:
        status, found = check(front.url)
    assert status == 78 and "same lock" in found["locking"]


def test_replicas_that_cannot_confirm_are_not_recommended(start_server):
    start_server().follow(server := start_server("user app on >secret ~* &* +@all -wait -publish"))
    _, found = check(f"redis://app:secret@{HOST}:{server.port}", "--replicas", "0")
    assert "rejects WAIT" in found["advice"] and "wake-ups" not in found["works"]


def test_an_unreachable_server_is_not_called_unsafe():
    assert_fails(redlock("check", "--url", f"redis://{HOST}:{free_port()}"), 69, "cannot reach")
