"""A process that runs jobs from stdin, and answers each with its CPU time and its tallies.

Holders read their name's counter, hold, and write it back plus one. That costs no round trip, and
loses an update if two of them overlap.
"""

import asyncio
import functools
import json
import mmap
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter_ns as now

from benchmarks.job import Job, Tally
from benchmarks.subjects import GaveUp, Handles, handles_for
from redlock_py import LockError


def await_start(job: Job) -> int:
    """Sleep until the round starts, and return its end on this process's clock."""
    left = job.start - time.time_ns()
    end = now() + left + job.length
    time.sleep(max(left, 0) / 1e9)
    return end


def name_of(job: Job, seat: int) -> tuple[str, int]:
    """The name that a thread or task locks, and the index of its counter."""
    index = seat % job.names
    return (f"{job.name}:{index}" if job.names > 1 else job.name), index


def loop(job: Job, handles: Handles, counters: memoryview, seat: int) -> Tally:
    tally, hold, pause = Tally(), job.hold / 1e9, job.pause / 1e9
    (name, index), turn = name_of(job, seat), seat
    end = await_start(job)
    while (asked := now()) < end or not tally.waits:  # Even a late starter gets one turn.
        writing = turn % job.write_every == 0
        turn += 1
        try:
            with handles(name, writing):
                granted = now()
                value = counters[index]
                if hold:
                    time.sleep(hold)
                if writing:
                    counters[index] = value + 1
                    tally.writes += 1
                elif counters[index] != value:
                    tally.torn += 1
        except (GaveUp, LockError):
            tally.waits.append(now() - asked)
            tally.gave_up += 1
            continue
        tally.waits.append(granted - asked)
        tally.in_time += granted < end
        if pause:
            time.sleep(pause)
    return tally


async def task(job: Job, handles: Handles, counters: memoryview, seat: int, end: int) -> Tally:
    """As `loop`, for work with no hold, no pause and no readers."""
    tally, (name, index) = Tally(), name_of(job, seat)
    while (asked := now()) < end or not tally.waits:
        try:
            async with handles(name, True):
                granted = now()
                counters[index] += 1
                tally.writes += 1
        except LockError:
            tally.waits.append(now() - asked)
            tally.gave_up += 1
            continue
        tally.waits.append(granted - asked)
        tally.in_time += granted < end
    return tally


async def tasks(job: Job, handles: Handles, counters: memoryview, seats: range) -> list[Tally]:
    end = await_start(job)
    return await asyncio.gather(*(task(job, handles, counters, seat, end) for seat in seats))


def run(job: Job, handles: Handles, runner: asyncio.Runner) -> list[Tally]:
    seats = range(job.seat, job.seat + job.threads)
    with (
        open(job.counter, "r+b") as file,
        mmap.mmap(file.fileno(), 0) as memory,
        memoryview(memory).cast("q") as counters,
    ):
        if job.primitive == "asyncio":
            return runner.run(tasks(job, handles, counters, seats))
        with ThreadPoolExecutor(job.threads) as threads:
            return list(threads.map(functools.partial(loop, job, handles, counters), seats))


def main() -> None:
    connected = functools.cache(handles_for)
    with asyncio.Runner() as runner:
        print("ready", flush=True)
        for job in map(Job.from_line, sys.stdin):
            handles = connected(job.subject, job.primitive, job.url, job.threads, runner)
            before = time.process_time_ns()
            tallies = run(job, handles, runner)
            cpu = time.process_time_ns() - before
            print(json.dumps({"cpu": cpu, "tallies": [*map(vars, tallies)]}), flush=True)


if __name__ == "__main__":
    main()
