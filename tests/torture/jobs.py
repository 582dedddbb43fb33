"""The threads or tasks of a worker that use `once`, elections, latches and transfers."""

import contextlib
import random
import sys
import time
from pathlib import Path

from redlock_py import LockError, LockLost, Unavailable
from tests.torture.history import (
    ADOPTER,
    COUNT,
    COUNT_DOWN,
    GAVE_UP,
    GIVER,
    IN_DOUBT,
    JOB_CALLER,
    LATCH_WAIT,
    LOST,
    NAMES,
    NO,
    ONCE,
    PERIOD,
    PRIVATE,
    RIVAL,
    TERM,
    WINDOW,
    WORKERS,
    YES,
    Attempt,
)
from tests.torture.worker import Caller, drive, settled, stopping

# With more jobs stuck than this, a worker joins only every fifth round. Hundreds of calls that all
# retry would keep the proxies too busy to serve anybody, long after the fault.
BACKLOG = 12
OUTAGE_LIMIT = 30  # Of a client with the default `ttl`.


async def schedule(client, plan, journal, start):
    """Starts each round at the same moment in all workers, even if the last is stuck, like cron."""
    running = set()

    async def run(job):
        running.add(job)
        await job.run()
        running.remove(job)

    start((candidate := Candidate(client, plan, journal, 0)).run())
    while not stopping.is_set():
        number = int(time.monotonic() / PERIOD) + 1
        await candidate.sleep(max(number * PERIOD - time.monotonic(), 0))
        if len(running) <= BACKLOG or number % 5 == 0:
            for kind in (Runner, Counter, LatchWaiter, Courier, FirstUser):
                start(run(kind(client, plan, journal, number)))
    candidate.election.stop()


class JobError(Exception):
    """Ends a run that fails."""


class Job(Caller):
    """One worker's part in one round."""

    def __init__(self, client, plan, journal, round_number):
        super().__init__(client, plan, journal, JOB_CALLER)
        self.round = round_number
        self.dice = random.Random(f"{plan['seed']}:{type(self).__name__}:{round_number}")

    @contextlib.contextmanager
    def recording(self, kind, **fields):
        """Records the call that the block makes, and the error that ends it."""
        call = Attempt(kind, self.plan["worker"], self.number, self.round, **fields)
        self.begin(call)
        try:
            yield call
        except LockLost:
            call.outcome = LOST
        except Unavailable as error:
            call.outcome = IN_DOUBT if "force_release" in str(error) else GAVE_UP
        except LockError as error:  # Anything on stderr fails the run.
            call.outcome = GAVE_UP
            print(f"{call} raised {error!r}", file=sys.stderr)
        self.end(call)

    def enter(self, hold, call):
        call.entered, call.token = time.monotonic(), hold.token
        self.look(hold, call)


class Runner(Job):
    """Calls `once`. Rounds take turns to be plain, to have `wait`, and to add `retry_failed`."""

    async def run(self):
        # Cron starts a new process. In every fourth round all callers are such, and else a few.
        if self.round % 4 and self.dice.random() < 0.9:
            await self.call(self.client, patience=OUTAGE_LIMIT)
            return
        ttl = self.dice.choice(self.plan["new_client_ttls"])
        client = type(self.client)(self.plan["server"], ttl=ttl)
        await self.call(client, patience=ttl)
        await settled(client.close())

    async def call(self, client, **fields):
        waits, retries, hold = self.round % 3 > 0, self.round % 3 > 1, None
        options = {"wait": OUTAGE_LIMIT, "retry_failed": retries} if waits else {}
        with self.recording(ONCE, ttl=2, waits=waits, retries=retries, **fields) as call:
            once = client.once(call.name, WINDOW, ttl=call.ttl, **options)
            try:
                async with contextlib.AsyncExitStack() as stack:
                    if self.plan["face"] == "sync":
                        hold = stack.enter_context(once)
                    else:
                        hold = await stack.enter_async_context(once)
                    if hold:
                        await self.perform(hold, call)
                    else:
                        call.outcome = NO
            except JobError:  # It leaves the block in place of any `LockLost`.
                call.outcome, call.told = NO, hold.lost
            except LockLost:
                call.told = True
            if hold:
                call.released = time.monotonic()
                call.noticed = call.noticed or call.released * hold.lost

    async def perform(self, hold, call):
        self.enter(hold, call)
        try:
            await self.dwell(hold, call, self.dice.choice([0, 0.01, 0.1, 0.3]))
            if self.dice.random() < 0.3:
                raise JobError
            call.outcome = YES
        finally:
            call.releasing = time.monotonic()
            self.save(call)


