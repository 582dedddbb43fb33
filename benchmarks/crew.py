"""Worker processes of one language. They outlive the rounds, so that a JVM stays warm."""

import json
import select
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.job import Job, Tally

ROOT = Path(__file__).resolve().parents[1]
PATIENCE = 120


class Crew:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._workers: list[subprocess.Popen[str]] = []

    def grow_to(self, size: int) -> None:
        known, pipe = len(self._workers), subprocess.PIPE
        for _ in range(known, size):
            worker = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT)
            self._workers.append(worker)
        for worker in self._workers[known:]:
            _hear(worker, PATIENCE)

    def run(self, jobs: Sequence[Job]) -> tuple[list[Tally], float]:
        """Give each job to a process, and return all their tallies and their seconds of CPU."""
        workers = self._workers[: len(jobs)]
        for worker, job in zip(workers, jobs, strict=True):
            print(job.to_line(), file=worker.stdin, flush=True)
        lines = [_hear(worker, jobs[0].length / 1e9 + PATIENCE) for worker in workers]
        answers = [json.loads(line) for line in lines]
        tallies = [Tally(**each) for answer in answers for each in answer["tallies"]]
        return tallies, sum(answer["cpu"] for answer in answers) / 1e9

    def close(self) -> None:
        while self._workers:
            with self._workers.pop() as worker:
                worker.kill()


def _hear(worker: subprocess.Popen[str], timeout: float) -> str:
    if not select.select([worker.stdout], [], [], timeout)[0]:
        raise TimeoutError(f"worker {worker.pid} said nothing for {timeout:g} s")
    if not (line := worker.stdout.readline()):
        raise RuntimeError(f"worker {worker.pid} ended: its error is above")
    return line
