"""The servers and workers that all subjects share, and the running of a round on them."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.crew import Crew
from benchmarks.deployment import Deployment
from benchmarks.job import Job, Tally
from benchmarks.meter import Usage, usage
from benchmarks.subjects import REDISSON
from benchmarks.work import Work
from tests.support.distance import Distance, Traffic
from tests.support.redisson import java_command
from tests.support.servers import RedisServer

NOTICE = 0.03  # For every worker to get its job and start its threads.


class Round(NamedTuple):
    seconds: float
    tallies: list[Tally]
    cost: Usage
    client_cpu: float  # Of all the worker processes, in seconds.
    traffic: Traffic | None  # On the link, if there is one.
    violations: int  # Updates of the counter that were lost, and reads under which it changed.

    @property
    def grants(self) -> int:
        """With those after the end, as `cost` includes them."""
        return sum(len(tally.waits) - tally.gave_up for tally in self.tallies)


class Arena(contextlib.ExitStack):
    def __init__(self, worker: Sequence[str] = (sys.executable, "-m", "benchmarks.worker")) -> None:
        super().__init__()
        self._worker = worker
        self._counter = Path(self.enter_context(tempfile.TemporaryDirectory())) / "counter"
        self._deployments: dict[bool, Deployment] = {}
        self._crews: dict[bool, Crew] = {}

    def server(self, work: Work) -> RedisServer:
        return self._deployment(work).primary

    def link(self, work: Work) -> Distance | None:
        return self._deployment(work).link(work.distance) if work.distance else None

    def run(self, work: Work, subject: str, seconds: float) -> Round:
        java = subject == REDISSON
        processes, clients = (1, work.processes) if java else (work.processes, 1)
        crew = self._crew(java)
        crew.grow_to(processes)
        server, link = self.server(work), self.link(work)
        self._counter.write_bytes(bytes(8 * work.names))
        before, carried = usage(server), link and link.traffic()
        shared = {
            "subject": subject,
            "primitive": work.primitive,
            "url": (link or server).url,
            "name": f"{subject}:{work.primitive}",
            "names": work.names,
            "counter": str(self._counter),
            "clients": clients,
            "threads": work.threads,
            "write_every": work.write_every,
            "hold": round(work.hold * 1e9),
            "pause": round(work.pause * 1e9),
            "start": time.time_ns() + round(NOTICE * 1e9),
            "length": round(seconds * 1e9),
        }
        jobs = [Job(seat=n * work.threads, **shared) for n in range(processes)]
        tallies, client_cpu = crew.run(jobs)
        cost, traffic = usage(server).since(before), link and link.traffic().since(carried)
        counted = sum(memoryview(self._counter.read_bytes()).cast("q"))
        lost = abs(sum(tally.writes for tally in tallies) - counted)
        violations = lost + sum(tally.torn for tally in tallies)
        return Round(seconds, tallies, cost, client_cpu, traffic, violations)

    def dismiss_python(self) -> None:
        """So that no subscription or connection of one scenario lingers into the next."""
        self._crew(java=False).close()

    def _deployment(self, work: Work) -> Deployment:
        if work.replica not in self._deployments:
            self._deployments[work.replica] = self.enter_context(Deployment(work.replica))
        return self._deployments[work.replica]

    def _crew(self, java: bool) -> Crew:
        if java not in self._crews:
            self._crews[java] = Crew(java_command("Worker") if java else self._worker)
            self.callback(self._crews[java].close)
        return self._crews[java]