class Candidate(Job):
    """Leads for a moment, resigns and stands again."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.election = self.client.election(NAMES[TERM], ttl=2)

    async def run(self):
        lead = self.lead if self.plan["face"] == "asyncio" else lambda term: drive(self.lead(term))
        while not stopping.is_set():
            self.stand()
            with contextlib.suppress(Unavailable, LockLost):
                await settled(self.election.run(lead))
            if not (self.resigned or stopping.is_set()):
                self.next.outcome = GAVE_UP
                self.end(self.next)
                await self.sleep(0.1)

    def stand(self):
        self.resigned = False
        self.next = Attempt(TERM, self.plan["worker"], self.number, ttl=2)
        self.begin(self.next)

    async def lead(self, term):
        hold, call = term.hold, self.next
        end = time.monotonic() + self.dice.choice([0.02, 0.05, 0.1, 0.3])
        try:
            self.enter(hold, call)
            await self.write(hold, call, "first")
            while (now := time.monotonic()) < end and not term.ended:
                call.trusted = now
                self.save(call)
                # As in the docs, a write that fails ends `lead` with its error.
                await settled(hold.pipeline().set(f"{{{call.name}}}:leader", hold.token).execute())
                await settled(term.wait(0.02))
        finally:
            self.look(hold, call)
            call.told = bool(call.noticed)  # `run` makes the release, and raises nothing.
            self.end(call)
            self.stand()
        self.resigned = True


class Counter(Job):
    """Counts a latch down. All workers give all the ids, so most count-downs are repeats."""

    async def run(self):
        # Four copies of id 0 must not open it. The other ids then race to be the last.
        for id in [0, *self.dice.sample(range(1, COUNT), COUNT - 1)]:
            with self.recording(COUNT_DOWN, id=id, patience=OUTAGE_LIMIT) as call:
                opened = await settled(self.latch(call).count_down(id))
                call.outcome = YES if opened else NO
            await self.sleep(0 if id else PERIOD)

    def latch(self, call):
        return self.client.latch(call.name, COUNT, ttl=WINDOW)


class LatchWaiter(Counter):
    async def run(self):
        with self.recording(LATCH_WAIT, patience=20) as call:
            call.outcome = YES if await settled(self.latch(call).wait(call.patience)) else NO


class FirstUser(Job):
    """Holds a new name, too briefly to be renewed, so that its key has nothing but that hold."""

    async def run(self):
        worker = self.plan["worker"]
        await self.sleep(PERIOD * worker / WORKERS)  # So that some such hold spans every moment.
        attempt = Attempt(PRIVATE, worker, self.number, self.round * WORKERS + worker, ttl=10)
        await self.take(attempt, timeout=0, dwell=0.25, writes=False)


class Courier(Job):
    """One worker detaches a hold, one waits for its name, and all but that one try to adopt it."""

    async def run(self):
        mailbox = Path(self.plan["folder"], f"transfer-{self.round}")
        role = (self.round + self.plan["worker"]) % WORKERS
        if role == 0:
            await self.give(mailbox)
        elif role == 1:
            await self.sleep(0.02)
            await self.use(RIVAL, lambda call: self.client.lock(call.name, ttl=call.ttl), 1)
            return
        await self.sleep(PERIOD)
        if mailbox.exists() and (transfer := mailbox.read_text()):
            await self.use(ADOPTER, lambda call: self.client.adopt(transfer, ttl=call.ttl), 20)

    async def give(self, mailbox):
        with self.recording(GIVER, ttl=10) as call:
            lock = self.client.lock(call.name, ttl=call.ttl)
            if not await settled(lock.acquire(timeout=1)):
                return
            self.enter(hold := lock.hold, call)
            await self.dwell(hold, call, 0.05)
            try:
                mailbox.write_text(await settled(hold.detach(WINDOW)))
                call.outcome = YES
            except LockLost:
                call.noticed, call.told = call.noticed or time.monotonic(), True

    async def use(self, kind, handle, timeout):
        with self.recording(kind, ttl=10) as call:
            lock = handle(call)
            if await settled(lock.acquire(timeout=timeout)):
                self.enter(lock.hold, call)
                await self.dwell(lock.hold, call, 0.01)
                await self.release(lock, lock.hold, call)
