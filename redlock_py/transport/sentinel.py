"""A primary that Sentinels name, and replace when it fails."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from redlock_py.errors import LockError, Outage
from redlock_py.runtime import Runtime, clock
from redlock_py.runtime.together import gather
from redlock_py.transport.facts import Policy
from redlock_py.transport.link import ask_once
from redlock_py.transport.node import Node
from redlock_py.transport.settings import Address, HostPort, Settings
from redlock_py.transport.topology import Topology

ANSWER_TIME = 0.5
BENCH_TIME = 5.0  # A Sentinel that failed is not waited for again so soon, if others answer.


class Opinion(NamedTuple):
    epoch: int
    place: HostPort
    failing_over: bool


class SentinelTopology(Topology):
    def __init__(self, runtime: Runtime, settings: Settings, policy: Policy) -> None:
        super().__init__(runtime, settings, policy)
        self._place = settings.address.place
        self._epoch = -1
        self._majority = len(settings.sentinels) // 2 + 1
        self._benched: dict[str, float] = {}

    def node_for(self, key: bytes) -> Node:
        return self.node_at(self._place)

    async def discover(self) -> None:
        opinions = await self._opinions()
        newest = max(opinions)
        # A Sentinel that was cut off still names an old primary. Epochs do start again if the
        # Sentinels are set up anew, but then they agree.
        if newest.epoch >= self._epoch or self._agree(opinions, newest.place):
            self._epoch, self._place = newest.epoch, newest.place

    def _new_node(self, place: HostPort) -> Node:
        address = self._settings.address.at(place)
        return Node(self._runtime, address, self._policy, partial(self._vouch, place))

    async def _vouch(self, place: HostPort) -> None:
        # A primary whose replica was just promoted looks like one whose replica is down, and
        # takes writes for seconds more. Only the Sentinels can tell the two apart.
        opinions = await self._opinions()
        if max(opinions).place != place or any(each.failing_over for each in opinions):
            raise Outage(f"Sentinel is replacing the primary of {self._settings.service!r}")
        if not self._agree(opinions, place):
            raise Outage("the primary has no replica, and too few Sentinels answer for it")

    def _agree(self, opinions: list[Opinion], place: HostPort) -> bool:
        return sum(each.place == place for each in opinions) >= self._majority

    async def _opinions(self) -> list[Opinion]:
        fit = [
            each for each in self._settings.sentinels if self._benched.get(str(each), 0) < clock()
        ]
        if len(fit) < self._majority:
            fit = list(self._settings.sentinels)
        answers = await gather(
            self._runtime, [partial(self._ask, each) for each in fit], 3 * ANSWER_TIME
        )
        opinions = [answer for answer in answers if isinstance(answer, Opinion)]
        if not opinions:
            causes = "; ".join(map(str, answers))
            raise Outage(f"no Sentinel names a primary for {self._settings.service!r}: {causes}")
        for sentinel, answer in zip(fit, answers, strict=True):
            if isinstance(answer, LockError):
                self._benched[str(sentinel)] = clock() + BENCH_TIME
        return opinions

    async def _ask(self, sentinel: Address) -> Opinion:
        command = (b"SENTINEL", b"MASTERS")
        for words in await ask_once(self._runtime, sentinel, *command, timeout=ANSWER_TIME):
            state = {k.decode(): v.decode() for k, v in zip(words[::2], words[1::2], strict=True)}
            if state["name"] != self._settings.service:
                continue
            if int(state["num-other-sentinels"]) < self._settings.min_other_sentinels:
                raise Outage(f"{sentinel} knows too few other Sentinels")
            place = self.remapped((state["ip"], int(state["port"])))
            failing_over = "failover_in_progress" in state["flags"]
            # The Sentinel that leads a failover shows the new epoch before the new address.
            return Opinion(int(state["config-epoch"]) - failing_over, place, failing_over)
        raise Outage(f"{sentinel} does not know that service")
