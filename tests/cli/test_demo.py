import os
import re
import signal
import sys

import pytest

from redlock_py import Client
from tests.cli.test_command_line import Command, assert_fails, redlock
from tests.support import eventually
from tests.support.servers import HOST, ClusterGroup


def assert_full_show(demo):
    assert (demo.returncode, demo.errors) == (0, "")
    unlocked, locked = map(int, re.findall(r"sold (\d+) of 100", demo.output))
    assert unlocked > locked == 100
    assert re.findall(r"depth (\d)", demo.output) == ["1", "2", "1"]
    assert "got in on 0 of" in demo.output and "the rival got in" in demo.output


def test_the_demo_is_embedded_whatever_the_environment_says(proxy):
    assert_full_show(redlock("demo", env={"REDLOCK_URL": proxy.url}))
    assert not proxy.requests


def test_on_a_real_server_each_buyer_has_a_client_and_only_the_demos_keys_go(server, proxy):
    server.redis.set("app:{demo}", "kept")
    demo = redlock("demo", "--url", proxy.url, "--prefix", "app")
    assert_full_show(demo)
    # A claim's id starts with its client's, and is followed by its terms, which name its owner.
    claim = rb"\n([0-9a-f]{16})\S*\r\n\S+\r\n[^\r]* ThreadPoolExecutor-0_"
    assert len(set(re.findall(claim, b"".join(proxy.requests)))) == 8
    assert server.redis.keys() == [b"app:{demo}"]


def test_ctrl_c_in_the_race_leaves_no_key_and_no_buyer(server):
    with Command("demo", "--url", server.url) as demo, Client(server.url) as client:
        eventually(client.list, 60)
        os.killpg(demo.pid, signal.SIGINT)
        assert (demo.finish(), demo.errors) == (130, "")
    assert server.redis.keys() == []


def test_without_fakeredis_the_demo_names_the_extra():
    code = "import sys, redlock_py.cli as c; sys.modules['fakeredis'] = None; sys.exit(c.main())"
    assert_fails(redlock("demo", program=[sys.executable, "-c", code]), 78, "'embedded' extra")


def test_a_buyer_that_fails_ends_the_demo_and_leaves_no_key(start_server):
    server = start_server("user default on nopass ~* &* +@all -get")
    assert_fails(redlock("demo", "--url", server.url), 1, "ended unexpectedly")
    assert server.redis.keys() == []


def test_the_demo_finds_its_keys_from_any_node_of_a_cluster(shared_server):
    if shared_server.version < (7,):
        pytest.skip("Cluster is supported from Redis 7.0")
    with ClusterGroup() as cluster:
        replica = cluster.servers[-1]  # It redirects, whichever slot the demo draws.
        assert_full_show(redlock("demo", "--url", f"redis://{HOST}:{replica.port}"))
        assert not any(each.redis.keys() for each in cluster.servers if each.is_primary)
