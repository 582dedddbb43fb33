"""The demo's shop, and its buyers. Run as a module, this is one buyer in a process of its own."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import redis

from redlock_py import Client, LockError
from redlock_py.cli import status

BUYERS = 8
PAYMENT_TIME = 0.001
STOCK_EXPIRY = 3600  # So that even a demo that is killed leaves nothing for good.

Race = Callable[[bool], int]  # Takes whether to lock, and gives how many items were sold.


@dataclass(frozen=True)
class Shop:
    client: Client
    data: Any
    name: str
    stock_key: str

    def set_stock(self, items: int) -> None:
        self.data.set(self.stock_key, items, ex=STOCK_EXPIRY)

    def buy(self) -> bool:
        """Read, pay, write: wrong as soon as two buyers do it at once."""
        left = int(self.data.get(self.stock_key) or 0)
        if left > 0:
            time.sleep(PAYMENT_TIME)
            self.set_stock(left - 1)
        return left > 0

    def buy_until_sold_out(self, locked: bool) -> int:
        bought = 0
        while True:
            with self.client.lock(self.name) if locked else contextlib.nullcontext():
                if not self.buy():
                    return bought
            bought += 1


def connect(url: str, key: str) -> Any:
    """A redis-py client that reaches the key."""
    settings: dict[str, Any] = {"protocol": 2, "socket_timeout": 5, "socket_connect_timeout": 5}
    data = redis.Redis.from_url(url, **settings)
    try:
        data.exists(key)
    except redis.exceptions.ResponseError as error:
        # Older versions of redis-py have no class for it.
        if not isinstance(error, redis.exceptions.MovedError) and "MOVED" not in str(error):
            raise
        data.close()
        return redis.RedisCluster.from_url(url, **settings)
    return data


@contextlib.contextmanager
def buyer_threads(shop: Shop) -> Iterator[Race]:
    with ThreadPoolExecutor(BUYERS) as pool:
        yield lambda locked: sum(pool.map(shop.buy_until_sold_out, [locked] * BUYERS))


@contextlib.contextmanager
def buyer_processes(shop: Shop, url: str, keywords: dict[str, Any]) -> Iterator[Race]:
    buyers: list[subprocess.Popen[bytes]] = []

    def ask_all(request: object) -> list[int]:
        for buyer in buyers:
            assert buyer.stdin
            with contextlib.suppress(BrokenPipeError):  # Its answer will tell.
                buyer.stdin.write(json.dumps(request).encode() + b"\n")
        return [_answer(buyer) for buyer in buyers]

    with contextlib.ExitStack() as stack:
        for _ in range(BUYERS):
            buyer = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for us, who end them before we clean up.
            )
            stack.callback(buyer.communicate)
            stack.callback(buyer.kill)
            buyers.append(buyer)
        # On stdin, since `ps` would show a password. Nobody races until all have connected.
        ask_all([url, keywords, shop.name, shop.stock_key])
        yield lambda locked: sum(ask_all(locked))


def _answer(buyer: subprocess.Popen[bytes]) -> int:
    assert buyer.stdout
    match json.loads(buyer.stdout.readline() or "null"):
        case int(bought):
            return bought
        case [message, code]:
            raise status.Failure(message, code)
    raise status.Failure(f"the buyer with pid {buyer.pid} ended unexpectedly", status.FAILED)


def _be_a_buyer() -> None:
    requests = map(json.loads, sys.stdin)
    url, keywords, name, stock_key = next(requests)
    try:
        with Client(url, **keywords) as client:
            shop = Shop(client, connect(url, stock_key), name, stock_key)
            _reply(0)
            for locked in requests:
                _reply(shop.buy_until_sold_out(locked))
    except (LockError, redis.RedisError) as error:
        _reply([str(error), status.of_error(error)])


def _reply(answer: object) -> None:
    os.write(1, json.dumps(answer).encode() + b"\n")


if __name__ == "__main__":
    with contextlib.suppress(StopIteration, BrokenPipeError):  # The demo has gone.
        _be_a_buyer()
