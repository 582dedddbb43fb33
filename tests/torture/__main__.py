import argparse
import sys

from tests.torture.run import TOPOLOGIES, run

parser = argparse.ArgumentParser(prog="make torture")
parser.add_argument("topologies", nargs="*", help=f"any of {TOPOLOGIES}; by default all")
parser.add_argument("--seconds", type=float, default=60, help="of faults, for each topology")
parser.add_argument("--seed", type=int, default=1)
arguments = parser.parse_args()
if unknown := set(arguments.topologies) - set(TOPOLOGIES):
    parser.error(f"unknown topology: {unknown.pop()}")

failed = False
for topology in arguments.topologies or TOPOLOGIES:
    report = run(topology, arguments.seconds, arguments.seed)
    print(
        f"{topology}: {report.acquisitions:,} acquisitions, {report.contended:,} contended, "
        f"{report.landed.total()} faults landed {dict(report.landed)}, "
        f"{report.excused} overlaps excused, {len(report.violations)} violations",
        *report.violations[:10],
        sep="\n  ",
        flush=True,
    )
    failed |= bool(report.violations)
sys.exit(failed)
