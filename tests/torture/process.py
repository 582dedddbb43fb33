"""A worker: a process that takes locks and does jobs, until its stdin closes."""

import asyncio
import gc
import json
import logging
import sys
import threading

import redlock_py
import redlock_py.asyncio
from tests.torture import history, jobs, mutants
from tests.torture.history import CALLERS, LONG_CALLERS
from tests.torture.worker import Caller, connect, drive, stopping


def in_threads(coroutines):
    def start(coroutine):
        threads.append(thread := threading.Thread(target=drive, args=(coroutine,)))
        thread.start()

    threads = []
    for each in coroutines(start):
        start(each)
    for thread in threads:  # The list grows meanwhile.
        thread.join()


async def in_tasks(coroutines):
    async with asyncio.TaskGroup() as group:
        for each in coroutines(group.create_task):
            group.create_task(each)


def keep_log(plan):
    """The library's log says why each hold was lost. An error also fails the run, on stderr."""
    file = logging.FileHandler(plan["library_log"])
    line = f"%(asctime)s.%(msecs)03d worker {plan['worker']}: %(message)s"
    file.setFormatter(logging.Formatter(line, "%d %b %Y %H:%M:%S"))  # As Redis writes its times.
    logging.lastResort.setLevel(logging.ERROR)
    logging.basicConfig(handlers=[file, logging.lastResort])
    logging.getLogger("redlock_py").setLevel(logging.INFO)
    logging.getLogger("redlock_py.once").setLevel(logging.ERROR)  # Runs fail here on purpose.


def main(plan):
    # On a busy machine, a collection that covers every import can stop a worker for half a lease.
    gc.freeze()
    keep_log(plan)
    if plan["mutant"]:
        mutants.apply(plan["mutant"])
    library = redlock_py if plan["face"] == "sync" else redlock_py.asyncio
    shared, *others = (connect(library, plan["server"]) for _ in range(1 + LONG_CALLERS))
    journal = history.Journal(plan["journal"])

    def coroutines(start):
        for number, client in enumerate([shared] * CALLERS + others):
            yield Caller(client, plan, journal, number).run()
        if plan["jobs"]:
            yield jobs.schedule(shared, plan, journal, start)

    threading.Thread(target=lambda: (sys.stdin.read(), stopping.set()), daemon=True).start()
    if plan["face"] == "sync":
        in_threads(coroutines)
    else:
        asyncio.run(in_tasks(coroutines))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
