import os
import re
import signal
import sys

from redlock_py import Client
from tests.cli.test_command_line import Command, assert_fails, redlock
from tests.support import eventually


def assert_full_show(demo):
    assert (demo.returncode, demo.errors) == (0, "")
    unlocked, locked = map(int, re.findall(r"sold (\d+) of 100", demo.output))
    assert unlocked > locked == 100
    assert re.findall(r"depth (\d)", demo.output) == ["1", "2", "1"]
    assert "got in on 0 of" in demo.output and "the rival got in" in demo.output


def test_the_demo_is_embedded_whatever_the_environment_says(proxy):
    assert_full_show(redlock("demo", env={"REDLOCK_URL": proxy.url}))
    assert not proxy.requests


def test_on_a_real_server_buyers_are_processes_and_only_the_demos_keys_go(server, proxy):
    server.redis.set("app:{demo}", "kept")
    demo = redlock("demo", "--url", proxy.url, "--prefix", "app")
    assert_full_show(demo)
    pids = set(re.findall(rb"(\d+) \S+ MainThread#", b"".join(proxy.requests)))
    assert len(pids - {b"%d" % demo.pid}) == 8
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


def test_a_buyer_that_is_killed_ends_the_demo(server):
    with Command("demo", "--url", server.url) as demo, Client(server.url) as client:
        (info,) = eventually(lambda: [each for each in client.list() if each.holders], 60)
        os.kill(info.holders[0].pid, signal.SIGKILL)
        client.force_release(info.name)  # Or the others might wait out its lease.
        assert demo.finish() == 1 and "ended unexpectedly" in demo.errors
