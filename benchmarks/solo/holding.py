"""What it costs to keep many locks, at the default ttl."""

import contextlib
import gc
import mmap
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.figures import Plan, Row, Table
from benchmarks.meter import Monitor
from redlock_py import Client, Hold, LockLost
from redlock_py.api.client import DEFAULT_TTL
from tests.support.servers import RedisServer

PERIOD = DEFAULT_TTL / 3


def _take(client: Client, count: int) -> list[Hold]:
    holds = []
    for number in range(count):
        lock = client.lock(f"held:{number}")
        lock.acquire()
        holds.append(lock.hold)
    return holds


def watchdog(server: RedisServer, plan: Plan) -> Table:
    """Watches from the last acquire until every lock has had one renewal, and none two."""
    count, others = 1000, set(threading.enumerate())
    with Client(server.url) as client:
        _take(client, count)
        with Monitor(server) as monitor:
            time.sleep(PERIOD * 1.1)
        threads = set(threading.enumerate()) - others
        holders = [holder for info in client.list() for holder in info.holders]
    row = {
        "renewed": sum(each.held_for + each.lease_left > DEFAULT_TTL + 1 for each in holders),
        "threads": len(threads),
        "commands per period": monitor.sent,
    }
    return {f"{count:,} locks": row}


def many_held(server: RedisServer, plan: Plan) -> Table:
    table = {}
    for count in (10_000, 100_000):  # Each in a new process, whose memory has no slack to reuse.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            table[f"{count:,} locks"] = process.submit(_keep, server.url, count).result()
    return table


def _keep(url: str, count: int) -> Row:
    with Client(url) as client:
        _take(client, 1)[0].release()
        empty = _resident_bytes()
        holds = _take(client, count)
        time.sleep(PERIOD / 4)  # Off the beat, so that each lock has three renewals in the ttl.
        cpu = time.process_time()
        time.sleep(DEFAULT_TTL)
        cpu = time.process_time() - cpu
        memory = _resident_bytes() - empty
        kept = 0
        for hold in holds:  # A release fails unless both the client and the server have the hold.
            with contextlib.suppress(LockLost):
                hold.release()
                kept += 1
    return {
        "lost": count - kept,
        "client CPU per lock, µs a second": cpu / DEFAULT_TTL / count * 1e6,
        "client memory per lock, bytes": memory / count,
    }


def _resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
