"""Never two conflicting holders, and tokens that only grow."""

from tests.checks import TokenOrder
from tests.torture.history import ACCEPTED, PERMIT, conflicting


def overlaps(grants, excuses, excused):
    """A hold counts until it was last trusted, or sent a write that was accepted.

    An overlap is excused only for a hold that a server forgot, and whose writes it then refused.
    """

    def last_write(hold):
        return max((each.sent for each in hold.writes if each.outcome == ACCEPTED), default=0)

    def until(hold):
        return max(hold.trusted, last_write(hold))

    inside = []
    for grant in sorted(filter(until, grants), key=lambda each: each.entered):
        now = grant.entered
        inside = [each for each in inside if until(each) > now] + [grant]
        if not conflicting(inside):
            continue
        newest = max(inside, key=lambda each: each.token)
        standing = [
            each
            for each in inside
            if each is newest or last_write(each) > now or not excuses.forgotten(each, now)
        ]
        if conflicting(standing):
            what = "permit count" if grant.kind == PERMIT else "exclusion"
            yield f"{what}: {grant.name} was held at once by {standing}"
        else:
            excused["overlaps"] += 1


def token_order(grants):
    """Each token is unique, and above those of all grants made before it was asked for."""
    order, seen = TokenOrder(), set()
    for grant in sorted(grants, key=lambda each: each.entered):
        if earlier := order.add(grant.asked, grant.entered, grant.token):
            yield f"token order: {grant} came after token {earlier[1]}"
        elif grant.token in seen:
            yield f"token order: {grant} has the token of another"
        seen.add(grant.token)
