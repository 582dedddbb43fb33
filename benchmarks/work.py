"""The work on which subjects are compared."""

from dataclasses import dataclass, replace

from benchmarks.subjects import LIMIT, OURS, PEERS, REDISSON

MS = 0.001


@dataclass(frozen=True)
class Work:
    title: str
    subjects: tuple[str, ...] = (OURS, *PEERS)
    primitive: str = "lock"  # Or "fair", "rw" or "asyncio".
    processes: int = 8
    threads: int = 1
    hold: float = 0
    pause: float = 0
    write_every: int = 1  # The other turns read.
    delay: float = 0  # What a proxy adds to each request.

    @property
    def contended(self) -> bool:
        return self.processes * self.threads > 1


_FAIR = Work("Fair lock, 8 processes", (OURS, REDISSON), "fair")
_RW = Work("Read/write lock, 90% reads, 8 processes", (OURS, REDISSON), "rw", write_every=10)


def _tight(work: Work) -> Work:
    return replace(work, title=f"{work.title}, no hold time")


def _paced(work: Work) -> Work:
    return replace(work, title=f"{work.title}, 1 ms hold, 1 ms pause", hold=MS, pause=MS)


LOOPBACK = {
    "uncontended": Work("Uncontended", (OURS, *PEERS, LIMIT), processes=1),
    "tight": _tight(Work("8 processes")),
    "paced": _paced(Work("8 processes")),
    "threads": Work("4 processes of 16 threads, 1 ms hold", processes=4, threads=16, hold=MS),
    "fair-tight": _tight(_FAIR),
    "fair-paced": _paced(_FAIR),
    "rw-tight": _tight(_RW),
    "rw-paced": _paced(_RW),
    "asyncio": Work("Uncontended, asyncio", (OURS, "redis-py"), "asyncio", processes=1),
}
PROXIED = {
    f"{name}+1ms": replace(work, title=f"{work.title}, through a proxy that adds 1 ms", delay=MS)
    for name, work in LOOPBACK.items()
    if name not in ("fair-tight", "rw-tight")
}
COMPARISONS = LOOPBACK | PROXIED
