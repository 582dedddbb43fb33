"""The servers and worker processes of one run."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from tests.support import eventually
from tests.support.pressure import Pressure
from tests.support.servers import closed_on_failure
from tests.torture import history
from tests.torture.deployments import DEPLOYMENTS

FACES = ["sync", "asyncio", "sync", "asyncio"]
LOG_LINE = re.compile(r"(\d+ \w+ \d{4} [\d:]+\.\d+) (.*)")
REPLICATION = re.compile(r"(?i)connection with|synchronization|replicaof|mode enabled|failover")


class World(contextlib.ExitStack):
    def __init__(self, topology, seed, mutant=None, evicting=False, jobs=True):
        super().__init__()
        self.workers, self.readings, self._journals = {}, [], []
        self.violations = []  # Those that the nemesis sees as it strikes.
        with closed_on_failure(self):
            self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
            self._errors = self.enter_context(open(self._folder / "errors", "a"))  # noqa: SIM115
            self.deployment = deployment = DEPLOYMENTS[topology]()
            self.network = self.enter_context(deployment.group).network
            self.pressure = self.enter_context(Pressure(deployment.servers)) if evicting else None
            self.hosts = {worker: deployment.group.client_host() for worker in deployment.proxied}
            self.names = {history.NAMES[kind] for kind in deployment.kinds}  # The contended ones.
            self.has_jobs = jobs and deployment.has_jobs
            self._plan = {
                "seed": seed,
                "mutant": mutant,
                "oddity": 20 if mutant else 1,
                "kinds": deployment.kinds,
                "long_ttls": deployment.long_ttls,
                "new_client_ttls": deployment.new_client_ttls,
                "fenced": deployment.fenced,
                "log": deployment.log,
                "jobs": self.has_jobs,
                "folder": str(self._folder),
                "library_log": str(self._folder / "log"),
            }
            eventually(deployment.whole)
            self.callback(lambda: [self.kill(worker) for worker in self.workers])
            for worker in range(len(FACES)):
                self.start(worker)

    def start(self, worker):
        path = self._folder / str(len(self._journals))
        self._journals.append(self.enter_context(contextlib.closing(history.Journal(path))))
        plan = self._plan | {
            "seed": f"{self._plan['seed']}:{path.name}",
            "server": self.deployment.url(self.hosts.get(worker)),
            "face": FACES[worker],
            "worker": worker,
            "journal": str(path),
        }
        self.workers[worker] = subprocess.Popen(
            [sys.executable, "-m", "tests.torture.process", json.dumps(plan)],
            stdin=subprocess.PIPE,
            stderr=self._errors,
            cwd=Path(__file__).parents[2],
        )

    def kill(self, worker):
        with self.workers[worker] as process:
            process.kill()

    def stop_workers(self):
        """Returns what they wrote to stderr, which should be nothing."""
        for process in self.workers.values():
            process.stdin.close()
        for process in self.workers.values():
            process.wait(60)
        return (self._folder / "errors").read_text()

    def logs(self):
        """What the library logged, and what the servers said of replication, as (time, line)."""
        sources = {"": self._folder / "log"}
        sources |= {f"server {e.port}: ": e.directory / "log" for e in self.deployment.servers}
        offset = time.monotonic() - time.time()
        for source, path in sources.items():
            for stamp, text in LOG_LINE.findall(path.read_text()):
                if not source or REPLICATION.search(text):
                    moment = datetime.strptime(stamp, "%d %b %Y %H:%M:%S.%f").timestamp()
                    yield moment + offset, source + text

    def attempts(self, since=0):
        return [attempt for journal in self._journals for attempt in journal.read(since)]

    def await_grants(self, patience):
        """Wait until each contended name has been granted again, but no longer than `patience`."""
        since, wanted = time.monotonic(), set(self.names)
        while wanted and time.monotonic() < since + patience:
            time.sleep(0.2)
            recent = self.attempts(max(since, time.monotonic() - 1))
            wanted -= {each.name for each in recent if each.entered}

    def read_log(self):
        """Note which fenced writes the primaries have now."""
        if self.deployment.fenced:
            self.readings.append((time.monotonic(), self.deployment.read_log()))
