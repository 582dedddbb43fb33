"""What a failing run prints: its violations, and what else happened around them."""

import re
from collections import defaultdict

from tests.torture.excuses import Excuses

EXAMPLES = 8  # Of each kind of violation.
NEAR = 3  # Seconds before and after an example.
MOMENT = r"(?:asked=|entered=|noticed=|ended=|after |at |by )(\d+\.\d+)"


def explain(record, violations):
    """All faults are listed, but outages and the logs only near the examples."""
    by_kind, lines = defaultdict(list), []
    for violation in violations:
        kind, _, detail = violation.partition(": ")
        by_kind[kind].append(detail)
    for kind, details in by_kind.items():
        lines += [f"  {len(details)} of {kind}:", *(f"    {each}" for each in details[:EXAMPLES])]
    moments = [float(each) for each in re.findall(MOMENT, "\n".join(lines))]

    def near(began, ended):
        return any(began - NEAR <= moment <= ended + NEAR for moment in moments)

    events = [(span.began, describe(kind, span)) for kind, span in record.harm.faults]
    outages = Excuses(record.harm, [each for each in record.attempts if each.entered]).outages
    events += [(e.began, describe("outage", e)) for e in outages.spans if near(e.began, e.ended)]
    events += [(at, f"{at:.3f} {line}") for at, line in record.logs if near(at, at)]
    return "\n".join([*lines, "  timeline:", *(f"    {text}" for _, text in sorted(events))])


def describe(what, span):
    workers = "".join(f", worker {each}" for each in sorted(span.workers or ()))
    shard = ", on one shard" if span.names else ""
    return f"{span.began:.3f} to {span.ended:.3f} {what}{workers}{shard}"
