"""One claim's votes: the rounds in which it gathers them, and gives them back."""

from typing import Any, NamedTuple, cast

from redlock_py.errors import LockError, Outage
from redlock_py.stores.base import FAIR, NOBODY, Entry, LeaseView
from redlock_py.stores.primary import ReleaseRequest
from redlock_py.stores.quorum.member import Answers, Member, Round
from redlock_py.stores.quorum.node_set import NodeSet, valid
from redlock_py.stores.results import Busy, Granted, Release, ReleaseResult
from redlock_py.stores.scripts import script
from redlock_py.transport.policies import UPKEEP, Policy, is_grant
from redlock_py.transport.request import Request, Script

VOTE = Policy(is_grant)  # It needs no pause after a restart, as such a node is in quarantine.
COMMIT = script("quorum/commit")
YIELD = script("quorum/yield")
CANDIDATE, WINNER = b"q", FAIR  # The kind of a vote, until it is part of a win and after.
NEVER_ASKED = Outage("a node that is down was not asked")


class Vote(NamedTuple):
    """The claim, as one node's store sees it."""

    entry: Entry
    lease: LeaseView


class Votes:
    """Each member touches only its own entry, and in the order in which the rounds were begun."""

    def __init__(self, nodes: NodeSet, claim: Entry, vote_id: bytes) -> None:
        terms = CANDIDATE + claim.terms[1:]
        self.entries = {
            member: Entry(vote_id, claim.key, terms, claim.ttl, NOBODY, 0)
            for member in nodes.members
        }
        self._nodes = nodes
        self._ttl = claim.ttl
        self._token = 0
        self._asking: set[Member] = set()  # Where its acquire is in the batch that is being sent.
        self._retaken: set[Member] = set()
        self._ended = False

    def wins(self, answers: Answers) -> bool:
        granting = [member for member, each in answers.items() if isinstance(each, Granted)]
        return self._nodes.suffice(granting)

    def blocked(self, answers: Answers) -> bool:
        """Whether it is other claims that stand in the way, and not an outage."""
        nodes = self._nodes
        working = [
            member
            for member in nodes.members
            if not (isinstance(answers[member], LockError) if member in answers else member.down)
        ]
        refused = any(isinstance(each, Busy) for each in answers.values())
        return refused and len(valid(answers)) >= nodes.majority and nodes.suffice(working)

    async def request(self, ticket: int) -> Answers:
        """Ask for every vote. With a ticket, queue wherever it is refused."""
        nodes, poll = self._nodes, self._nodes.round()

        def build(member: Member) -> Request | None:
            waits = bool(ticket) and member.store.reached
            return None if poll.over and member.down else self._acquire(member, ticket, waits)

        def decided(answers: Answers) -> bool:
            refusals = sum(isinstance(each, Busy) for each in answers.values())
            hopeless = refusals >= nodes.veto or nodes.heard_from_living(answers)
            return self.wins(answers) or (hopeless and self.blocked(answers))

        return await poll.send(build, self._read_vote).until(decided)

    async def commit(self, answers: Answers) -> Granted:
        """Write the highest token to a majority, which every later winner's majority overlaps."""
        nodes, poll = self._nodes, self._nodes.round()
        token = max(each.token for each in answers.values() if isinstance(each, Granted))

        def build(member: Member) -> Request | None:
            skip = poll.over and member.down
            return None if skip else self._numbered(COMMIT, member, token, WINNER)

        def outcome(so_far: Answers) -> bool | None:
            return nodes.count(each == [b"committed"] for each in valid(so_far))

        answers = await poll.send(build).until(lambda so_far: outcome(so_far) is not None)
        if outcome(answers) is False:
            raise Outage("the grant took longer than its votes lasted, or servers have lost them")
        if not outcome(answers):
            raise nodes.failure(answers)
        self._token = token
        return Granted(token)

    def yield_to_older(self, ticket: int) -> None:
        """Turn the votes that won nothing back into places in the queues."""

        def build(member: Member) -> Request | None:
            known = self._known_to(member)
            return self._numbered(YIELD, member, ticket, CANDIDATE) if known else None

        self._nodes.round().send(build)

    def take_missing(self, member: Member) -> None:
        """Take a vote that the hold lacks, so that it can outlive the loss of another node."""
        self._retaken.add(member)
        # Ticket 1 puts it ahead of any waiter to which the node has made an offer.
        member.post(lambda member: self._acquire(member, 1, False), self._read_vote)
        member.post(lambda member: self._numbered(COMMIT, member, self._token, WINNER))

    def unproven(self, since: float) -> list[Member]:
        """Once a majority has restarted, a retaken vote does not show that nobody came between."""
        nodes = self._nodes
        return [*self._retaken] if len(nodes.restarted(since)) >= nodes.majority else []

    def begin_release(self, lease: LeaseView) -> Round:
        """A node that cannot be told now is tried again, for as long as it might keep its vote."""
        clock = self._nodes.runtime.clock
        self._ended, give_up_at = True, clock() + self._ttl

        def build(member: Member) -> Request | None:
            entry = self.entries[member]
            entry.in_doubt |= member in self._asking
            known = self._known_to(member)
            return member.store.release_request(Vote(entry, lease), UPKEEP) if known else None

        def read(member: Member, request: Request | None, reply: Any) -> ReleaseResult:
            if request is None:
                return NEVER_ASKED if member.down else Release.ABSENT
            if isinstance(reply, Outage) and clock() < give_up_at:
                member.post(build, read)
            vote = Vote(self.entries[member], lease)
            return member.store.read_release(vote, cast(ReleaseRequest, request), reply)

        return self._nodes.round().send(build, read)

    async def finish_release(self, poll: Round, since: float, deadline: float) -> ReleaseResult:
        nodes = self._nodes
        # While a node is in quarantine the next holder may need every vote, so wait for all.
        thorough = any(map(nodes.in_quarantine, nodes.members))

        def decided(answers: Answers) -> bool:
            released = list(answers.values()).count(Release.DONE)
            return nodes.all_in(answers) or (released >= nodes.majority and not thorough)

        answers = await poll.until(decided, deadline - nodes.runtime.clock())
        if len(valid(answers)) < nodes.majority:
            return nodes.failure(answers)
        if obstacles := [each for each in valid(answers) if isinstance(each, Busy)]:
            return max(obstacles, key=lambda each: len(each.obstacle))
        restarted = nodes.restarted_minority(since)
        answers |= dict.fromkeys(self.unproven(since), Release.GONE)
        results = valid({m: each for m, each in answers.items() if m not in restarted})
        released = [each is Release.DONE for each in results]
        if nodes.count(released) is False or Release.DONE not in answers.values():
            return Release.GONE if Release.GONE in results else Release.ABSENT
        return Release.DONE

    def _known_to(self, member: Member) -> bool:
        return self.entries[member].sent or member in self._asking

    def _acquire(self, member: Member, ticket: int, waits: bool) -> Request | None:
        if self._ended:
            return None
        self._asking.add(member)
        self.entries[member].ticket = ticket
        entry = self.entries[member]
        return Request(entry.key, member.store.pack_acquire(entry, waits), VOTE)

    def _read_vote(self, member: Member, request: Request | None, reply: Any) -> Any:
        if request is None:
            return NEVER_ASKED
        entry = self.entries[member]
        entry.sent |= request.sent
        entry.in_doubt |= request.unanswered > 0
        self._asking.discard(member)
        return reply if isinstance(reply, LockError) else member.store.read_acquire(entry, reply)

    def _numbered(self, script: Script, member: Member, value: int, kind: bytes) -> Request:
        """A late copy of these must not act on the vote of a later attempt."""
        entry = self.entries[member]
        entry.seq += 1
        arguments = (entry.id, b"%d" % entry.seq, b"%d" % value, kind)
        return Request(entry.key, script.pack((entry.key,), arguments))
