"""Servers, a network and processes, in virtual time.

with World() as world:
    holder, other = world.client(), world.client()

    async def scenario():
        await holder.lock("a", ttl=30, renew=False).acquire()
        await asyncio.sleep(31)  # Takes no real time.
        assert await other.lock("a").acquire(timeout=0)

    world.run(scenario())
"""

import asyncio
import sys

from tests.simulation.model.sentinel import SERVICE, Sentinel
from tests.simulation.model.server import Server
from tests.simulation.network import Network
from tests.simulation.outages import Outages
from tests.simulation.process import Process
from tests.simulation.runtime import Client, Redlock
from tests.simulation.scheduler import Scheduler

HOST = "primary.invalid"
UNWIND_TIME = 60.0


class World:
    """A primary, with any `replicas` and `sentinels`. Or a `quorum` of independent servers."""

    def __init__(self, seed=0, *, replicas=0, sentinels=0, quorum=0, version=(7, 2), skew=0.0):
        self.scheduler = scheduler = Scheduler(seed)
        self.network = Network(scheduler)
        self.errors = []  # What the event loops were told of, as a message and an exception.
        self.processes = []
        self.closed = False
        self.outages = Outages()  # Those of every process.
        self.servers = [
            Server(scheduler, f"server{n}", version, scheduler.random.uniform(-skew, skew))
            for n in range(quorum or 1 + replicas)
        ]
        self.sentinels = [
            Sentinel(scheduler, f"sentinel{n}", self.servers[0], replicas, sentinels)
            for n in range(sentinels)
        ]
        self.network.hosts = {each.host: each for each in self.servers + self.sentinels}
        hosts = ",".join(each.host for each in self.sentinels)
        self.url = f"redis+sentinel://{hosts}/{SERVICE}" if sentinels else f"redis://{HOST}"
        self.point_url_at(self.servers[0])
        for replica in self.servers[1 : 1 + replicas]:
            replica.follow(self.server)
        self.main = self.process("main")
        self._hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(lambda each: asyncio.get_running_loop().generators.append(each))

    @property
    def now(self):
        return self.scheduler.now

    @property
    def server(self):
        """The primary, or the first of a quorum."""
        return self.network.hosts[HOST]

    def point_url_at(self, server):
        """Open connections stay with the server that they have."""
        self.network.hosts[HOST] = server

    def client(self, **keywords):
        return Client(self.url, **keywords)

    def redlock(self, **keywords):
        return Redlock([f"redis://{server.host}" for server in self.servers], **keywords)

    def process(self, name, offset=1000.0, rate=1.0):
        """One to pause or kill. Give it work with `create_task`, or with `run`."""
        self.processes.append(process := Process(self, name, offset, rate))
        return process

    def run(self, job, process=None, limit=3600.0):
        """The result of a coroutine. All processes run meanwhile."""
        task = (process or self.main).create_task(job)
        self.scheduler.run(self.now + limit, task.done)
        assert task.done(), f"not finished after {limit:g} s of virtual time"
        return task.result()

    def sleep(self, seconds):
        """Let time pass, from outside any coroutine."""
        self.scheduler.run(self.now + seconds)

    def close(self):
        """End every process as `asyncio.run` would, so that no finaliser is left to run later."""
        self.closed = True
        try:
            for server in self.servers + self.sentinels:
                server.crash()
            for process in self.processes:
                process.revive()
                self.run(_unwind(process), process, UNWIND_TIME)
        finally:
            sys.set_asyncgen_hooks(*self._hooks)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        errors = list(self.errors)
        self.close()
        assert kind or not errors, errors


async def _unwind(process):
    while tasks := [task for task in process.tasks if task is not asyncio.current_task()]:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=1)
        await _close_generators(process)
    await _close_generators(process)


async def _close_generators(process):
    for generator in process.generators:
        if not generator.ag_running:
            await generator.aclose()
