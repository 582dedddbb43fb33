import argparse
import pickle
import sys
from pathlib import Path

from tests.torture.deployments import DEPLOYMENTS
from tests.torture.explain import explain
from tests.torture.mutants import MUTANTS
from tests.torture.nemesis import MINOR
from tests.torture.report import judge
from tests.torture.run import run

parser = argparse.ArgumentParser(prog="python -m tests.torture")
parser.add_argument("topologies", nargs="*", help=f"any of {list(DEPLOYMENTS)}; by default all")
parser.add_argument("--seconds", type=float, default=60, help="of faults, for each topology")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", help="deal just these, such as partition,kill")
parser.add_argument(
    "--evicting", action="store_true", help="keep all servers full, with volatile-lru"
)
parser.add_argument("--mutant", choices=MUTANTS, metavar="NAME", help="break the library first")
parser.add_argument("--keep", type=Path, help="a folder in which to pickle each run's record")
arguments = parser.parse_args()
topologies = arguments.topologies or list(DEPLOYMENTS)
faults = arguments.faults.split(",") if arguments.faults else []
for topology in topologies:
    if topology not in DEPLOYMENTS:
        parser.error(f"unknown topology: {topology}")
    if unknown := set(faults) - {*MINOR, *DEPLOYMENTS[topology].server_faults}:
        parser.error(f"{topology} has no fault called {unknown.pop()}")

failed = False
for topology in topologies:
    seconds = 0 if faults else arguments.seconds
    record = run(
        topology, arguments.seed, seconds, faults, arguments.mutant, evicting=arguments.evicting
    )
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
        (arguments.keep / f"{topology}-{arguments.seed}.pickle").write_bytes(pickle.dumps(record))
    report = judge(record)
    print(f"{topology}: {report}")
    print("  faults:", ", ".join(f"{n} {kind}" for kind, n in sorted(report.landed.items())))
    if report.jobs.total():
        print("  jobs:", report.of_jobs())
    if record.eviction:
        print(f"  eviction: {record.eviction}, {report.receipts_excused:,} lost receipts excused")
    if report.violations:
        print(explain(record, report.violations))
    sys.stdout.flush()
    failed |= bool(report.violations)
sys.exit(failed)
