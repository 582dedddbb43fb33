"""The work on which subjects are compared."""

from dataclasses import dataclass, replace

from benchmarks.subjects import ALL_PEERS, LIMIT, OURS, PEERS, REDISSON

MS = 0.001


@dataclass(frozen=True)
class Work:
    title: str
    subjects: tuple[str, ...] = (OURS, *PEERS)
    primitive: str = "lock"  # Or "fair", "rw" or "asyncio".
    processes: int = 8
    threads: int = 1  # In each process. With asyncio, they are tasks.
    names: int = 1  # How many the threads are spread over.
    hold: float = 0
    pause: float = 0
    write_every: int = 1  # The other turns read.
    distance: float = 0  # What a link adds to each round trip.
    replica: bool = False
    brief: bool = False  # Its rounds are half as long.

    @property
    def contended(self) -> bool:
        return self.processes * self.threads > self.names


_FAIR = Work("Fair lock, 8 processes", (OURS, REDISSON), "fair")
_RW = Work("Read/write lock, 90% reads, 8 processes", (OURS, REDISSON), "rw", write_every=10)


def _tight(work: Work) -> Work:
    return replace(work, title=f"{work.title}, no hold time")


def _paced(work: Work) -> Work:
    return replace(work, title=f"{work.title}, 1 ms hold, 1 ms pause", hold=MS, pause=MS)


def _away(name: str, work: Work, ms: int, replica: bool = False) -> dict[str, Work]:
    name, title = f"{name}+{ms}ms", f"{work.title}, {ms} ms away"
    if replica:
        name, title = f"{name}+replica", f"{title}, with a replica"
    return {name: replace(work, title=title, distance=ms * MS, replica=replica)}


_OWN_NAME = (OURS, "redis-py", LIMIT)
_TIGHT = _tight(Work("8 processes", (OURS, *PEERS, LIMIT)))
_PACED = _paced(Work("8 processes", (OURS, *ALL_PEERS, LIMIT)))
_THREADS = Work("4 processes of 16 threads, 1 ms hold", processes=4, threads=16, hold=MS)
_ALONE = Work("Uncontended", _OWN_NAME, processes=1)
_ASYNCIO = Work("Uncontended, asyncio", _OWN_NAME, "asyncio", processes=1)
_256_TASKS = replace(_ASYNCIO, title="256 tasks, each on its own name", threads=256, names=256)
_64_THREADS = replace(_ALONE, title="64 threads, each on its own name", threads=64, names=64)

NETWORK = {
    **_away("uncontended", replace(_ALONE, brief=True), 1, replica=True),
    **_away("asyncio", replace(_ASYNCIO, brief=True), 1, replica=True),
    **_away("256-tasks", _256_TASKS, 1, replica=True),
    **_away("64-threads", _64_THREADS, 1, replica=True),
    **_away("256-tasks", _256_TASKS, 20, replica=True),
    **_away("64-threads", _64_THREADS, 20, replica=True),
    **_away("paced", _PACED, 1),
    **_away("paced", replace(_PACED, subjects=(OURS, *PEERS, LIMIT)), 1, replica=True),
    **_away("tight", replace(_TIGHT, brief=True), 1),
    **_away("threads", replace(_THREADS, brief=True), 1),
}
LOOPBACK = {
    "uncontended": replace(_ALONE, subjects=(OURS, *ALL_PEERS, LIMIT)),
    "tight": _TIGHT,
    "paced": _PACED,
    "threads": _THREADS,
    "fair-tight": _tight(_FAIR),
    "fair-paced": _paced(_FAIR),
    "rw-tight": _tight(_RW),
    "rw-paced": _paced(_RW),
    "asyncio": _ASYNCIO,
}
COMPARISONS = NETWORK | LOOPBACK
CHARTED = ("256-tasks+1ms+replica", "paced+1ms")
