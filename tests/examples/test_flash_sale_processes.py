"""The flash-sale example as a user starts it."""

import re
import signal
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.servers import HOST

PRODUCT = "/api/products/1001"


class ShopProcess(subprocess.Popen):
    def __init__(self, *arguments, program=("-m", "examples.flash_sale")):
        command = [sys.executable, *program, "--port", "0", *arguments]
        pipe = subprocess.PIPE
        super().__init__(
            command, cwd=Path(__file__).parents[2], stdout=pipe, stderr=pipe, text=True
        )

    def address(self):
        """Waits for the first line, so call it once."""
        line = self.stdout.readline()
        assert line, self.stderr.read()
        return re.search(r"http://127\.0\.0\.1:\d+", line)[0]

    def __exit__(self, *exc_info):
        self.kill()
        super().__exit__(*exc_info)


def browse(shop):
    return httpx.Client(base_url=shop.address(), timeout=60, trust_env=False)


def complaint(*arguments):
    with ShopProcess(*arguments) as shop:
        output, errors = shop.communicate(timeout=60)
    assert (shop.returncode, output) == (1, "")
    [line] = errors.splitlines()
    assert "s3cret" not in line
    return line


def test_two_processes_on_one_redis_sell_each_item_once_and_agree(server, cleanup):
    shops = [cleanup.enter_context(ShopProcess("--url", server.url)) for _ in range(2)]
    webs = [cleanup.enter_context(browse(shop)) for shop in shops]
    webs[0].put(f"{PRODUCT}/sale", json={"stock": 40}).raise_for_status()

    def buy(number):
        body = {"user": f"user-{number}"}
        while True:
            answer = webs[number % 2].post(f"{PRODUCT}/purchases", json=body).json()
            if answer["outcome"] != "busy":
                return answer

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(buy, range(60)))

    assert Counter(each["outcome"] for each in answers) == {"bought": 40, "sold_out": 20}
    assert len({each["message"] for each in answers if each["outcome"] == "bought"}) == 40
    for first in range(2):
        assert any(each["outcome"] == "bought" for each in answers[first::2])
    one, other = (web.get(PRODUCT).json() for web in webs)
    assert one["sale"] == other["sale"] == {"offered": 40, "stock": 0, "sold": 40}
    assert one["results"] == other["results"]
    assert len(one["results"]) == 20


def test_ctrl_c_closes_the_shop_quietly():
    with ShopProcess() as shop, browse(shop) as web:
        assert web.put(f"{PRODUCT}/sale", json={}).status_code == 200
        shop.send_signal(signal.SIGINT)
        assert shop.communicate(timeout=60) == ("", "")
        assert shop.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--url", "redis://:s3cret"], "--url must be like redis://"),
        (["--port", "70000"], "--port must be a number"),
        (["redis://:s3cret@"], "the only arguments are"),
    ],
)
def test_a_bad_argument_is_one_line_with_no_password(arguments, expected):
    assert expected in complaint(*arguments)


def test_a_refusing_or_unreachable_server_is_one_line_with_no_password(start_server):
    server = start_server(password="another")
    url = f"redis://:s3cret@{HOST}:{server.port}"
    assert "refused the user name or password" in complaint("--url", url)
    server.kill()
    assert f"cannot reach {HOST}:{server.port}" in complaint("--url", url)


def test_a_taken_port_is_one_line():
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} (address already in use)" in complaint("--port", str(port))
