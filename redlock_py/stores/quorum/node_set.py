"""The nodes of a quorum, and how their answers are counted."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from redlock_py.errors import LockError, Outage, Stalled, UnsafeServer
from redlock_py.runtime import Runtime
from redlock_py.stores.native.store import NativeStore
from redlock_py.stores.quorum.member import Answers, Member, Round


def valid(answers: Answers) -> list[Any]:
    return [each for each in answers.values() if not isinstance(each, LockError)]


class NodeSet:
    """`first_run_ids` has, by position, the identity that each node had when first met."""

    def __init__(
        self,
        runtime: Runtime,
        stores: Sequence[NativeStore],
        max_ttl: float,
        first_run_ids: dict[int, str],
    ) -> None:
        self.runtime = runtime
        self.members = [Member(runtime, store) for store in stores]
        self.majority = len(stores) // 2 + 1
        self.veto = len(stores) - self.majority + 1  # So many noes rule out a majority.
        self._max_ttl = max_ttl
        self._first_run_ids = first_run_ids

    def round(self) -> Round:
        return Round(self.runtime, self.members)

    def count(self, verdicts: Iterable[object]) -> bool | None:
        """True for a majority of yeses, False if there can be none, else None."""
        votes = list(map(bool, verdicts))
        if votes.count(True) >= self.majority:
            return True
        return False if votes.count(False) >= self.veto else None

    def heard_from_living(self, answers: Answers) -> bool:
        """Whether all nodes have answered, but for those that are known to be down."""
        return all(member.down or member in answers for member in self.members)

    def all_in(self, answers: Answers) -> bool:
        return self.heard_from_living(answers) and len(valid(answers)) >= self.majority

    def in_quarantine(self, member: Member) -> bool:
        """Whether the node may have forgotten, in a restart, a lease that still runs."""
        return self.runtime.clock() - member.node.started_by < self._max_ttl

    def suffice(self, members: Sequence[Member]) -> bool:
        """Whether the votes of these nodes would win."""
        trusted = sum(not self.in_quarantine(member) for member in members)
        if trusted >= self.majority:
            return True
        # If all agree, no hold can be left: unless every node that had a vote has forgotten it.
        return len(members) == len(self.members) and not self._majority_restarted()

    def _majority_restarted(self) -> bool:
        restarted = [
            member
            for index, member in enumerate(self.members)
            if member.node.restart_seen > -math.inf
            or member.node.just_restarted
            or not self._same_as_first(index)
        ]
        return sum(map(self.in_quarantine, restarted)) >= self.majority

    def _same_as_first(self, index: int) -> bool:
        info = self.members[index].node.info
        return not info or self._first_run_ids.setdefault(index, info.run_id) == info.run_id

    def restarted(self, since: float) -> list[Member]:
        """Those that have restarted since then, and are still in quarantine."""
        return [m for m in self.members if m.node.restart_seen > since and self.in_quarantine(m)]

    def restarted_minority(self, since: float) -> list[Member]:
        """A minority that has just restarted. It has lost its votes, but cannot give them away."""
        return members if len(members := self.restarted(since)) < self.veto else []

    def check_identities(self) -> None:
        """Remember who each node is, and refuse a server that is listed twice."""
        seen: dict[str, Member] = {}
        for index, member in enumerate(self.members):
            self._same_as_first(index)
            info = member.node.info
            if info and info.run_id and seen.setdefault(info.run_id, member) is not member:
                raise UnsafeServer(
                    f"{seen[info.run_id].node.address} and {member.node.address} are the same "
                    "server, which would vote twice: list independent servers"
                )

    def failure(self, answers: Answers) -> LockError:
        """Why these answers make no majority, node by node."""
        errors = [each for each in answers.values() if isinstance(each, LockError)]
        lasting = [error for error in errors if not isinstance(error, Outage)]
        causes = [str(error) for error in errors]
        counts = "only once that has passed" if self._majority_restarted() else "only if all agree"
        for member in self.members:
            address = member.node.address
            if member not in answers:
                causes.append(f"{address} did not answer in time")
            elif self.in_quarantine(member) and not isinstance(answers[member], LockError):
                causes.append(f"{address} started within max_ttl, so it counts {counts}")
        refusals = sum(not isinstance(error, Stalled) for error in errors)
        kind: type[LockError] = Outage if refusals >= self.veto else Stalled
        kind = type(lasting[0]) if len(lasting) >= self.veto else kind
        return kind(f"no majority of the {len(self.members)} servers: {'; '.join(causes)}")
