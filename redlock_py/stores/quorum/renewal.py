"""Renews holds on a majority, and takes the votes that they lack on the way."""

from collections.abc import Sequence

from redlock_py.stores.base import ClaimView
from redlock_py.stores.primary import OVERTAKEN
from redlock_py.stores.quorum.member import Answers, Member
from redlock_py.stores.quorum.node_set import NodeSet, valid
from redlock_py.stores.quorum.votes import Vote
from redlock_py.stores.results import Renewal, RenewalResult
from redlock_py.transport.policies import UPKEEP
from redlock_py.transport.request import Request

EARLY_COUNT = 0.1  # Of a ttl.

Verdicts = list[bool | None]  # For each hold: renewed, lost, or not known.


class RenewalRound:
    """One renewal of some holds, each given with the ttl to ask for."""

    def __init__(self, nodes: NodeSet, holds: Sequence[tuple[ClaimView, float]]) -> None:
        self._nodes = nodes
        self._holds = holds
        self._poll = nodes.round()
        self._standing: list[int] = []  # The holds that may take votes, as of the last count.

    async def run(self, timeout: float) -> list[RenewalResult]:
        """A node that hangs must not use up the lease of a hold that can do without it. So the
        votes that an early count finds missing are taken at once, and count in this renewal."""
        early = min(timeout / 2, *(claim.entry.ttl * EARLY_COUNT for claim, _ in self._holds))
        poll = self._poll.send(self._build, self._read)
        answers = first = await poll.wait(self._decided, early)
        retaking = self._take_missing_votes(first, verdicts := self._count(first))
        if None in verdicts:
            self._standing = []
            poll.send(self._build, self._read, again=retaking)
            answers = await poll.until(self._decided, timeout - early)
            # If a majority turns out to have lacked its vote, taking one since does not save it.
            both = zip(self._count(answers | first), self._count(answers), strict=True)
            verdicts = [after if before is None else before for before, after in both]
            self._take_missing_votes(answers, verdicts)
        poll.over = True
        known = {True: Renewal.RENEWED, False: Renewal.LOST}
        return [self._nodes.failure(answers) if each is None else known[each] for each in verdicts]

    def _build(self, member: Member) -> Request | None:
        if self._poll.over and member.down:
            return None
        votes = [(Vote(c.entry.votes.entries[member], c.lease), ttl) for c, ttl in self._holds]
        return member.store.renew_request(votes, UPKEEP)

    def _read(self, member: Member, _: object, reply: object) -> object:
        self._take_missing_at(member, reply)  # For a node that answers after the count.
        return reply

    def _decided(self, answers: Answers) -> bool:
        return self._nodes.all_in(answers) or None not in self._count(answers)

    def _count(self, answers: Answers) -> Verdicts:
        return [self._verdict(answers, n) for n in range(len(self._holds))]

    def _verdict(self, answers: Answers, n: int) -> bool | None:
        nodes, (claim, _) = self._nodes, self._holds[n]
        renewed = {
            member: reply[n] == b"renewed"
            for member, reply in answers.items()
            if isinstance(reply, list) and reply[n] != OVERTAKEN
        }
        renewed |= dict.fromkeys(claim.entry.votes.unproven(claim.lease.since), False)
        restarted = () if all(renewed.values()) else nodes.restarted_minority(claim.lease.since)
        return nodes.count(yes for m, yes in renewed.items() if yes or m not in restarted)

    def _take_missing_votes(self, answers: Answers, verdicts: Verdicts) -> list[Member]:
        """Returns the nodes at which it has begun to."""
        for n, (_, ttl) in enumerate(self._holds):
            # If no node has its vote, all may have agreed on another holder meanwhile.
            has_a_vote = any(reply[n] == b"renewed" for reply in valid(answers))
            if ttl and has_a_vote and verdicts[n] is not False:
                self._standing.append(n)
        return [member for member, reply in answers.items() if self._take_missing_at(member, reply)]

    def _take_missing_at(self, member: Member, reply: object) -> bool:
        lacking = [n for n in self._standing if isinstance(reply, list) and reply[n] == b"lost"]
        for n in lacking:
            self._holds[n][0].entry.votes.take_missing(member)
        return bool(lacking)
