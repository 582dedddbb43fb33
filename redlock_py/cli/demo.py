"""`redlock demo`: what a lock is for, with every figure measured as it runs."""

import argparse
import contextlib
import functools
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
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


def _race(pool: Executor, locks: list[Lock], data: Any, key: str, locked: bool) -> int:
    over = threading.Event()

    def buy(lock: Lock) -> int:
        bought = 0
        while not over.is_set():
            # Without the lock, two buyers read the same number.
            with lock if locked else contextlib.nullcontext():
                if (left := int(data.get(key) or 0)) <= 0:
                    break
                time.sleep(PAYMENT_TIME)
                data.set(key, left - 1, ex=STOCK_EXPIRY, xx=True)  # Never after the clean-up.
            bought += 1
        return bought

    data.set(key, ITEMS, ex=STOCK_EXPIRY)
    try:
        return sum(pool.map(buy, locks))
    except (LockError, redis.RedisError) as error:
        raise Failure(f"a buyer ended unexpectedly: {error}", FAILED) from None
    finally:
        over.set()  # Ctrl-C reaches only this thread.


@contextlib.contextmanager
def _embedded(name: str, keywords: dict[str, Any]) -> Iterator[tuple[Client, Race]]:
    with Client.embedded(**keywords) as client, ThreadPoolExecutor(BUYERS) as pool:
        import fakeredis  # Only now: if it is missing, the line above says how to get it.

        data = fakeredis.FakeRedis(server=fakeredis.FakeServer())
        tell("Embedded server; each buyer is a thread. For a real server, pass --url.")
        yield client, functools.partial(_race, pool, [client.lock(name)] * BUYERS, data, "stock")


@contextlib.contextmanager
def _real(name: str, url: str, keywords: dict[str, Any]) -> Iterator[tuple[Client, Race]]:
    if "+sentinel://" in url:
        raise Failure("the demo cannot use a Sentinel URL: pass the primary's own", USAGE)
    lock_key = f"{keywords['prefix']}:{{{name}}}"
    key = f"{lock_key}:stock"  # In the same slot, so one Cluster node has both.
    with Client(url, **keywords) as client, _connect(url, key) as data:
        tell("Real server; each buyer is a thread with a client of its own.")
        try:
            # The buyers' clients close first, which ends any wait that the pool would sit out.
            with ThreadPoolExecutor(BUYERS) as pool, contextlib.ExitStack() as stack:
                buyers = [stack.enter_context(Client(url, **keywords)) for _ in range(BUYERS)]
                locks = [buyer.lock(name) for buyer in buyers]
                # A second Ctrl-C would leave the keys.
                stack.callback(signal.signal, signal.SIGINT, signal.SIG_IGN)
                yield client, functools.partial(_race, pool, locks, data, key)
        finally:
            client.close()  # First, as a last release would write the lock's hash again.
            data.delete(key, lock_key)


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
