import re

import pytest

from tests.cli.test_command_line import assert_fails, redlock
from tests.support.docs import acl_rule
from tests.support.servers import HOST, free_port
from tests.support.stage import stored_claims


def check(url, *options):
    done = redlock("check", "--url", url, *options)
    assert not done.errors
    return done.returncode, {line[:14].strip(): line[15:] for line in done.output.splitlines()}


def test_a_plain_server_with_a_replica(start_server):
    start_server().follow(server := start_server())
    status, found = check(server.url)
    assert (status, found["locking"], found["replicas"]) == (0, "safe", "1 online")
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


def test_an_unreachable_server_is_not_called_unsafe():
    assert_fails(redlock("check", "--url", f"redis://{HOST}:{free_port()}"), 69, "cannot reach")
