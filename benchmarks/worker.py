"""A process that runs jobs from stdin, and answers each with its threads' tallies.

Holders read the shared counter, hold, and write it back plus one. That costs no round trip, and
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


def await_start(job: Job) -> int:
    """Sleep until the round starts, and return its end on this process's clock."""
    left = job.start - time.time_ns()
    end = now() + left + job.length
    time.sleep(max(left, 0) / 1e9)
    return end


def loop(job: Job, handles: Handles, counter: memoryview, turn: int) -> Tally:
    tally, hold, pause = Tally(), job.hold / 1e9, job.pause / 1e9
    end = await_start(job)
    while (asked := now()) < end or not tally.waits:  # Even a late starter gets one turn.
        writing = turn % job.write_every == 0
        turn += 1
        try:
            with handles(job.name, writing):
                granted = now()
                value = counter[0]
                if hold:
                    time.sleep(hold)
                if writing:
                    counter[0] = value + 1
                    tally.writes += 1
                elif counter[0] != value:
                    tally.torn += 1
        except GaveUp:
            tally.waits.append(now() - asked)
            tally.gave_up += 1
            continue
        tally.waits.append(granted - asked)
        tally.in_time += granted < end
        if pause:
            time.sleep(pause)
    return tally


async def lone_task(job: Job, handles: Handles, counter: memoryview) -> Tally:
    tally = Tally()
    end = await_start(job)
    while (asked := now()) < end or not tally.waits:
        async with handles(job.name, True):
            granted = now()
            counter[0] += 1
            tally.writes += 1
        tally.waits.append(granted - asked)
        tally.in_time += granted < end
    return tally


def run(job: Job, handles: Handles, runner: asyncio.Runner) -> list[Tally]:
    with (
        open(job.counter, "r+b") as file,
        mmap.mmap(file.fileno(), 0) as memory,
        memoryview(memory).cast("q") as counter,
    ):
        if job.primitive == "asyncio":
            return [runner.run(lone_task(job, handles, counter))]
        with ThreadPoolExecutor(job.threads) as threads:
            seats = range(job.seat, job.seat + job.threads)
            return list(threads.map(functools.partial(loop, job, handles, counter), seats))


def main() -> None:
    connected = functools.cache(handles_for)
    with asyncio.Runner() as runner:
        print("ready", flush=True)
        for job in map(Job.from_line, sys.stdin):
            tallies = run(job, connected(job.subject, job.primitive, job.url), runner)
            print(json.dumps([vars(tally) for tally in tallies]), flush=True)


if __name__ == "__main__":
    main()
