"""A primary that Sentinels name, and replace when it fails."""

from functools import partial
from typing import Any, NamedTuple

from redlock_py.errors import LockError, Outage, outage_from
from redlock_py.runtime import Runtime
from redlock_py.runtime.together import gather
from redlock_py.transport.connection import Connection, OneOff
from redlock_py.transport.faults import Deposed
from redlock_py.transport.node import Node
from redlock_py.transport.preflight import Requirements
from redlock_py.transport.request import pack
from redlock_py.transport.settings import Address, HostPort, Settings
from redlock_py.transport.topology import Topology
from redlock_py.transport.traits import Traits

ANSWER_TIME = 0.5
SKIP_FOR = 5.0  # A Sentinel that failed is not waited for again so soon, if others answer.
IN_TOUCH = 2.0  # A Sentinel pings its primary every second.


class Opinion(NamedTuple):
    """What one Sentinel says of the service."""

    epoch: int
    place: HostPort
    failing_over: bool
    in_touch: bool  # It has had an answer from that primary lately.
    replicas: int  # Those that it knows of, dead ones too.
    sentinels: int  # The same, itself included.


def _fields(words: Any) -> dict[str, str]:
    return {k.decode(): v.decode() for k, v in zip(words[::2], words[1::2], strict=True)}


def _newest(opinions: list[Opinion]) -> Opinion:
    """Some hosted Sentinels send no epochs. Then the primary is the one that most of them name."""
    return max(opinions, key=lambda o: (o.epoch, sum(e.place == o.place for e in opinions), o))


class SentinelTopology(Topology):
    """The primary is the one that the Sentinels name with the highest epoch."""

    grace = IN_TOUCH  # So a Sentinel in touch has heard from the primary since the silence.
    remembers_replicas = True

    def __init__(
        self, runtime: Runtime, settings: Settings, requirements: Requirements, traits: Traits
    ) -> None:
        super().__init__(runtime, settings, requirements, traits)
        self._place = settings.address.place
        self._answer_time = settings.address.allowing(ANSWER_TIME)
        self._epoch = -1
        self._replicas = 0
        self._majority = len(settings.sentinels) // 2 + 1
        self._unlisted: list[Address] = []  # Known only from the listed ones.
        self._skipped_until: dict[str, float] = {}

    def node_for(self, key: bytes) -> Node:
        return self.node_at(self._place)

    async def discover(self) -> None:
        opinions = await self._opinions()
        newest = _newest(opinions)
        # A Sentinel that was cut off still names an old primary. Epochs do start again if the
        # Sentinels are set up anew, but then they agree.
        agreed = sum(each.place == newest.place for each in opinions) >= self._majority
        if newest.epoch >= self._epoch or agreed:
            if newest.place != self._place:
                self.note_move()
            self._epoch, self._place = newest.epoch, newest.place

    def replicas_listed(self, address: Address) -> int:
        # With none, the primary's replica may have been promoted before any Sentinel listed it.
        return max(self._replicas, 1)

    async def confirm_primary(self, address: Address, run_id: str) -> None:
        place, opinions = address.place, await self._opinions()
        newest = _newest(opinions)
        if newest.place != place or any(o.failing_over and o.place == place for o in opinions):
            raise Deposed(f"Sentinel is replacing the primary of {self._settings.service!r}")

        def confirms(opinion: Opinion) -> bool:
            if opinion.failing_over:  # It has promoted this server, and is informing the others.
                return opinion.epoch + 1 == newest.epoch
            return opinion.place == place and opinion.in_touch

        if (votes := sum(map(confirms, opinions))) < self._majority:
            raise Outage(
                f"a replica of {address} is missing, and too few Sentinels confirm that it is "
                f"the primary: {votes} of the {self._majority} needed"
            )

    async def _opinions(self) -> list[Opinion]:
        """One for each Sentinel that answers, however many addresses lead to it."""
        asked = [*self._settings.sentinels, *self._unlisted]
        now = self._runtime.clock()
        fit = [each for each in asked if self._skipped_until.get(str(each), 0) < now]
        answers = await self._ask_all(fit if len(fit) >= self._majority else asked)
        newcomers = [each for each in self._unlisted if each not in asked]
        answers += await self._ask_all(newcomers)
        opinions = list(dict(each for each in answers if isinstance(each, tuple)).values())
        if not opinions:
            causes = "; ".join(map(str, answers))
            text = f"no Sentinel names a primary for {self._settings.service!r}: {causes}"
            raise outage_from(answers, text)
        known = max(len(self._settings.sentinels), *(each.sentinels for each in opinions))
        self._majority = known // 2 + 1
        self._replicas = max(each.replicas for each in opinions)
        if len(opinions) < self._majority:  # One that was skipped may be back.
            self._skipped_until.clear()
        return opinions

    async def _ask_all(self, sentinels: list[Address]) -> list[tuple[str, Opinion] | LockError]:
        jobs = [partial(self._ask, each) for each in sentinels]
        answers = await gather(self._runtime, jobs, 3 * self._answer_time)
        for sentinel, answer in zip(sentinels, answers, strict=True):
            if isinstance(answer, LockError):
                self._skipped_until[str(sentinel)] = self._runtime.clock() + SKIP_FOR
        return answers

    async def _ask(self, sentinel: Address) -> tuple[str, Opinion]:
        """The Sentinel's identity, and its opinion."""
        async with OneOff(self._runtime, sentinel, self._answer_time) as connection:
            questions = pack(b"SENTINEL", b"MASTERS") + pack(b"SENTINEL", b"MYID")
            services, identity = await connection.exchange(questions, 2, self._answer_time)
            if isinstance(services, LockError):
                raise services
            opinion = self._read_opinion(sentinel, services)
            listed = self._settings.sentinels
            if opinion.sentinels > len(listed) and sentinel in listed:
                await self._learn_peers(connection, sentinel)
        return identity.decode() if isinstance(identity, bytes) else str(sentinel), opinion

    def _read_opinion(self, sentinel: Address, services: list[Any]) -> Opinion:
        for state in map(_fields, services):
            if state["name"] != self._settings.service:
                continue
            others = int(state.get("num-other-sentinels", 0))
            if others < self._settings.min_other_sentinels:
                raise Outage(f"{sentinel} knows too few other Sentinels")
            failing_over = "failover_in_progress" in state.get("flags", "")
            silent_for = int(state.get("last-ok-ping-reply", 0)) / 1000
            return Opinion(
                # The Sentinel that leads a failover shows the new epoch before the new address.
                epoch=int(state.get("config-epoch", 0)) - failing_over,
                place=self.remapped((state["ip"], int(state["port"]))),
                failing_over=failing_over,
                in_touch=silent_for < IN_TOUCH and "s_down" not in state.get("flags", ""),
                replicas=int(state.get("num-slaves", 0)),
                sentinels=others + 1,
            )
        raise Outage(f"{sentinel} does not know that service")

    async def _learn_peers(self, connection: Connection, sentinel: Address) -> None:
        """A majority of a partial list may be a minority of all, so ask the others too."""
        question = pack(b"SENTINEL", b"SENTINELS", self._settings.service.encode())
        (peers,) = await connection.exchange(question, 1, self._answer_time)
        if isinstance(peers, list):
            listed = {each.place for each in self._settings.sentinels}
            places = {self.remapped((p["ip"], int(p["port"]))) for p in map(_fields, peers)}
            self._unlisted = [sentinel.at(place) for place in sorted(places - listed)]
