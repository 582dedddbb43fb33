"""`redlock demo`: what a lock is for, with every figure measured as it runs."""

import argparse
import contextlib
import functools
import json
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis

from redlock_py import Client, Lock, LockError
from redlock_py.cli.options import client_keywords
from redlock_py.cli.status import FAILED, OK, USAGE, Failure

BUYERS = 8
ITEMS = 100
PAYMENT_TIME = 0.001
STOCK_EXPIRY = 3600  # So that even a demo that is killed leaves nothing for good.
LEASE = 1.0
TASK_TIME = 2.5

tell = functools.partial(print, flush=True)


def main(options: argparse.Namespace) -> int:
    # Never REDLOCK_URL: it usually names production.
    url, keywords = options.url, client_keywords(options)
    name = f"demo:{secrets.token_hex(8)}"
    with _embedded(name, keywords) if url is None else _real(name, url, keywords) as (client, race):
        tell(f"\n1. {BUYERS} buyers race for {ITEMS} items: read the stock, pay, write it back.")
        for label, locked in (("without a lock:", False), ("with the lock:", True)):
            sold = race(locked)
            verdict = f"{sold - ITEMS} oversold" if sold > ITEMS else "none oversold"
            tell(f"   {label:15} sold {sold} of {ITEMS}, {verdict}")
        _nested_call(client, name)
        intrusions = _long_task(client, name)
    if sold != ITEMS or intrusions:
        raise Failure("the lock did not keep its holders apart", FAILED)
    return OK


Race = Callable[[bool], int]  # Takes whether to lock, and gives how many items were sold.


def _buy_until_sold_out(lock: Lock | None, data: Any, key: str) -> int:
    bought = 0
    while True:
        with lock or contextlib.nullcontext():  # Without it, two buyers read the same number.
            if (left := int(data.get(key) or 0)) <= 0:
                return bought
            time.sleep(PAYMENT_TIME)
            data.set(key, left - 1, ex=STOCK_EXPIRY)
        bought += 1


@contextlib.contextmanager
def _embedded(name: str, keywords: dict[str, Any]) -> Iterator[tuple[Client, Race]]:
    with Client.embedded(**keywords) as client, ThreadPoolExecutor(BUYERS) as pool:
        import fakeredis  # Only now: if it is missing, the line above says how to get it.

        def race(locked: bool) -> int:
            (data := fakeredis.FakeRedis(server=fakeredis.FakeServer())).set("stock", ITEMS)
            lock = client.lock(name) if locked else None
            return sum(pool.map(lambda _: _buy_until_sold_out(lock, data, "stock"), range(BUYERS)))

        tell("Embedded server; each buyer is a thread. For a real server, pass --url.")
        yield client, race


@contextlib.contextmanager
def _real(name: str, url: str, keywords: dict[str, Any]) -> Iterator[tuple[Client, Race]]:
    if "+sentinel://" in url:
        raise Failure("the demo cannot use a Sentinel URL: pass the primary's own", USAGE)
    lock_key = f"{keywords['prefix']}:{{{name}}}"
    key = f"{lock_key}:stock"  # In the same slot, so one Cluster node has both.
    with Client(url, **keywords) as client, _connect(url, key) as data:
        tell("Real server; each buyer is a process.")
        try:
            with contextlib.ExitStack() as stack:
                buyers = [_start_buyer(stack) for _ in range(BUYERS)]
                _ask_all(buyers, [url, keywords, name, key])  # On stdin, as `ps` shows arguments.

                def race(locked: bool) -> int:
                    data.set(key, ITEMS, ex=STOCK_EXPIRY)
                    return _ask_all(buyers, locked)

                yield client, race
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C would leave the keys.
            client.close()  # First, as a last release would write the lock's hash again.
            data.delete(key, lock_key)


def _start_buyer(stack: contextlib.ExitStack) -> Any:
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    # In a session of its own, as Ctrl-C is for us, who end it before we clean up.
    buyer = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, env=env, start_new_session=True)
    stack.callback(stack.enter_context(buyer).kill)
    return buyer


def _ask_all(buyers: list[Any], request: object) -> int:
    for buyer in buyers:
        with contextlib.suppress(BrokenPipeError):  # Its answer will be missing.
            buyer.stdin.write(json.dumps(request).encode() + b"\n")
    answers = [buyer.stdout.readline().decode().strip() for buyer in buyers]
    for failure in (each for each in answers if not each.isdigit()):
        raise Failure(f"a buyer ended unexpectedly: {failure or 'it was killed'}", FAILED)
    return sum(map(int, answers))


def _be_a_buyer() -> None:
    requests = map(json.loads, sys.stdin)
    url, keywords, name, key = next(requests)
    try:
        with Client(url, **keywords) as client, _connect(url, key) as data:
            tell(0)  # Nobody races until all have connected.
            for locked in requests:
                tell(_buy_until_sold_out(client.lock(name) if locked else None, data, key))
    except (LockError, redis.RedisError) as error:
        tell(error)


def _connect(url: str, key: str) -> Any:
    """A redis-py client that reaches the key."""
    settings: dict[str, Any] = {"protocol": 2, "socket_timeout": 5, "socket_connect_timeout": 5}
    data = redis.Redis.from_url(url.strip(), **settings)
    try:
        data.exists(key)
    except redis.exceptions.ResponseError as error:
        # Older versions of redis-py have no class for it.
        if not isinstance(error, redis.exceptions.MovedError) and "MOVED" not in str(error):
            raise
        data.close()
        return redis.RedisCluster.from_url(url.strip(), **settings)
    return data


def _nested_call(client: Client, name: str) -> None:
    def report(when: str) -> None:
        info = client.inspect(name)
        holders = [f"depth {h.depth}, token {h.token}" for h in info.holders] if info else []
        tell(f"   {when:15} {'; '.join(holders) or 'free'}")

    tell("\n2. A nested call takes the lock that its caller holds. The server shows:")
    with client.lock(name):
        report("outer call:")
        with client.lock(name):
            report("nested call:")
        report("outer again:")
    report("afterwards:")


def _long_task(client: Client, name: str) -> int:
    """Returns how often a rival got in while the task ran."""
    tell(f"\n3. A task outlives its lease of {LEASE:g} s, and the watchdog renews it.")
    lock = client.lock(name, ttl=LEASE)
    tries = []
    with ThreadPoolExecutor(1) as rival:
        with lock:
            began = time.monotonic()
            while time.monotonic() - began < TASK_TIME:
                time.sleep(0.1)
                tries.append(rival.submit(_gets_in, lock).result())
            held = time.monotonic() - began
        tell(f"   held for {held:.1f} s: a rival got in on {sum(tries)} of {len(tries)} tries")
        after = "got in" if rival.submit(_gets_in, lock).result() else "was still kept out"
        tell(f"   after release: the rival {after}")
    return sum(tries)


def _gets_in(lock: Lock) -> bool:
    with lock.attempt() as hold:
        return hold is not None


if __name__ == "__main__":
    with contextlib.suppress(StopIteration, BrokenPipeError):  # The demo has gone.
        _be_a_buyer()
