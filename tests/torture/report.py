"""The verdict on a run, and its figures."""

from collections import Counter
from typing import NamedTuple

from tests.torture.checks import check, check_jobs, progress
from tests.torture.excuses import Excuses, Timeline
from tests.torture.history import LOCK_KINDS


class Report(NamedTuple):
    acquisitions: int
    contended: int
    landed: Counter
    losses: int
    time_excused: float
    grants_excused: float
    overlaps_excused: int
    places_excused: int
    receipts_excused: int
    jobs: Counter  # What `check_jobs` counts.
    violations: list

    def __str__(self):
        """The columns of the table in docs/verification.md."""
        return (
            f"{self.acquisitions:,} acquisitions, {self.contended:,} contended, "
            f"{self.landed.total():,} faults, {self.losses:,} holds lost, "
            f"{self.time_excused:.0%} of time excusable, "
            f"{self.grants_excused:.1%} of grants excusable, "
            f"{self.overlaps_excused:,} overlaps excused, {self.places_excused:,} places excused, "
            f"{len(self.violations):,} violations"
        )

    def of_jobs(self):
        """The columns of the second table there."""
        return ", ".join(f"{count:,} {what}" for what, count in self.jobs.items())


def judge(record):
    attempts, harm, readings, names, began, ended, violations, *_ = record
    grants = [each for each in attempts if each.entered]
    excuses = Excuses(harm, grants)
    found, excused = check(grants, excuses, harm.rollbacks, readings)
    found_in_jobs, jobs = check_jobs(attempts, excuses)
    found += found_in_jobs
    found += progress.idle_names(grants, names, began, ended, excuses)
    grants = [each for each in grants if each.kind in LOCK_KINDS]
    found += progress.resumed(grants, harm.resumptions)
    return Report(
        acquisitions=len(grants),
        contended=sum(bool(each.ticket) for each in grants),
        landed=landed(grants, harm.faults),
        losses=sum(bool(each.noticed) for each in grants),
        time_excused=excuses.share_of_time(began, ended, {each.worker for each in attempts}),
        grants_excused=excuses.share_of_grants([e for e in grants if began < e.entered < ended]),
        overlaps_excused=excused["overlaps"],
        places_excused=excused["places"],
        receipts_excused=excused["receipts"],
        jobs=jobs,
        violations=violations + found,
    )


def landed(grants, faults):
    """The kinds of those faults that struck a worker which held a name, or was about to."""
    timeline, hit = Timeline(span for _, span in faults), set()
    for grant in grants:
        # A killed holder's last sign of life is just before the kill.
        hit |= timeline.during(grant.asked, grant.ended or grant.trusted + 0.1, grant)
    return Counter(kind for kind, span in faults if span in hit)
