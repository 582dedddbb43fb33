"""`redlock demo`: what a lock is for, with every figure measured as it runs."""

from __future__ import annotations

import argparse
import contextlib
import functools
import secrets
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from redlock_py import Client, Lock
from redlock_py.cli.options import client_keywords
from redlock_py.cli.shop import BUYERS, Race, Shop, buyer_processes, buyer_threads, connect
from redlock_py.cli.status import FAILED, OK, USAGE, Failure

ITEMS = 100
LEASE = 1.0
TASK_TIME = 2.5

tell = functools.partial(print, flush=True)


def main(options: argparse.Namespace) -> int:
    # Never REDLOCK_URL: it usually names production.
    url, keywords = options.url, client_keywords(options)
    name = f"demo:{secrets.token_hex(8)}"
    with _embedded(name, keywords) if url is None else _real(name, url, keywords) as shop:
        if url is None:
            tell("Embedded server; each buyer is a thread. For a real server, pass --url.")
        else:
            tell("Real server; each buyer is a process.")
        with buyer_threads(shop) if url is None else buyer_processes(shop, url, keywords) as race:
            sold = _sale(shop, race)
        _nested_call(shop.client, name)
        intrusions = _long_task(shop.client, name)
    if sold != ITEMS or intrusions:
        raise Failure("the lock did not keep its holders apart", FAILED)
    return OK


@contextlib.contextmanager
def _embedded(name: str, keywords: dict[str, Any]) -> Iterator[Shop]:
    with Client.embedded(**keywords) as client:
        import fakeredis  # Only now: if it is missing, the line above says how to get it.

        yield Shop(client, fakeredis.FakeRedis(server=fakeredis.FakeServer()), name, "stock")


@contextlib.contextmanager
def _real(name: str, url: str, keywords: dict[str, Any]) -> Iterator[Shop]:
    if "+sentinel://" in url:
        raise Failure("the demo cannot use a Sentinel URL: pass the primary's own", USAGE)
    lock_key = f"{keywords['prefix']}:{{{name}}}"
    stock_key = f"{lock_key}:stock"  # In the same slot, so one Cluster node has both.
    with Client(url, **keywords) as client, connect(url.strip(), stock_key) as data:
        try:
            yield Shop(client, data, name, stock_key)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C would leave the keys.
            client.close()  # First, as a last release would write the lock's hash again.
            data.delete(stock_key, lock_key)


def _sale(shop: Shop, race: Race) -> int:
    tell(f"\n1. {BUYERS} buyers race for {ITEMS} items: read the stock, pay, write it back.")
    for label, locked in (("without a lock:", False), ("with the lock:", True)):
        shop.set_stock(ITEMS)
        sold = race(locked)
        verdict = f"{sold - ITEMS} oversold" if sold > ITEMS else "none oversold"
        tell(f"   {label:15} sold {sold} of {ITEMS}, {verdict}")
    return sold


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
