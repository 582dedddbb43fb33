"""A server is sent only the scripts that it lacks."""

import pytest

from redlock_py import Client
from redlock_py.stores import scripts
from tests.support.docs import acl_rule
from tests.support.servers import HOST

SHAS = [script.sha for script in scripts.ALL.values()]


def received(server):
    return server.redis.info("stats")["total_net_input_bytes"]


@pytest.mark.parametrize("login", ["", "app:secret@"], ids=["default", "least ACL"])
def test_a_second_client_sends_no_scripts(start_server, login):
    server = start_server(f"user app on >secret {acl_rule()}")
    url = f"redis://{login}{HOST}:{server.port}"
    with Client(url):
        assert all(server.redis.script_exists(*SHAS))
    server.redis.config_resetstat()
    with Client(url) as client, client.lock("x"):
        assert received(server) < 10_000


def test_a_forgotten_script_is_sent_alone_and_the_next_start_sends_the_rest(real, start_server):
    server = start_server()
    (client := real.client(server.url)).start()
    server.restart()
    assert not client.lock("x").locked()
    assert sum(server.redis.script_exists(*SHAS)) == 2  # That one, and the probe.
    real.client(server.url).start()
    assert all(server.redis.script_exists(*SHAS))
