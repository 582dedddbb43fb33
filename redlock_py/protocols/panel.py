"""The nodes of a quorum, and how their answers are counted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from redlock_py.errors import LockError, Outage, UnsafeServer
from redlock_py.protocols.lane import Answers, Lane, Round
from redlock_py.protocols.queue import QueueStore
from redlock_py.runtime import Runtime, clock


def valid(answers: Answers) -> list[Any]:
    return [each for each in answers.values() if not isinstance(each, LockError)]


class Panel:
    def __init__(self, runtime: Runtime, stores: Sequence[QueueStore], max_ttl: float) -> None:
        self.runtime = runtime
        self.lanes = [Lane(runtime, store) for store in stores]
        self.majority = len(stores) // 2 + 1
        self.veto = len(stores) - self.majority + 1  # So many noes rule out a majority.
        self._max_ttl = max_ttl

    def round(self) -> Round:
        return Round(self.runtime, self.lanes)

    def count(self, verdicts: Iterable[object]) -> bool | None:
        """True for a majority of yeses, False if there can be none, else None."""
        votes = list(map(bool, verdicts))
        if votes.count(True) >= self.majority:
            return True
        return False if votes.count(False) >= self.veto else None

    def heard_from_living(self, answers: Answers) -> bool:
        """Whether all nodes have answered, but for those that are known to be down."""
        return all(lane.down or lane in answers for lane in self.lanes)

    def settled(self, answers: Answers) -> bool:
        return self.heard_from_living(answers) and len(valid(answers)) >= self.majority

    def young(self, lane: Lane) -> bool:
        """Whether the node may have forgotten, in a restart, a lease that still runs."""
        return clock() - lane.node.started_by < self._max_ttl

    def suffice(self, lanes: Sequence[Lane]) -> bool:
        """Whether the votes of these nodes would win."""
        trusted = sum(not self.young(lane) for lane in lanes)
        return trusted >= self.majority or len(lanes) == len(self.lanes)

    def amnesiacs(self, since: float) -> list[Lane]:
        """A minority that has just restarted. It has lost its votes, but cannot give them away."""
        lanes = [lane for lane in self.lanes if lane.node.restart_seen > since and self.young(lane)]
        return lanes if len(lanes) < self.veto else []

    def refuse_twins(self) -> None:
        seen: dict[str, Lane] = {}
        for lane in self.lanes:
            facts = lane.node.facts
            if facts and facts.run_id and seen.setdefault(facts.run_id, lane) is not lane:
                raise UnsafeServer(
                    f"{seen[facts.run_id].node.address} and {lane.node.address} are the same "
                    "server, which would vote twice: list independent servers"
                )

    def failure(self, answers: Answers) -> LockError:
        """Why these answers make no majority, node by node."""
        errors = [each for each in answers.values() if isinstance(each, LockError)]
        lasting = [error for error in errors if not isinstance(error, Outage)]
        causes = [str(error) for error in errors]
        for lane in self.lanes:
            address = lane.node.address
            if lane not in answers:
                causes.append(f"{address} did not answer in time")
            elif self.young(lane) and not isinstance(answers[lane], LockError):
                causes.append(f"{address} started within max_ttl, so it counts only if all agree")
        kind = type(lasting[0]) if len(lasting) >= self.veto else Outage
        return kind(f"no majority of the {len(self.lanes)} servers: {'; '.join(causes)}")
