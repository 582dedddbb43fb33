"""The servers, proxies and worker processes of one run."""

import contextlib
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import eventually
from tests.support.proxy import Proxy
from tests.support.servers import Group, SentinelGroup
from tests.torture import history
from tests.torture.worker import MAX_TTL

FACES = ["sync", "asyncio", "sync", "asyncio"]
PROXIED = [0, 1]  # The others connect directly, which is several times cheaper.


class World(contextlib.ExitStack):
    def __init__(self, topology, seed, mutant=None, oddity=1):
        super().__init__()
        self.topology = topology
        self._plan = {"seed": seed, "mutant": mutant, "oddity": oddity}
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._errors = self.enter_context(open(self._folder / "errors", "a"))  # noqa: SIM115
        self._births = itertools.count()
        self._journals = []
        if topology == "sentinel":
            self.group = self.enter_context(SentinelGroup())
            self.servers = self.group.servers
        else:
            group = self.enter_context(Group())
            self.servers = [group.add() for _ in range(5 if topology == "quorum" else 1)]
        if topology == "quorum":
            eventually(lambda: self.servers[-1].redis.info()["uptime_in_seconds"] > MAX_TTL)
        self.proxies = {
            worker: [self.enter_context(Proxy(server.port)) for server in self.servers]
            for worker in PROXIED
        }
        for proxy in itertools.chain(*self.proxies.values()):
            proxy.recording = False
        self.workers = {}
        self.callback(lambda: [self.kill(worker) for worker in self.workers])
        for worker in range(len(FACES)):
            self.start(worker)

    def start(self, worker):
        proxies = self.proxies.get(worker, [])
        urls = [each.url for each in proxies or self.servers]
        server = urls if self.topology == "quorum" else urls[0]
        birth = next(self._births)
        self._journals.append((self._folder / str(birth), worker))
        plan = self._plan | {
            "seed": f"{self._plan['seed']}:{birth}",
            "server": self.group.url if self.topology == "sentinel" else server,
            "ports": {proxy.target: proxy.port for proxy in proxies},
            "face": FACES[worker],
            "worker": worker,
            "journal": str(self._journals[-1][0]),
        }
        self.workers[worker] = subprocess.Popen(
            [sys.executable, "-m", "tests.torture.worker", json.dumps(plan)],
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
            process.wait(30)
        return (self._folder / "errors").read_text()

    def attempts(self, since=0):
        journals = self._journals if not since else {w: (p, w) for p, w in self._journals}.values()
        return [
            attempt
            for path, worker in journals
            if path.exists()
            for attempt in history.read(path, worker)
            if attempt.asked > since
        ]
