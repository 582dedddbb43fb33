"""The nodes of a quorum, and how their answers are counted."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from redlock_py.errors import LockError, Outage, UnsafeServer
from redlock_py.protocols.lane import Answers, Lane, Round
from redlock_py.protocols.queue import QueueStore
from redlock_py.runtime import Runtime, clock


def valid(answers: Answers) -> list[Any]:
    return [each for each in answers.values() if not isinstance(each, LockError)]


class Panel:
    """`first_run_ids` has, by position, the identity that each node had when first met."""

    def __init__(
        self,
        runtime: Runtime,
        stores: Sequence[QueueStore],
        max_ttl: float,
        first_run_ids: dict[int, str],
    ) -> None:
        self.runtime = runtime
        self.lanes = [Lane(runtime, store) for store in stores]
        self.majority = len(stores) // 2 + 1
        self.veto = len(stores) - self.majority + 1  # So many noes rule out a majority.
        self._max_ttl = max_ttl
        self._first_run_ids = first_run_ids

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
        if trusted >= self.majority:
            return True
        # If all agree, no hold can be left: unless every node that had a vote has forgotten it.
        return len(lanes) == len(self.lanes) and not self._majority_restarted()

    def _majority_restarted(self) -> bool:
        restarted = [
            lane
            for index, lane in enumerate(self.lanes)
            if lane.node.restart_seen > -math.inf or not self._same_as_first(index)
        ]
        return sum(map(self.young, restarted)) >= self.majority

    def _same_as_first(self, index: int) -> bool:
        facts = self.lanes[index].node.facts
        return not facts or self._first_run_ids.setdefault(index, facts.run_id) == facts.run_id

    def amnesiacs(self, since: float) -> list[Lane]:
        """A minority that has just restarted. It has lost its votes, but cannot give them away."""
        lanes = [lane for lane in self.lanes if lane.node.restart_seen > since and self.young(lane)]
        return lanes if len(lanes) < self.veto else []

    def check_identities(self) -> None:
        """Remember who each node is, and refuse a server that is listed twice."""
        seen: dict[str, Lane] = {}
        for index, lane in enumerate(self.lanes):
            self._same_as_first(index)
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
        counts = "only once that has passed" if self._majority_restarted() else "only if all agree"
        for lane in self.lanes:
            address = lane.node.address
            if lane not in answers:
                causes.append(f"{address} did not answer in time")
            elif self.young(lane) and not isinstance(answers[lane], LockError):
                causes.append(f"{address} started within max_ttl, so it counts {counts}")
        kind = type(lasting[0]) if len(lasting) >= self.veto else Outage
        return kind(f"no majority of the {len(self.lanes)} servers: {'; '.join(causes)}")
