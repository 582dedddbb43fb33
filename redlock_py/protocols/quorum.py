"""A lock on a majority of independent servers. Each keeps its vote in the native format.

Waiters queue on every node under one ticket, and hand back the votes that won them nothing, so a
split vote drains towards the oldest of them.
"""

from __future__ import annotations

import random
from collections.abc import Sequence

from redlock_py.errors import ClientClosed, LockError, UnsafeServer
from redlock_py.protocols.ballot import Ballot
from redlock_py.protocols.lane import Answers, Lane
from redlock_py.protocols.panel import Panel, valid
from redlock_py.protocols.single import OVERTAKEN, RENEWALS_PER_SCRIPT, is_grant
from redlock_py.protocols.store import FAIR, Answer, Busy, Claim, Parting, Store
from redlock_py.runtime import PATIENCE, clock
from redlock_py.transport.request import Request, pack

FLUSH_TIME = 0.25
TIE_BREAKS = 12
_dice = random.SystemRandom()  # Processes that share a seed would tie for ever.


class QuorumStore(Store):
    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self._stores = [lane.store for lane in panel.lanes]
        self._reached = False

    @property
    def reached(self) -> bool:
        return self._reached

    def key(self, name: bytes) -> bytes:
        return self._stores[0].key(name)

    def channel(self, key: bytes) -> bytes:
        return self._stores[0].channel(key)

    async def listen(self, claim: Claim) -> bool:
        for store in self._stores:
            if store.reached:
                await store.listen(claim)
        return False

    def drop_strays(self, key: bytes) -> None:
        for store in self._stores:
            if store.reached:
                store.drop_strays(key)

    async def start(self) -> None:
        if self._reached:
            return
        panel = self._panel
        poll = panel.round().ask(lambda _: Request(b"", pack(b"PING")))
        answers = await poll.until(lambda _: False)
        for answer in answers.values():
            if isinstance(answer, UnsafeServer):
                raise answer
        panel.check_identities()
        if len(valid(answers)) < panel.majority:
            raise panel.failure(answers)
        self._reached = True

    async def close(self) -> None:
        if self._reached and not self._panel.runtime.stopped:
            # Let the slower nodes have their share of the last releases.
            flush = self._panel.round().ask(lambda _: None)
            await flush.until(self._panel.heard_from_living, FLUSH_TIME)
        for store in self._stores:
            await store.close()

    async def acquire(self, claim: Claim, waits: bool, likely: bool, timeout: float) -> Answer:
        try:
            await self.start()
            return await (self._stand_in_line(claim) if waits else self._try(claim))
        except LockError as error:
            return error

    async def release(self, claim: Claim, timeout: float) -> Parting:
        (parting,) = await self.release_many([claim], timeout, False)
        return parting

    async def release_many(
        self, claims: Sequence[Claim], timeout: float, background: bool
    ) -> Sequence[Parting]:
        rounds = [claim.ballot.begin_release() for claim in claims]
        deadline = clock() + timeout
        return [
            await claim.ballot.finish_release(poll, claim.since, deadline)
            for claim, poll in zip(claims, rounds, strict=True)
        ]

    async def renew(
        self, leases: Sequence[tuple[Claim, float]], timeout: float, background: bool = False
    ) -> Sequence[bool | LockError]:
        results: list[bool | LockError] = []
        for start in range(0, len(leases), RENEWALS_PER_SCRIPT):
            results += await self._renew(leases[start : start + RENEWALS_PER_SCRIPT], timeout)
        return results

    async def locked(self, key: bytes, kind: bytes) -> bool:
        await self.start()
        panel = self._panel

        def occupied(reply: list[int]) -> bool:
            return any(reply[:3])

        def decided(answers: Answers) -> bool:
            agreed = panel.count(map(occupied, valid(answers))) is not None
            return (agreed and len(valid(answers)) >= panel.majority) or panel.settled(answers)

        answers = (
            await panel.round().ask(lambda lane: lane.store.locked_request(key)).until(decided)
        )
        counts = valid(answers)
        if len(counts) < panel.majority:
            raise panel.failure(answers)
        taken = sum(map(occupied, counts))
        return taken > 0 and len(counts) - taken < panel.majority

    def _open_ballot(self, claim: Claim, vote_id: bytes) -> Ballot:
        with self._panel.runtime.mutex:
            if claim.withdrawn:
                raise ClientClosed("the client is closed")
            ballot = claim.ballot = Ballot(self._panel, claim, vote_id)
            claim.sent = True
            return ballot

    async def _stand_in_line(self, claim: Claim) -> int | Busy:
        ballot = claim.ballot or self._open_ballot(claim, claim.id)
        answers = await ballot.canvass(claim.ticket)
        if not claim.ticket and not ballot.wins(answers):
            # Grants and refusals both tell the nodes' time, which becomes the ticket.
            times = [each if is_grant(each) else each[0] for each in valid(answers) if each]
            if not times:
                raise self._panel.failure(answers)
            claim.ticket = max(times)
            answers = await ballot.canvass(claim.ticket)
        self._panel.check_identities()
        if ballot.wins(answers):
            return await ballot.stamp(answers)
        ballot.concede(claim.ticket)
        return self._refusal(ballot, answers)

    async def _try(self, claim: Claim) -> int | Busy:
        """Busy has to mean that somebody holds it, so a split among tries is voted on again."""
        for number in range(TIE_BREAKS):
            # A new id each time, which no late release of an earlier ballot can touch.
            ballot = self._open_ballot(claim, b"%b.%d" % (claim.id, number))
            began = clock()
            answers = await ballot.canvass(0)
            self._panel.check_identities()
            if ballot.wins(answers):
                return await ballot.stamp(answers)
            await self.release(claim, PATIENCE)
            took = min(clock() - began, 0.05)
            refusal = self._refusal(ballot, answers)
            obstacles = [each[1] for each in valid(answers) if each and not is_grant(each)]
            if any(terms.startswith(FAIR) for terms, *_ in obstacles):  # Stamped: it has won.
                break
            await self._panel.runtime.signal().wait(_dice.uniform(0, took * (number + 2)))
        return refusal

    def _refusal(self, ballot: Ballot, answers: Answers) -> Busy:
        if not ballot.blocked(answers):
            raise self._panel.failure(answers)
        return min(
            lane.store.read_busy(ballot.votes[lane], answer)
            for lane, answer in answers.items()
            if isinstance(answer, list) and answer
        )

    async def _renew(
        self, leases: Sequence[tuple[Claim, float]], timeout: float
    ) -> list[bool | LockError]:
        panel, poll = self._panel, self._panel.round()

        def build(lane: Lane) -> Request | None:
            if poll.over and lane.down:
                return None
            votes = [(c.ballot.vote_to_renew(lane, c.depth), ttl) for c, ttl in leases]
            return lane.store.renew_request(votes)

        def verdict(answers: Answers, n: int) -> bool | None:
            stands = {
                lane: each[n]
                for lane, each in answers.items()
                if isinstance(each, list) and each[n] != OVERTAKEN
            }
            excused = () if all(stands.values()) else panel.amnesiacs(leases[n][0].since)
            return panel.count(yes for lane, yes in stands.items() if yes or lane not in excused)

        def decided(answers: Answers) -> bool:
            verdicts = (verdict(answers, n) for n in range(len(leases)))
            return panel.settled(answers) or None not in verdicts

        def recruit(lane: Lane, reply: object) -> None:
            if isinstance(reply, list):
                for (claim, ttl), stands, result in zip(leases, reply, results, strict=False):
                    if ttl and not stands and result is not False:
                        claim.ballot.recruit(lane)

        def read(lane: Lane, request: Request | None, reply: object) -> object:
            recruit(lane, reply)  # Does something only for a node that answers after the count.
            return reply

        results: list[bool | None] = []
        answers = await poll.ask(build, read).until(decided, timeout)
        results = [verdict(answers, n) for n in range(len(leases))]
        for lane, reply in answers.items():
            recruit(lane, reply)
        return [panel.failure(answers) if result is None else result for result in results]
