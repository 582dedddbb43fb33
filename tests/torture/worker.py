"""A process whose threads or tasks take locks at random, until its stdin closes."""

import asyncio
import contextlib
import inspect
import json
import logging
import random
import sys
import threading
import time

import redlock_py
import redlock_py.asyncio
from redlock_py import LockLost, Unavailable
from redlock_py.runtime.threads import drive
from redlock_py.transport.topology import Topology
from tests.torture import history, mutants
from tests.torture.history import FAIR, LOCK, PERMIT, PRIVATE, READ, WRITE

CALLERS = 4
TTL, MAX_TTL = 1, 2
stopping = threading.Event()


async def settled(result):
    return await result if inspect.isawaitable(result) else result


def handle(client, attempt, **options):
    name = attempt.name
    if attempt.kind in (READ, WRITE):
        both = client.rw_lock(name, **options)
        return both.read if attempt.kind == READ else both.write
    if attempt.kind == PERMIT:
        return client.semaphore(name, history.LIMIT, **options)
    return (client.fair_lock if attempt.kind == FAIR else client.lock)(name, **options)


async def take_locks(client, plan, journal, caller, sleep):
    """Written once for both faces, as the library is."""
    dice = random.Random(f"{plan['seed']}:{caller}")
    fenced = not isinstance(plan["server"], list)
    shared = [LOCK, LOCK, FAIR, FAIR, FAIR, READ, WRITE, WRITE, PERMIT] if fenced else [LOCK] * 9
    while not stopping.is_set():
        attempt = history.Attempt(
            dice.choice([*shared * 2, PRIVATE]), caller, worker=plan["worker"]
        )
        luck = dice.random() / plan["oddity"]
        # Now and then a hold outlives a fixed lease, or lasts until it is renewed.
        options = {"ttl": 0.05, "renew": False} if luck < 0.0005 else {}
        dwell = [0.01] * (7 if options else 40) if luck < 0.0006 else [0.002] * (luck < 0.02)
        lock, slot = handle(client, attempt, **options), next(journal.slots)
        attempt.asked = time.monotonic()
        journal.write(slot, attempt)
        with contextlib.suppress(LockLost, Unavailable):
            if await settled(lock.acquire(timeout=dice.choice([0, 0.005, *[0.1, 0.3, 1] * 10]))):
                attempt.entered = time.monotonic()
                try:
                    hold = lock.hold
                    attempt.token, attempt.ticket = hold.token, hold._held.ticket
                    for pause in (0, *dwell):
                        await settled(sleep(pause) if pause else None)
                        now = time.monotonic()
                        attempt.trusted = attempt.trusted if hold.lost else now
                        journal.write(slot, attempt)
                    if fenced and (dwell or redlock_py.runtime.clock() - hold._held.since > 0.005):
                        await write(hold, attempt, lambda s=slot, a=attempt: journal.write(s, a))
                finally:
                    await settled(lock.release())
        attempt.ended = time.monotonic()
        journal.write(slot, attempt)
        if not attempt.entered:
            await settled(sleep(0.002))


async def write(hold, attempt, save):
    attempt.fence, attempt.fenced = history.PENDING, time.monotonic()
    save()
    try:
        await settled(hold.pipeline().set("token", hold.token).execute())
        attempt.fence = history.ACCEPTED
    except LockLost:
        attempt.fence = history.REFUSED


def main(plan):
    logging.getLogger("redlock_py").setLevel(logging.ERROR)
    if plan["mutant"]:
        mutants.apply(plan["mutant"])
    # Sentinel names the servers themselves, and this worker may have to go through its proxies.
    Topology.remapped = lambda _, place: (place[0], plan["ports"].get(str(place[1]), place[1]))
    library = redlock_py if plan["face"] == "sync" else redlock_py.asyncio
    if isinstance(plan["server"], list):
        client = library.Redlock(plan["server"], ttl=TTL, max_ttl=MAX_TTL)
    else:
        client = library.Client(plan["server"], ttl=TTL)
    journal = history.Journal(plan["journal"])
    threading.Thread(target=lambda: (sys.stdin.read(), stopping.set()), daemon=True).start()
    sleep = time.sleep if plan["face"] == "sync" else asyncio.sleep
    jobs = [take_locks(client, plan, journal, caller, sleep) for caller in range(CALLERS)]
    if plan["face"] == "sync":
        threads = [threading.Thread(target=drive, args=(job,)) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    else:

        async def together():
            await asyncio.gather(*jobs)

        asyncio.run(together())


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
