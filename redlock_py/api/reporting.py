"""Makes events of acquires and releases."""

from redlock_py.api.multi import Bundle, Multi, Part
from redlock_py.core.events import Report, reported
from redlock_py.core.session import Session
from redlock_py.core.state import Claim
from redlock_py.core.target import Target
from redlock_py.runtime import Coro
from redlock_py.stores.base import BEFORE_ITEM, KINDS
from redlock_py.stores.results import Busy

Held = Claim | Bundle
"""What one acquire gives."""


def primitive_of(target: Target | Multi) -> str:
    if isinstance(target, Multi | Part):
        return "multi_lock"
    if target.value.startswith(BEFORE_ITEM):
        return "pool"
    return getattr(target.store, "primitive", "") or KINDS[target.kind].name


def acquiring(
    session: Session, target: Target | Multi, job: Coro[Held | Busy]
) -> Coro[Held | Busy]:
    def tell(report: Report, outcome: Held | Busy) -> None:
        if isinstance(outcome, Busy):
            report.waited(outcome.obstacle)
        elif outcome.depth == 1:
            with session.runtime.mutex:
                report.waited()
                outcome.report, report.holding = report, True
                for claim in outcome.claims:
                    claim.reports += (report,)
                    if claim.lease.loss is not None:
                        report.lost(claim.lease.loss)

    return reported(session.events, target.name, primitive_of(target), job, tell)


async def releasing(session: Session, held: Held, release: Coro[None]) -> None:
    report, mutex = held.report, session.runtime.mutex
    if report is None or held.depth != 1:
        return await release
    with mutex:
        slot = report.releasing()
    try:
        await release
    finally:
        with mutex:
            report.released(slot, ended=not held.depth)
            for claim in () if held.depth else held.claims:
                claim.reports = tuple(each for each in claim.reports if each is not report)
        report.record()
