"""Measures this library beside its peers, and prints Markdown tables.

It starts its own servers. The exit status is 1 if this library failed to exclude.
"""

import argparse
import fnmatch
import json
import sys
import time
from pathlib import Path

from redis.utils import HIREDIS_AVAILABLE

from benchmarks import machine
from benchmarks.arena import Arena
from benchmarks.compare import compare, warm_up_java
from benchmarks.figures import Plan, Results, progress
from benchmarks.report import markdown
from benchmarks.solo import SOLOS
from benchmarks.subjects import LABELS, OURS, REDISSON
from benchmarks.work import CHARTED, COMPARISONS
from tests.support import redisson, servers

SCENARIOS = COMPARISONS | SOLOS


def parse() -> argparse.Namespace:
    listing = "\n".join(f"  {name:26}{each.title}" for name, each in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"scenarios:\n{listing}\n\nsubjects:\n  {', '.join(LABELS)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="scenario", help="or a pattern: 'limiter-*'; default: all")
    add("--rounds", type=int, default=3, metavar="N", help="default: 3")
    add("--seconds", type=float, default=1.5, metavar="S", help="of a round; default: 1.5")
    add("--warm-up", type=float, default=8, metavar="S", help="for each JVM stage; default: 8")
    add("--only", type=lambda text: text.split(","), default=[*LABELS], metavar="SUBJECT,...")
    add("--out", type=Path, metavar="FILE.json", help="save the raw results")
    add("--load", type=Path, metavar="FILE.json", help="report saved results instead of measuring")
    add("--chart", type=Path, metavar="FILE.svg", help=f"needs {' and '.join(CHARTED)}")
    options = parser.parse_args()

    options.saved = options.load and json.loads(options.load.read_text())
    if options.saved:
        options.scenarios = options.saved["scenarios"]
    matches = {each: fnmatch.filter(SCENARIOS, each) for each in options.scenarios or ["*"]}
    options.scenarios = list(dict.fromkeys(name for each in matches.values() for name in each))
    for pattern, names in matches.items():
        if not names:
            parser.error(f"no scenario {pattern!r}: --help lists them")
    for name in options.only:
        if name not in LABELS:
            parser.error(f"no subject {name!r}: --help lists them")
    if not (options.rounds > 0 and options.seconds > 0 and options.warm_up > 0):
        parser.error("--rounds, --seconds and --warm-up must be above zero")
    if options.chart and not set(CHARTED) <= set(options.scenarios):
        parser.error(f"--chart needs the scenarios {' and '.join(CHARTED)}")
    if not options.load and not (servers.BINARY and HIREDIS_AVAILABLE):
        parser.error("this needs redis-server on PATH, and the hiredis package")
    return options


def measure(options: argparse.Namespace) -> Results:
    plan, began = Plan(options.rounds, options.seconds, options.warm_up), time.monotonic()
    subjects = set(options.only)
    if not redisson.INSTALLED:
        progress(f"leaving out Redisson: {redisson.HOW_TO_INSTALL}")
        subjects.discard(REDISSON)
    works = {name: COMPARISONS[name] for name in options.scenarios if name in COMPARISONS}
    java_works = [work for work in works.values() if REDISSON in subjects & {*work.subjects}]
    solos = {
        name: solo
        for name in options.scenarios
        if (solo := SOLOS.get(name))
        and OURS in subjects
        and (redisson.INSTALLED or not solo.needs_java)
    }
    with_java = bool(java_works) or any(solo.needs_java for solo in solos.values())
    results = {"scenarios": options.scenarios, "plan": plan._asdict()}
    results |= {"comparisons": {}, "solos": {}}

    def record(section: str, name: str, outcome: object) -> None:
        results[section][name] = outcome
        progress(f"{time.monotonic() - began:4.0f} s  {name}")
        if options.out:  # After each, so that a run which is cut short leaves what it has.
            options.out.write_text(json.dumps(results, indent=1) + "\n")

    with Arena() as arena:
        results["machine"] = machine.describe(arena.server(COMPARISONS["uncontended"]), with_java)
        results["java_warm_up"] = warm_up_java(arena, java_works, plan)
        for name, work in works.items():
            if chosen := [subject for subject in work.subjects if subject in subjects]:
                record("comparisons", name, compare(arena, work, chosen, plan))
    for name, solo in solos.items():
        with servers.RedisServer() as server:
            record("solos", name, solo.measure(server, plan))
    return results


def main() -> int:
    options = parse()
    results = options.saved or measure(options)
    print(markdown(results))
    if options.chart:
        from benchmarks.chart import draw  # Nothing else needs matplotlib.

        draw(results, options.chart)
    tables = [comparison["table"] for comparison in results["comparisons"].values()]
    return int(any(table[OURS]["violations"] for table in tables if OURS in table))


if __name__ == "__main__":
    sys.exit(main())
