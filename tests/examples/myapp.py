"""The user's own code, as the recipes import it. A test sees each call begin, and says how it ends.

It runs in the recipes' processes, which find the test's server in `MYAPP_URL`.
"""

import asyncio
import os
import time

import redis


def work(*_):
    with redis.from_url(os.environ["MYAPP_URL"], socket_timeout=None) as db:
        db.rpush("calls", os.getpid())
        _, outcome = db.blpop(f"outcome:{os.getpid()}")
    if outcome == b"fail":
        raise RuntimeError("the work failed")
    if outcome == b"unreachable":
        raise ConnectionError("the other service is down")
    return outcome


async def handle_event(event):
    await asyncio.to_thread(work)


def consume_batch(partition, hold):
    """Does not block. It logs to a file, as the test may have stopped the server."""
    now = time.clock_gettime_ns(time.CLOCK_MONOTONIC)  # Before `lost`, which never turns false.
    with open("batches.log", "a") as log:
        log.write(f"{now} {os.getpid()} {partition} {hold.token} {hold.lost:d}\n")


def verified_event(event: dict):
    return event


write_report = send_batch = build_export = mail_invoice = load_prices = work
