"""A lock on a majority of independent servers. Each keeps its vote in the native format.

Contenders queue on every node under one ticket, and hand back the votes that won them nothing, so
a split vote drains towards the oldest of them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from redlock_py.errors import LockError, Outage, UnsafeServer
from redlock_py.protocols.lane import Errand, Lane, Reader, Round
from redlock_py.protocols.queue import QueueStore
from redlock_py.protocols.scripts import script
from redlock_py.protocols.single import RENEWALS_PER_SCRIPT, is_grant
from redlock_py.protocols.store import FAIR, Answer, Busy, Claim, Ended, Parting, Store
from redlock_py.runtime import PATIENCE, Runtime, clock
from redlock_py.transport.request import Request, pack

STAMP = script("queue/stamp")
CONCEDE = script("queue/concede")
FLUSH_TIME = 0.25

Answers = dict[Lane, Any]


def _valid(answers: Answers) -> list[Any]:
    return [each for each in answers.values() if not isinstance(each, LockError)]


def _ping(lane: Lane) -> Request:
    return Request(b"", pack(b"PING"))


class QuorumStore(Store):
    def __init__(self, runtime: Runtime, stores: Sequence[QueueStore], max_ttl: float) -> None:
        self._runtime = runtime
        self._lanes = [Lane(runtime, store, index) for index, store in enumerate(stores)]
        self._majority = len(stores) // 2 + 1
        self._veto = len(stores) - self._majority + 1  # So many noes rule out a majority.
        self._max_ttl = max_ttl
        self._reached = False

    @property
    def reached(self) -> bool:
        return self._reached

    def key(self, name: bytes) -> bytes:
        return self._lanes[0].store.key(name)

    def channel(self, key: bytes) -> bytes:
        return self._lanes[0].store.channel(key)

    async def listen(self, claim: Claim) -> bool:
        for lane in self._lanes:
            if lane.store.reached:
                await lane.store.listen(claim)
        return False

    async def start(self) -> None:
        if self._reached:
            return
        answers = await self._round().ask(_ping).until(lambda _: False)
        for answer in answers.values():
            if isinstance(answer, UnsafeServer):
                raise answer
        self._refuse_twins()
        if len(_valid(answers)) < self._majority:
            raise self._failure(answers)
        self._reached = True

    async def close(self) -> None:
        if self._reached:  # Let the slower nodes have their share of the last releases.
            flush = self._round().ask(lambda _: None)
            await flush.until(flush.heard_from_living, FLUSH_TIME)
        for lane in self._lanes:
            await lane.store.close()

    async def acquire(self, claim: Claim, waits: bool, likely: bool, timeout: float) -> Answer:
        try:
            await self.start()
            return await self._elect(claim, waits)
        except LockError as error:
            return error

    async def _elect(self, claim: Claim, waits: bool) -> int | Busy:
        if not claim.votes:
            terms = FAIR + claim.terms[1:]  # No turns: the nodes must agree on the order.
            claim.votes = [Claim(claim.id, claim.key, terms, claim.ttl) for _ in self._lanes]
        claim.sent = True
        answers = await self._canvass(claim)
        if waits and not claim.ticket and not self._wins(answers):
            # Grants and refusals both tell the nodes' time, which becomes the ticket.
            times = [each if is_grant(each) else each[0] for each in _valid(answers) if each]
            claim.ticket = max(times, default=0)
            answers = await self._canvass(claim)
        self._refuse_twins()
        if self._wins(answers):
            return await self._stamp(claim, max(filter(is_grant, answers.values())))

        if waits:
            self._concede(claim)
        else:
            await self.release(claim, PATIENCE)
        refusals = [
            lane.store.read_busy(claim.votes[lane.index], answer)
            for lane, answer in answers.items()
            if isinstance(answer, list) and answer
        ]
        if not self._is_busy(answers):
            raise self._failure(answers)
        return min(refusals)

    async def release(self, claim: Claim, timeout: float) -> Parting:
        return await self._finish_release(self._start_release(claim), clock() + timeout)

    async def release_many(
        self, claims: Sequence[Claim], timeout: float, background: bool
    ) -> Sequence[Parting]:
        rounds = [self._start_release(claim) for claim in claims]
        deadline = clock() + timeout
        return [await self._finish_release(each, deadline) for each in rounds]

    async def renew(
        self, leases: Sequence[tuple[Claim, float]], timeout: float, background: bool = False
    ) -> Sequence[bool | LockError]:
        results: list[bool | LockError] = []
        for start in range(0, len(leases), RENEWALS_PER_SCRIPT):
            results += await self._renew(leases[start : start + RENEWALS_PER_SCRIPT], timeout)
        return results

    async def locked(self, key: bytes, kind: bytes) -> bool:
        await self.start()
        poll = self._round().ask(lambda lane: lane.store.locked_request(key))
        answers = await poll.until(
            lambda so_far: (
                self._count([any(each) for each in _valid(so_far)]) is not None
                or self._settled(poll, so_far)
            )
        )
        counts = _valid(answers)
        if len(counts) < self._majority:
            raise self._failure(answers)
        taken = sum(map(any, counts))
        return taken > 0 and len(counts) - taken < self._majority

    def _round(self) -> Round:
        return Round(self._runtime, self._lanes)

    def _count(self, verdicts: Iterable[object]) -> bool | None:
        """True for a majority of yeses, False if there can be none, else None."""
        votes = list(map(bool, verdicts))
        if votes.count(True) >= self._majority:
            return True
        return False if votes.count(False) >= self._veto else None

    def _settled(self, poll: Round, answers: Answers) -> bool:
        return poll.heard_from_living(answers) and len(_valid(answers)) >= self._majority

    def _young(self, lane: Lane) -> bool:
        """Whether the node may have forgotten, in a restart, a lease that still runs."""
        return clock() - lane.node.started_by < self._max_ttl

    def _wins(self, answers: Answers) -> bool:
        granted = [lane for lane, answer in answers.items() if is_grant(answer)]
        trusted = sum(not self._young(lane) for lane in granted)
        return trusted >= self._majority or len(granted) == len(self._lanes)

    def _is_busy(self, answers: Answers) -> bool:
        valid = _valid(answers)
        return len(valid) >= self._majority and any(each and not is_grant(each) for each in valid)

    def _refuse_twins(self) -> None:
        seen: dict[str, Lane] = {}
        for lane in self._lanes:
            facts = lane.store.reached and lane.node.facts
            if facts and facts.run_id and seen.setdefault(facts.run_id, lane) is not lane:
                raise UnsafeServer(
                    f"{seen[facts.run_id].node.address} and {lane.node.address} are the same "
                    "server, which would vote twice: list independent servers"
                )

    def _failure(self, answers: Answers) -> LockError:
        errors = [each for each in answers.values() if isinstance(each, LockError)]
        lasting = [error for error in errors if not isinstance(error, Outage)]
        causes = [str(error) for error in errors]
        for lane in self._lanes:
            address = lane.store.server.settings.address
            if lane not in answers:
                causes.append(f"{address} did not answer in time")
            elif is_grant(answers[lane]) and self._young(lane):
                causes.append(f"{address} started within max_ttl, so it counts only if all agree")
        kind = type(lasting[0]) if len(lasting) >= self._veto else Outage
        return kind(f"no majority of the {len(self._lanes)} servers: {'; '.join(causes)}")

    async def _canvass(self, claim: Claim) -> Answers:
        poll, ticket = self._round(), claim.ticket

        def build(lane: Lane) -> Request | None:
            vote = claim.votes[lane.index]
            vote.ticket = ticket
            if poll.over and lane.down:
                return None
            return lane.store.acquire_request(vote, waits=bool(ticket) and lane.store.reached)

        def decided(answers: Answers) -> bool:
            refusals = sum(isinstance(each, list) for each in answers.values())
            return self._wins(answers) or (
                self._is_busy(answers)
                and (refusals >= self._veto or poll.heard_from_living(answers))
            )

        return await poll.ask(build, _noting(claim)).until(decided)

    async def _stamp(self, claim: Claim, token: int) -> int:
        """Write the token to a majority, which every later winner's majority overlaps."""
        data = STAMP.pack((claim.key,), (claim.id, b"%d" % token))
        poll = self._round()
        poll.ask(lambda lane: None if poll.over and lane.down else Request(claim.key, data))
        answers = await poll.until(lambda so_far: self._count(_valid(so_far)) is not None)
        if not self._count(_valid(answers)):
            raise self._failure({k: v for k, v in answers.items() if not is_grant(v)})
        return token

    def _concede(self, claim: Claim) -> None:
        def build(lane: Lane) -> Request | None:
            vote = claim.votes[lane.index]
            if not vote.sent or not claim.ticket:
                return None
            vote.seq += 1
            arguments = (claim.id, b"%d" % vote.seq, b"%d" % claim.ticket)
            return Request(claim.key, CONCEDE.pack((claim.key,), arguments))

        self._round().ask(build)

    def _start_release(self, claim: Claim) -> Round:
        poll, give_up_at = self._round(), clock() + claim.ttl

        def build(lane: Lane) -> Request | None:
            vote = claim.votes[lane.index]
            vote.token = claim.token
            return lane.store.release_request(vote) if vote.sent else None

        def read(lane: Lane, request: Request | None, reply: Any) -> Any:
            if isinstance(reply, Outage) and clock() < give_up_at:
                lane.post(Errand(build, read))
            if request is None:
                return Outage("never asked") if lane.down else Ended.ABSENT
            return lane.store.read_parting(claim.votes[lane.index], request, reply)

        return poll.ask(build, read)

    async def _finish_release(self, poll: Round, deadline: float) -> Parting:
        # While a node is young the next holder needs every vote, so all must be back first.
        thorough = any(lane.store.reached and self._young(lane) for lane in self._lanes)

        def decided(answers: Answers) -> bool:
            released = list(answers.values()).count(Ended.RELEASED)
            return self._settled(poll, answers) or (released >= self._majority and not thorough)

        answers = await poll.until(decided, deadline - clock())
        outcomes = _valid(answers)
        if len(outcomes) < self._majority:
            return self._failure(answers)
        if obstacles := [each for each in outcomes if isinstance(each, Busy)]:
            return max(obstacles, key=lambda each: len(each.obstacle))
        if self._count(each is Ended.RELEASED for each in outcomes) is False:
            return Ended.GONE if Ended.GONE in outcomes else Ended.ABSENT
        return Ended.RELEASED

    async def _renew(
        self, leases: Sequence[tuple[Claim, float]], timeout: float
    ) -> list[bool | LockError]:
        def build(lane: Lane) -> Request | None:
            if poll.over and lane.down:
                return None
            for claim, _ in leases:
                claim.votes[lane.index].depth = claim.depth
            return lane.store.renew_request([(c.votes[lane.index], ttl) for c, ttl in leases])

        def verdicts(answers: Answers) -> list[bool | None]:
            replies = _valid(answers)
            return [self._count(reply[n] for reply in replies) for n in range(len(leases))]

        poll = self._round()
        answers = await poll.ask(build).until(
            lambda so_far: None not in verdicts(so_far) or self._settled(poll, so_far), timeout
        )
        results = verdicts(answers)
        for n, (claim, ttl) in enumerate(leases):
            for lane, reply in answers.items():
                if isinstance(reply, list) and not reply[n] and ttl and results[n] is not False:
                    self._recruit(claim, lane)
        return [self._failure(answers) if result is None else result for result in results]

    def _recruit(self, claim: Claim, lane: Lane) -> None:
        """Take a vote that the hold lacks, so that it can outlive the loss of another node."""
        vote = claim.votes[lane.index]

        def build(lane: Lane) -> Request | None:
            vote.ticket = 1  # Ahead of any waiter that the node has made an offer.
            return lane.store.acquire_request(vote, waits=False) if claim.depth else None

        lane.post(Errand(build, _noting(claim)))


def _noting(claim: Claim) -> Reader:
    """Notes on each vote what became of its acquire."""

    def read(lane: Lane, request: Request | None, reply: Any) -> Any:
        if request is None:
            return Outage("never asked")
        claim.votes[lane.index].note(request)
        return reply

    return read
