"""The command line: `python -m tests.simulation 1-200`."""

import argparse
import contextlib
import functools
import hashlib
import multiprocessing
import sys
from collections import Counter

from tests.simulation import mutants
from tests.simulation.coordination import EVERY_USE
from tests.simulation.run import run


def seeds(text):
    found = []
    for part in text.split(","):
        first, _, last = part.partition("-")
        found += range(int(first), int(last or first) + 1)
    if not found:
        raise ValueError(text)
    return found


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    add = parser.add_argument
    add("seeds", type=seeds, help="such as 7, 1-200 or 3,10-12")
    add("--jobs", type=int, default=1, help="processes to use; the digest stays the same")
    add("--steps", type=int, default=60, help="how many steps to print before a violation")
    add("--trace", action="store_true", help="print every step")
    add("--counts", action="store_true", help="print the faults and excuses by kind")
    add("--replays", action="store_true", help="also run copies of requests that were answered")
    add("--evicting", action="store_true", help="let the servers evict in every seed")
    add("--coordination", action="store_true", help="run all of the second workload in every seed")
    add("--mutant", choices=mutants.MUTANTS, metavar="NAME", help="break the library first")
    return parser.parse_args()


def run_seed(options, seed):
    with mutants.applied(options.mutant) if options.mutant else contextlib.nullcontext():
        choices = {"evicting": True} if options.evicting else {}
        choices |= {"coordination": EVERY_USE} if options.coordination else {}
        return run(seed, options.steps, options.trace, replays=options.replays, **choices)


def outcomes(options):
    job = functools.partial(run_seed, options)
    if options.jobs == 1:
        yield from map(job, options.seeds)
    else:
        with multiprocessing.Pool(options.jobs) as pool:
            yield from pool.imap(job, options.seeds)


def main():
    options = parse_arguments()
    digest, faults, excuses = hashlib.sha256(), Counter(), Counter()
    acquisitions = violations = 0
    for outcome in outcomes(options):
        digest.update(outcome.digest.encode())
        acquisitions += outcome.acquisitions
        violations += len(outcome.violations)
        faults += outcome.faults
        excuses += outcome.excuses
        if outcome.report:
            print(*outcome.report, sep="\n", flush=True)
    if options.counts:
        for title, counts in (("fault", faults), ("excused", excuses)):
            for kind, count in sorted(counts.items()):
                print(f"{count:9,} {title} {kind}")
    print(
        f"{len(options.seeds):,} seeds, {acquisitions:,} acquisitions, {faults.total():,} faults, "
        f"{excuses.total():,} excuses needed, {violations:,} violations, "
        f"digest {digest.hexdigest()[:16]}"
    )
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main())
