"""The threads or tasks of a worker that take locks at random."""

import asyncio
import contextlib
import inspect
import random
import sys
import threading
import time

from redlock_py import LockError, LockLost, Unavailable
from tests.torture import history
from tests.torture.history import CALLERS, LONG, PERMIT, PRIVATE, READ, WRITE, Attempt

MAX_TTL = 2  # Of the quorum.
stopping = threading.Event()


def ticket_of(hold):
    """The only use of the library's internals, apart from the mutants."""
    return hold._held.entry.ticket


async def settled(result):
    return await result if inspect.isawaitable(result) else result


def drive(coroutine):
    """Runs it in this thread. On the sync face it never suspends."""
    with contextlib.suppress(StopIteration):
        coroutine.send(None)


class Caller:
    """One thread or task. Written once for both faces, as the library is."""

    def __init__(self, client, plan, journal, number):
        self.client, self.plan, self.journal, self.number = client, plan, journal, number
        self.dice = random.Random(f"{plan['seed']}:{number}")

    async def run(self):
        while not stopping.is_set():
            await (self.short_hold() if self.number < CALLERS else self.long_hold())

    async def short_hold(self):
        dice, worker = self.dice, self.plan["worker"]
        attempt = Attempt(dice.choice([*self.plan["kinds"] * 2, PRIVATE]), worker, self.number)
        if attempt.kind == PRIVATE:
            attempt.number = worker * CALLERS + self.number
        if attempt.kind == PERMIT:
            attempt.permits = dice.choice([1, 1, 2])
        # Now and then a hold outlives a fixed lease, or lasts until it is renewed.
        luck = dice.random() / self.plan["oddity"]
        if luck < 0.0005:
            attempt.ttl, attempt.renewed = 0.05, False
        dwell = 0.07 if luck < 0.0005 else 0.4 if luck < 0.0008 else 0.002 * (luck < 0.02)
        timeout = dice.choice([0, 0.005, *[0.1, 0.3, 1, 8] * 7])
        if not await self.take(attempt, timeout, dwell, writes=bool(dwell) or dice.random() < 0.1):
            await self.sleep(0.002)

    async def long_hold(self):
        """A double grant shows only if its first holder is still inside after the failover."""
        attempt = Attempt(LONG, self.plan["worker"], self.number)
        attempt.number = self.dice.randrange(history.NUMBERS)
        attempt.ttl = self.dice.choice(self.plan["long_ttls"])
        dwell = self.dice.choice([*[0.3, 1, 2] * 6, 5, 15])
        if not await self.take(attempt, 0, dwell, writes=True):
            await self.sleep(0.03)

    async def take(self, attempt, timeout, dwell, writes):
        lock = self.handle(attempt)
        self.begin(attempt)
        granted = False
        try:
            granted = await settled(lock.acquire(timeout=timeout))
        except Unavailable:
            pass
        except LockError as error:  # Anything on stderr fails the run.
            print(f"acquire at {attempt.asked:.3f} raised {error!r}", file=sys.stderr)
        if granted:
            attempt.entered, hold = time.monotonic(), lock.hold
            attempt.token, attempt.ticket = hold.token, ticket_of(hold)
            await self.work(hold, attempt, dwell, writes and self.plan["fenced"])
            await self.release(lock, hold, attempt)
        self.end(attempt)
        return granted

    def begin(self, attempt):
        self.slot = next(self.journal.slots)
        attempt.asked, attempt.asked_at = time.monotonic(), time.time_ns() // 1000
        self.save(attempt)

    def end(self, attempt):
        attempt.ended = time.monotonic()
        self.save(attempt)

    def handle(self, attempt):
        client, name, options = self.client, attempt.name, {"ttl": attempt.ttl}
        options["renew"] = attempt.renewed
        if attempt.kind in (READ, WRITE):
            both = client.rw_lock(name, **options)
            return both.read if attempt.kind == READ else both.write
        if attempt.kind == PERMIT:
            return client.semaphore(name, history.LIMIT, permits=attempt.permits, **options)
        return (client.fair_lock if attempt.kind == history.FAIR else client.lock)(name, **options)

    async def work(self, hold, attempt, dwell, writes):
        def on_lost(_):
            attempt.callbacks += 1

        if dwell and self.dice.random() < 0.5:
            attempt.watched = True
            hold.on_lost(on_lost)
        self.look(hold, attempt)
        if writes:
            await self.write(hold, attempt, "first")
        await self.dwell(hold, attempt, dwell)
        if attempt.first_outcome == history.UNKNOWN:
            await self.write(hold, attempt, "second")
            await self.dwell(hold, attempt, 0.3)  # The first may still arrive, and find the hold.
        elif writes and dwell and self.dice.random() < 0.5:  # Else only the release finds a loss.
            await self.write(hold, attempt, "second")

    async def dwell(self, hold, attempt, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end and not stopping.is_set():
            await self.sleep(min(seconds / 7, 0.05) if seconds > 0.01 else seconds)
            self.look(hold, attempt)

    async def write(self, hold, attempt, which):
        def record(outcome, moment):
            setattr(attempt, f"{which}_{moment}", time.monotonic())
            setattr(attempt, f"{which}_outcome", outcome)
            self.save(attempt)

        record(history.UNKNOWN, "sent")
        try:
            log = self.plan["log"].format(name=attempt.name)
            await settled(hold.pipeline().rpush(log, attempt.entry(which)).execute())
            record(history.ACCEPTED, "answered")
        except LockLost:
            record(history.REFUSED, "answered")
        except Unavailable:
            pass
        self.look(hold, attempt)

    async def release(self, lock, hold, attempt):
        attempt.releasing = time.monotonic()
        try:
            await settled(lock.release())
        except LockLost:
            attempt.told = True
        attempt.released = time.monotonic()
        if hold.lost and not attempt.noticed:
            attempt.noticed = time.monotonic()
        for _ in range(200):  # The callback runs elsewhere. Counted, as a pause may fall here.
            if attempt.told and attempt.watched and not attempt.callbacks:
                await self.sleep(0.01)
            else:
                break

    def look(self, hold, attempt):
        before = time.monotonic()
        if not hold.lost:
            attempt.trusted = before
        elif not attempt.noticed:
            attempt.noticed = time.monotonic()
        self.save(attempt)

    def save(self, attempt):
        self.journal.write(self.slot, attempt)

    async def sleep(self, seconds):
        await settled((time if self.plan["face"] == "sync" else asyncio).sleep(seconds))


def connect(library, server):
    if isinstance(server, list):
        return library.Redlock(server, ttl=1, max_ttl=MAX_TTL)
    return library.Client(server)
