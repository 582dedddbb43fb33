"""Measures what each fast path gains, by switching it off. Prints a Markdown table."""

import argparse
import contextlib
import statistics
import sys
from collections.abc import Mapping, Sequence

from benchmarks.arena import Arena
from benchmarks.subjects import OURS
from benchmarks.work import COMPARISONS, LOOPBACK, Work
from redlock_py.transport import compat
from redlock_py.transport.wires.spin import Spin
from tests.support.mutation import in_lua

ROUND_TIME = 0.5


def no_spin() -> None:
    Spin.begin = lambda _: 0.0


def no_parser() -> None:
    compat.own_parser = lambda connection: None


SWITCHES = {
    "spin": no_spin,
    "parser": no_parser,
    "fast_acquire": in_lua(fast_acquire="and false"),
    "fast_release": in_lua(fast_release="and false then"),
    "barging": in_lua(barging="hash.window = false"),
    "provisional": in_lua(provisional="if false then"),
}


def worker_without(*paths: str) -> list[str]:
    switches = "".join(f"fast_paths.SWITCHES[{path!r}](); " for path in paths)
    code = f"from benchmarks import fast_paths, worker; {switches}worker.main()"
    return [sys.executable, "-c", code]


def gains(base: Arena, others: Sequence[Arena], work: Work, rounds: int) -> list[float]:
    """For each of `others`, the median ratio of the throughput of `base` to its own."""

    def served(arena: Arena) -> int:
        run = arena.run(work, OURS, ROUND_TIME)
        assert not run.violations, "the lock did not exclude"
        return sum(tally.in_time for tally in run.tallies)

    for arena in (base, *others):
        served(arena)  # To warm up.
    ratios: list[list[float]] = [[] for _ in others]
    for _ in range(rounds):
        for other, own in zip(others, ratios, strict=True):
            own.append(served(base) / served(other))
    return [statistics.median(own) for own in ratios]


def report(
    base: Sequence[str], others: Mapping[str, Sequence[str]], scenarios: Sequence[str], rounds: int
) -> None:
    """`base` and `others` are commands that start a worker."""
    print(f"| Work | {' | '.join(others)} |\n|---|{'--:|' * len(others)}")
    with contextlib.ExitStack() as stack:
        first, *rest = (stack.enter_context(Arena(each)) for each in (base, *others.values()))
        for work in map(COMPARISONS.get, scenarios):
            cells = (f"{gain:.2f}" for gain in gains(first, rest, work, rounds))
            print(f"| {work.title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.fast_paths", description=__doc__)
    parser.add_argument("--work", nargs="+", choices=COMPARISONS, default=[*LOOPBACK, "paced+1ms"])
    parser.add_argument("--paths", nargs="+", choices=SWITCHES, default=[*SWITCHES])
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="default: 5")
    options = parser.parse_args()
    workers = {path: worker_without(path) for path in options.paths}
    report(worker_without(), workers, options.work, options.rounds)
