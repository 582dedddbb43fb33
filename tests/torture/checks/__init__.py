"""Reads a history for broken promises. Each check yields a sentence for each violation."""

from collections import Counter, defaultdict

from tests.torture.checks import exclusion, jobs, losses, order, writes
from tests.torture.excuses import ORDERED
from tests.torture.history import LOCK_KINDS, STEMS, TERM

ROUNDS = {"once": jobs.once, "latch": jobs.latch, "transfer": jobs.transfer}
FIGURES = (
    *("rounds of once", "terms", "latches", "transfers"),
    *("lost jobs excused", "second runs excused", "latches excused", "transfers excused"),
)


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


def check_jobs(attempts, excuses):
    """The violations of what only jobs promise, and the figures. `check` covers their holds."""
    terms = [each for each in attempts if each.kind == TERM]
    figures = Counter(dict.fromkeys(FIGURES, 0), terms=sum(bool(each.entered) for each in terms))
    rounds = defaultdict(list)
    for call in attempts:
        if call.kind not in (*LOCK_KINDS, TERM):
            rounds[call.name].append(call)
    violations = [*jobs.campaigns(terms)]
    for calls in rounds.values():
        violations += jobs.gave_up(calls, excuses)
        violations += ROUNDS[STEMS[calls[0].kind]](calls, excuses, figures)
    return violations, figures
