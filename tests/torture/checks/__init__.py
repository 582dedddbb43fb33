"""Reads a history for broken promises. Each check yields a sentence for each violation."""

from collections import Counter, defaultdict

from tests.torture.checks import exclusion, losses, order, writes
from tests.torture.excuses import ORDERED


def check(grants, excuses, rollbacks, readings):
    """The violations, and how many "overlaps", "places" and "receipts" were excused."""
    excused = Counter()
    by_name = defaultdict(list)
    for grant in grants:
        by_name[grant.name].append(grant)
    violations = []
    for same_name in by_name.values():
        violations += exclusion.overlaps(same_name, excuses, excused)
        violations += exclusion.token_order(same_name)
        violations += losses.hidden_by_release(same_name, excuses)
        if same_name[0].kind in ORDERED:
            violations += order.arrival_order(same_name, excuses, excused)
    violations += losses.forgotten_unawares(grants, rollbacks, excuses)
    violations += losses.signs_agree(grants)
    violations += losses.without_cause(grants, excuses, excused)
    violations += writes.survival(grants, readings, rollbacks)
    violations += writes.log_order(grants, readings)
    return violations, excused
