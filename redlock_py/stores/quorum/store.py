"""The quorum lock's requests, each decided by a majority.

Waiters queue on every node under one ticket, and hand back the votes that won them nothing, so a
split vote drains towards the oldest of them.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from redlock_py.errors import ClientClosed, LockError, UnsafeServer
from redlock_py.runtime import REQUEST_TIMEOUT
from redlock_py.stores.base import LOCK, ClaimView, Entry, Store
from redlock_py.stores.native.codec import Inside, decode_busy
from redlock_py.stores.primary import RENEWALS_PER_SCRIPT
from redlock_py.stores.quorum.member import Answers
from redlock_py.stores.quorum.node_set import NodeSet, valid
from redlock_py.stores.quorum.renewal import RenewalRound
from redlock_py.stores.quorum.votes import WINNER, Votes
from redlock_py.stores.results import (
    AcquireResult,
    Busy,
    Granted,
    ReleaseResult,
    RenewalResult,
)
from redlock_py.transport.policies import RELEASE, TRY, Policy
from redlock_py.transport.request import Request, pack

FLUSH_TIME = 0.25
TIE_BREAKS = 12


class QuorumStore(Store):
    """A store made of one native store for each node."""

    reached = False

    def __init__(self, nodes: NodeSet) -> None:
        self._nodes = nodes
        self._stores = [member.store for member in nodes.members]

    def may_have_evicted(self, entry: Entry) -> bool:
        votes = entry.votes.entries.items()
        return any(member.store.may_have_evicted(vote) for member, vote in votes)

    def on_new_policy(self, callback: Callable[[], None]) -> None:
        for store in self._stores:
            store.on_new_policy(callback)

    def key(self, name: bytes) -> bytes:
        return self._stores[0].key(name)

    def channel(self, key: bytes) -> bytes:
        return self._stores[0].channel(key)

    async def listen(self, key: bytes) -> bool:
        for store in self._stores:
            if store.reached:
                await store.listen(key)
        return False

    async def remove_waiters(
        self, ids: Mapping[bytes, Sequence[bytes]]
    ) -> Mapping[bytes, Sequence[bytes]]:
        remaining: dict[bytes, list[bytes]] = {}
        for member in self._nodes.members:
            if member.store.reached and not member.down:
                for key, waiters in (await member.store.remove_waiters(ids)).items():
                    remaining.setdefault(key, []).extend(waiters)
        return remaining

    async def start(self, timeout: float = REQUEST_TIMEOUT, deadline: float = math.inf) -> None:
        if not self.reached:
            await self.ping()

    async def ping(self) -> None:
        nodes = self._nodes
        poll = nodes.round().send(lambda _: Request(b"", pack(b"PING")))
        answers = await poll.until(lambda _: False)
        for answer in answers.values():
            if isinstance(answer, UnsafeServer):
                raise answer
        nodes.check_identities()
        if len(valid(answers)) < nodes.majority:
            raise nodes.failure(answers)
        self.reached = True

    async def close(self) -> None:
        if self.reached and not self._nodes.runtime.stopped:
            # Let the slower nodes have their share of the last releases.
            flush = self._nodes.round().send(lambda _: None)
            await flush.until(self._nodes.heard_from_living, FLUSH_TIME)
        for store in self._stores:
            await store.close()

    async def acquire(self, claim: ClaimView, policy: Policy, timeout: float) -> AcquireResult:
        claim.entry.sent_at = self._nodes.runtime.clock()
        try:
            return await (self._try(claim) if policy is TRY else self._queue(claim.entry))
        except LockError as error:
            return error

    async def release(
        self, claims: Sequence[ClaimView], policy: Policy, timeout: float, successor: Entry | None
    ) -> Sequence[ReleaseResult]:
        rounds = [claim.entry.votes.begin_release(claim.lease) for claim in claims]
        deadline = self._nodes.runtime.clock() + timeout
        return [
            await claim.entry.votes.finish_release(poll, claim.lease.since, deadline)
            for claim, poll in zip(claims, rounds, strict=True)
        ]

    async def renew(
        self, holds: Sequence[tuple[ClaimView, float]], policy: Policy, timeout: float
    ) -> Sequence[RenewalResult]:
        results: list[RenewalResult] = []
        for start in range(0, len(holds), RENEWALS_PER_SCRIPT):
            batch = holds[start : start + RENEWALS_PER_SCRIPT]
            results += await RenewalRound(self._nodes, batch).run(timeout)
        return results

    async def locked(self, key: bytes, kind: bytes) -> bool:
        await self.start()
        nodes = self._nodes

        def taken(answers: Answers) -> list[bool]:
            return [Inside(*reply).holding(LOCK) > 0 for reply in valid(answers)]

        def decided(answers: Answers) -> bool:
            agreed = nodes.count(taken(answers)) is not None
            return (agreed and len(valid(answers)) >= nodes.majority) or nodes.all_in(answers)

        poll = nodes.round().send(lambda member: member.store.locked_request(key))
        answers = await poll.until(decided)
        if len(valid(answers)) < nodes.majority:
            raise nodes.failure(answers)
        return any(taken(answers)) and taken(answers).count(False) < nodes.majority

    async def obstacle(self, key: bytes) -> Busy:
        poll = self._nodes.round().send(lambda member: member.store.obstacle_request(key))
        answers = await poll.until(lambda answers: len(valid(answers)) >= self._nodes.majority)
        found = map(decode_busy, valid(answers))
        return max(found, key=lambda busy: busy.holder_kind == WINNER, default=Busy())

    def _open_votes(self, entry: Entry, vote_id: bytes) -> Votes:
        # Recorded first, so that a `withdraw` at any later point leads to their release.
        votes = entry.votes = Votes(self._nodes, entry, vote_id)
        entry.sent = True
        if entry.withdrawn:
            raise ClientClosed("the client is closed")
        return votes

    async def _queue(self, entry: Entry) -> Granted | Busy:
        votes = entry.votes or self._open_votes(entry, entry.id)
        answers = await votes.request(entry.ticket)
        if not entry.ticket and not votes.wins(answers):
            # Grants and refusals both tell the nodes' time, which becomes the ticket.
            times = [a.token if isinstance(a, Granted) else a.arrived for a in valid(answers)]
            if not times:
                raise self._nodes.failure(answers)
            entry.ticket = max(times)
            answers = await votes.request(entry.ticket)
        self._nodes.check_identities()
        if votes.wins(answers):
            return await votes.commit(answers)
        votes.yield_to_older(entry.ticket)
        return self._refusal(votes, answers)

    async def _try(self, claim: ClaimView) -> Granted | Busy:
        """Busy has to mean that somebody holds it, so a split among tries is voted on again."""
        runtime = self._nodes.runtime
        for number in range(TIE_BREAKS):
            # A new id each time, which no late release of an earlier round can touch.
            votes = self._open_votes(claim.entry, b"%b.%d" % (claim.entry.id, number))
            began = runtime.clock()
            answers = await votes.request(0)
            self._nodes.check_identities()
            if votes.wins(answers):
                return await votes.commit(answers)
            await self.release([claim], RELEASE, REQUEST_TIMEOUT, None)
            took = min(runtime.clock() - began, 0.05)
            refusal = self._refusal(votes, answers)
            if any(isinstance(a, Busy) and a.holder_kind == WINNER for a in answers.values()):
                break
            await runtime.signal().wait(runtime.random.uniform(0, took * (number + 2)))
        return refusal

    def _refusal(self, votes: Votes, answers: Answers) -> Busy:
        if not votes.blocked(answers):
            raise self._nodes.failure(answers)
        refusals = [each for each in answers.values() if isinstance(each, Busy)]
        return min(refusals)._replace(ahead=max(each.ahead for each in refusals))
