"""A holder learns of every loss, and of no loss that did not happen."""

from tests.torture.excuses import lease_ran_out
from tests.torture.history import REFUSED, conflicting

RENEWAL_DELAY = 1.5  # How late a renewal may be, on a busy machine.


def untold(hold, excuses):
    """Whether its release reported success, though it could reach a server."""
    return hold.released and not hold.told and not excuses.release_cut_off(hold)


def hidden_by_release(grants, excuses):
    """If a conflicting hold began before its release did, the release must raise `LockLost`."""
    earlier = []
    for grant in sorted(grants, key=lambda each: each.token):
        earlier = [each for each in earlier if each.releasing > grant.asked]
        inside = [each for each in earlier if each.releasing > grant.entered]
        if conflicting([*inside, grant]):
            unaware = [each for each in inside if untold(each, excuses)]
            if conflicting([*unaware, grant]):
                yield f"hidden loss: {unaware} released {grant.name} with no error, after {grant}"
                earlier = [each for each in earlier if each not in unaware]
        earlier.append(grant)


def forgotten_unawares(grants, rollbacks, excuses):
    """A hold that the server forgot learns so at its next renewal, or else at its release."""
    calm = excuses.outages.longest_calm
    for hold in grants:
        for each in rollbacks:
            if not (each.lost < hold.asked and hold.entered < each.crashed and each.touches(hold)):
                continue
            if hold.releasing > each.crashed and untold(hold, excuses):
                yield f"hidden loss: the server forgot {hold} at {each.crashed:.3f}"
            elif calm(each.crashed, hold.trusted, hold) > hold.ttl / 3 + RENEWAL_DELAY:
                yield f"late loss: the server forgot {hold} at {each.crashed:.3f}"


def signs_agree(grants):
    """`lost`, `on_lost`, a refused write and the release's `LockLost` tell the same story."""
    for hold in grants:
        if not hold.ended:
            continue
        refused = REFUSED in (hold.first_outcome, hold.second_outcome)
        if (
            hold.told != bool(hold.noticed)
            or hold.callbacks != (hold.told and hold.watched)
            or (refused and not hold.told)
        ):
            yield f"mixed signs of loss: {hold}"


def without_cause(grants, excuses, excused):
    for hold in grants:
        if now := hold.noticed:
            fixed = not hold.renewed and lease_ran_out(hold, now)
            if fixed or excuses.forgotten(hold, now) or excuses.not_renewed(hold, now):
                continue
            if excuses.receipt_evicted(hold):
                excused["receipts"] += 1
            else:
                yield f"false loss: nothing explains that of {hold}"
