"""The one server that all subjects share, and the running of a round on it."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.crew import Crew
from benchmarks.job import Job, Tally
from benchmarks.meter import Usage, usage
from benchmarks.subjects import REDISSON
from benchmarks.work import Work
from tests.support.proxy import Proxy
from tests.support.redisson import java_command
from tests.support.servers import RedisServer

NOTICE = 0.03  # For every worker to get its job and start its threads.


class Round(NamedTuple):
    seconds: float
    tallies: list[Tally]
    cost: Usage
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
        self.server = self.enter_context(RedisServer())
        self._proxy = self.enter_context(Proxy(self.server.port))
        self._proxy.recording = False
        self._crews: dict[bool, Crew] = {}

    def run(self, work: Work, subject: str, seconds: float) -> Round:
        java = subject == REDISSON
        processes, clients = (1, work.processes) if java else (work.processes, 1)
        crew = self._crew(java)
        crew.grow_to(processes)
        self._counter.write_bytes(bytes(8))
        self._proxy.delay = work.delay
        before = usage(self.server)
        shared = {
            "subject": subject,
            "primitive": work.primitive,
            "url": self._proxy.url if work.delay else self.server.url,
            "name": f"{subject}:{work.primitive}",
            "counter": str(self._counter),
            "clients": clients,
            "threads": work.threads,
            "write_every": work.write_every,
            "hold": round(work.hold * 1e9),
            "pause": round(work.pause * 1e9),
            "start": time.time_ns() + round(NOTICE * 1e9),
            "length": round(seconds * 1e9),
        }
        tallies = crew.run([Job(seat=n * work.threads, **shared) for n in range(processes)])
        cost = usage(self.server).since(before)
        counted = int.from_bytes(self._counter.read_bytes(), sys.byteorder)
        lost = abs(sum(tally.writes for tally in tallies) - counted)
        return Round(seconds, tallies, cost, lost + sum(tally.torn for tally in tallies))

    def dismiss_python(self) -> None:
        """So that no subscription or connection of one scenario lingers into the next."""
        self._crew(java=False).close()

    def _crew(self, java: bool) -> Crew:
        if java not in self._crews:
            self._crews[java] = Crew(java_command("Worker") if java else self._worker)
            self.callback(self._crews[java].close)
        return self._crews[java]
