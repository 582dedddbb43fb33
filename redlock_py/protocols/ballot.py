"""One claim's votes: the rounds in which it gathers them, and gives them back."""

from __future__ import annotations

from typing import Any

from redlock_py.errors import LockError, Outage
from redlock_py.protocols.lane import Answers, Errand, Lane, Round
from redlock_py.protocols.panel import Panel, valid
from redlock_py.protocols.scripts import script
from redlock_py.protocols.single import is_grant
from redlock_py.protocols.store import CANDIDATE, Busy, Claim, Ended, Parting
from redlock_py.runtime import clock
from redlock_py.transport.request import Request, Script

STAMP = script("queue/stamp")
CONCEDE = script("queue/concede")
NEVER_ASKED = Outage("a node that is down was not asked")


class Ballot:
    """Each lane touches only its own vote, and in the order in which the rounds were begun."""

    def __init__(self, panel: Panel, claim: Claim, vote_id: bytes) -> None:
        terms = CANDIDATE + claim.terms[1:]
        self.votes = {lane: Claim(vote_id, claim.key, terms, claim.ttl) for lane in panel.lanes}
        self._panel = panel
        self._id, self._key, self._ttl = vote_id, claim.key, claim.ttl
        self._token = 0
        self._asking: set[Lane] = set()  # Where its acquire is in the batch that is being sent.
        self._ended = False

    def wins(self, answers: Answers) -> bool:
        return self._panel.suffice([lane for lane, each in answers.items() if is_grant(each)])

    def blocked(self, answers: Answers) -> bool:
        """Whether it is other claims that stand in the way, and not an outage."""
        panel = self._panel
        hopeful = [
            lane
            for lane in panel.lanes
            if (not isinstance(answers[lane], LockError) if lane in answers else not lane.down)
        ]
        refused = any(each and not is_grant(each) for each in valid(answers))
        return refused and len(valid(answers)) >= panel.majority and panel.suffice(hopeful)

    async def canvass(self, ticket: int) -> Answers:
        """Ask for every vote. With a ticket, queue wherever it is refused."""
        panel, poll = self._panel, self._panel.round()

        def build(lane: Lane) -> Request | None:
            waits = bool(ticket) and lane.store.reached
            return None if poll.over and lane.down else self._acquire(lane, ticket, waits)

        def decided(answers: Answers) -> bool:
            refusals = sum(isinstance(each, list) for each in answers.values())
            hopeless = refusals >= panel.veto or panel.heard_from_living(answers)
            return self.wins(answers) or (hopeless and self.blocked(answers))

        return await poll.ask(build, self._note).until(decided)

    async def stamp(self, answers: Answers) -> int:
        """Write the highest token to a majority, which every later winner's majority overlaps."""
        panel, poll = self._panel, self._panel.round()
        token: int = max(filter(is_grant, answers.values()))

        def build(lane: Lane) -> Request | None:
            return None if poll.over and lane.down else self._numbered(STAMP, lane, token)

        answers = await poll.ask(build).until(lambda so_far: panel.count(valid(so_far)) is not None)
        if not panel.count(valid(answers)):
            raise panel.failure(answers)
        self._token = token
        return token

    def concede(self, ticket: int) -> None:
        """Turn the votes that won nothing back into places in the queues."""

        def build(lane: Lane) -> Request | None:
            return self._numbered(CONCEDE, lane, ticket) if self._known_to(lane) else None

        self._panel.round().ask(build)

    def recruit(self, lane: Lane) -> None:
        """Take a vote that the hold lacks, so that it can outlive the loss of another node."""
        # Ticket 1 puts it ahead of any waiter that the node has made an offer.
        lane.post(Errand(lambda lane: self._acquire(lane, 1, False), self._note))
        lane.post(Errand(lambda lane: self._numbered(STAMP, lane, self._token), lambda *_: None))

    def vote_to_renew(self, lane: Lane, depth: int) -> Claim:
        vote = self.votes[lane]
        vote.token, vote.depth = self._token, depth
        return vote

    def begin_release(self) -> Round:
        """A node that cannot be told now is tried again, for as long as it might keep its vote."""
        self._ended, give_up_at = True, clock() + self._ttl

        def build(lane: Lane) -> Request | None:
            vote = self.votes[lane]
            vote.token = self._token
            vote.doubt |= lane in self._asking
            return lane.store.release_request(vote) if self._known_to(lane) else None

        def read(lane: Lane, request: Request | None, reply: Any) -> Parting:
            if request is None:
                return NEVER_ASKED if lane.down else Ended.ABSENT
            if isinstance(reply, Outage) and clock() < give_up_at:
                lane.post(Errand(build, read))
            return lane.store.read_parting(self.votes[lane], request, reply)

        return self._panel.round().ask(build, read)

    async def finish_release(self, poll: Round, since: float, deadline: float) -> Parting:
        panel = self._panel
        # While a node is young the next holder may need every vote, so all must be back first.
        thorough = any(map(panel.young, panel.lanes))

        def decided(answers: Answers) -> bool:
            released = list(answers.values()).count(Ended.RELEASED)
            return panel.settled(answers) or (released >= panel.majority and not thorough)

        answers = await poll.until(decided, deadline - clock())
        if len(valid(answers)) < panel.majority:
            return panel.failure(answers)
        if obstacles := [each for each in valid(answers) if isinstance(each, Busy)]:
            return max(obstacles, key=lambda each: len(each.obstacle))
        excused = panel.amnesiacs(since)
        outcomes = valid({lane: each for lane, each in answers.items() if lane not in excused})
        if panel.count(each is Ended.RELEASED for each in outcomes) is False:
            return Ended.GONE if Ended.GONE in outcomes else Ended.ABSENT
        return Ended.RELEASED

    def _known_to(self, lane: Lane) -> bool:
        return self.votes[lane].sent or lane in self._asking

    def _acquire(self, lane: Lane, ticket: int, waits: bool) -> Request | None:
        if self._ended:
            return None
        self._asking.add(lane)
        self.votes[lane].ticket = ticket
        return lane.store.acquire_request(self.votes[lane], waits)

    def _note(self, lane: Lane, request: Request | None, reply: Any) -> Any:
        if request is None:
            return NEVER_ASKED
        self._asking.discard(lane)
        self.votes[lane].note(request)
        return reply

    def _numbered(self, script: Script, lane: Lane, value: int) -> Request:
        """A late copy of these must not act on the vote of a later attempt."""
        vote = self.votes[lane]
        vote.seq += 1
        arguments = (self._id, b"%d" % vote.seq, b"%d" % value)
        return Request(self._key, script.pack((self._key,), arguments))
