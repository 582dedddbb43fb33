"""One Redis primary: checks it, registers the scripts, and sends it requests."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from redlock_py.errors import (
    LockError,
    NotPrimary,
    Outage,
    Unavailable,
    UnexpectedReply,
    UnsafeServer,
)
from redlock_py.runtime import REQUEST_TIMEOUT, Coro, Runtime
from redlock_py.transport import eviction
from redlock_py.transport.backoff import backoff_of
from redlock_py.transport.connection import NO_ERRORS, Connection, Posted
from redlock_py.transport.faults import (
    CrossSlot,
    Deposed,
    JustRestarted,
    MissingScript,
    TimedOut,
)
from redlock_py.transport.policies import READ, Resend
from redlock_py.transport.pool import Pool
from redlock_py.transport.preflight import Requirements, ServerInfo, preflight, refuse_if_twemproxy
from redlock_py.transport.replicas import AllReplicas, Authority, Replicas, RoundTrip, SomeReplicas
from redlock_py.transport.request import (
    PROVIDER_TIME,
    WAIT_OVERRUN,
    Request,
    is_checked,
    pack,
    provider_time,
)
from redlock_py.transport.restarts import Restarts
from redlock_py.transport.settings import Address
from redlock_py.transport.traits import Traits

FRESH_FOR = 1.5  # A connection that has answered this lately is taken to work. Over a heartbeat.
MOST_LOADS = 3  # For one request. The scripts may be flushed between a load and the next try.
_NEVER = Resend.NEVER  # Looking up an enum's member is slow.
_data_of, _resend_of = operator.attrgetter("data"), operator.attrgetter("policy.resend")


class Node:
    """`given` is true if the user gave this address, and false if it was discovered."""

    def __init__(
        self,
        runtime: Runtime,
        address: Address,
        requirements: Requirements,
        authority: Authority,
        traits: Traits,
        given: bool,
    ) -> None:
        self.address = address
        self.info: ServerInfo | None = None
        self.started_by = -math.inf  # The server process began no later than this, on our clock.
        self.restart_seen = -math.inf
        self.restarts = Restarts()
        self.given = given
        self.can_post = False  # Whether `post` is likely to work.
        self._runtime = runtime
        self._requirements = requirements
        self._authority = authority
        self._traits = traits
        self._replicas: Replicas = SomeReplicas(address, 0)  # No connection is open until `_meet`.
        self._timeout = address.allowing(REQUEST_TIMEOUT)
        self._pool = Pool(runtime, address, self._send, self._connect)
        # Sends requests in one round trip. Each gives its reply, or the error that befell it.
        self.call = self._call_as_url_allows if address.reply_timeout else self._pool.call
        self._eviction = eviction.EvictionWatch(address, requirements.allow_eviction)
        self._epoch = 0  # Advancing it has every open connection replaced at its next use.
        self._spare_epoch = 0  # Those from this one on still serve, if no new one can be opened.
        self._first_epoch = 0  # Those from before this one lead to an earlier server process.

    @property
    def just_restarted(self) -> bool:
        return self._runtime.clock() < self.restarts.grants_from

    async def post(self, data: bytes, success: Sequence[bytes]) -> Posted | None:
        """Write one command now, without waiting for its reply. `None` if that is not possible,
        or if the reply would have to be confirmed."""
        if (
            not (self.can_post and self._replicas.none_needed)
            or (connection := self._pool.take()) is None
        ):
            return None
        try:
            usable = connection.epoch == self._epoch and self._is_fresh(connection)
            if usable and not self.just_restarted:
                return await connection.post(data, success)
        except Outage as error:
            self._retire(error)
        finally:
            await self._pool.give(connection)
        return None

    def doubt(self) -> None:
        """Have its next reply checked in full, however steady its replicas have been."""
        self._replicas.steady_until = 0.0

    async def close(self) -> None:
        """Close all connections. A request made later gets one just for itself."""
        await self._pool.close()

    def _call_as_url_allows(self, requests: Sequence[Request], timeout: float) -> Coro[list[Any]]:
        """With the URL's timeout in place of ours: if it is under a second, or if it is longer and
        the callers have the time."""
        policy = requests[-1].policy
        if self._timeout < REQUEST_TIMEOUT:
            if not (policy.background or policy.resend is _NEVER):
                timeout = min(timeout, self._timeout)
        elif not (policy.background or policy.hurried):
            left = max(request.deadline for request in requests) - self._runtime.clock()
            timeout = max(timeout, min(self._timeout, left))
        return self._pool.call(requests, timeout)

    def _is_fresh(self, connection: Connection) -> bool:
        return self._runtime.clock() < connection.answered_at + FRESH_FOR and connection.is_quiet()

    def _retire(self, cause: LockError) -> None:
        """One connection has failed. It may just have gone stale, and then so have the others."""
        self._epoch += 1
        if isinstance(cause, Deposed):  # The host name may lead to the new primary by now.
            self._spare_epoch = self._epoch

    async def _send(
        self, connection: Connection, requests: Sequence[Request], timeout: float
    ) -> list[Any]:
        """Send on a connection. If that fails, send again on another whatever may be resent."""
        failure: LockError | None = None
        try:
            if connection.epoch == self._epoch:
                try:
                    return await self._exchange(connection, requests, timeout)
                except Outage as error:
                    self._retire(failure := error.with_traceback(None))
            return await self._send_anew(connection, requests, timeout, failure)
        except LockError as error:
            return [error.with_traceback(None)] * len(requests)

    async def _send_anew(
        self,
        connection: Connection,
        requests: Sequence[Request],
        timeout: float,
        failure: LockError | None,
    ) -> list[Any]:
        replies: dict[Request, Any] = {}
        if again := [each for each in requests if not failure or each.may_resend(failure)]:
            await self._reconnect(connection, again, timeout, failure)
            answers = await self._exchange(connection, again, timeout)
            replies = dict(zip(again, answers, strict=True))
        return [replies.get(request, failure) for request in requests]

    async def _reconnect(
        self,
        connection: Connection,
        requests: Sequence[Request],
        timeout: float,
        failure: LockError | None,
    ) -> None:
        """Replace a connection's socket with a new one, or failing that with one that is open."""
        background = requests[-1].policy.background
        # A renewal must not wait for a lookup or a credential provider. But a timeout suggests
        # that the open ones are dead too, and each would take as long to find out.
        if background and not isinstance(failure, TimedOut) and await self._use_spare(connection):
            return
        if requests[-1].policy.resend is _NEVER:
            # A fenced write is given long to run, but no longer to find the server.
            timeout = self._timeout
        for_provider = provider_time(requests, timeout, self._runtime.clock())
        if background and len(self._pool.all()) > 1:
            for_provider = timeout
        new = connection if connection.wire is None else Connection(self._runtime, self.address)
        try:
            await self._connect(new, timeout, for_provider)
            if new is not connection:
                await connection.take_over(new)
        except Exception as error:
            # Anything but a `LockError` is a provider's, or in a caller's thread an interrupt.
            may_go_on = background or (
                isinstance(error, Unavailable) and type(error) is not TimedOut
            )
            if (
                isinstance(error, Deposed | UnsafeServer)
                or not may_go_on
                or not await self._use_spare(connection)
            ):
                await connection.close()
                raise

    async def _use_spare(self, connection: Connection) -> bool:
        def suits(each: Connection) -> bool:
            return each.epoch >= self._spare_epoch and (each.posted is not None or each.is_quiet())

        if not suits(connection):
            if (spare := self._pool.take_any(suits)) is None:
                return False
            await connection.take_over(spare)
            await self._pool.give(spare)
        connection.epoch = self._epoch
        return True

    async def _connect(
        self, connection: Connection, timeout: float, for_provider: float = PROVIDER_TIME
    ) -> None:
        epoch = self._epoch
        try:
            await connection.connect(timeout, for_provider)
            try:
                info = await preflight(connection, self.address, self._requirements, timeout)
            except Outage as error:
                if type(error) is Outage and self.info is None and self.given:
                    await refuse_if_twemproxy(connection, self.address, timeout)
                raise
            # A cluster's replica redirects by itself.
            if info.replica and not info.cluster:
                if self.info is None and self.given:
                    raise NotPrimary(f"{self.address} is a read-only replica: use its primary")
                raise Deposed(f"{self.address} is now a read-only replica")
            traits, clock = self._traits, self._runtime.clock
            first_run_id = self._requirements.first_run_ids.setdefault(
                self.address.place, info.run_id
            )
            is_new = self.info is None or self.info.run_id != info.run_id
            if is_new or info.loading:
                outage = backoff_of(self._runtime).last_outage.get(str(self.address))
                self.restarts.note_server(info, first_run_id, outage, clock())
            if self.info is None:  # Later there may be holders, who have to be able to finish.
                self._eviction.check(info)
            if is_new or not info.run_id or self._eviction.is_news(info):
                limit = max(timeout, REQUEST_TIMEOUT)
                missing = await traits.probe(
                    connection, self.address, self._requirements, info, limit
                )
                self.restarts.note_missing(missing, clock())
                self.restarts.note_loaded(self._requirements.probe)
            epoch = self._meet(info, epoch)
            self._eviction.note_connection(info, clock())
            if traits.note_eviction(info):  # So requests have to be packed anew.
                self._note_new_policy()
                raise Outage(f"{self.address} has turned out to have another eviction policy")
        except BaseException:
            await connection.close()
            raise
        connection.epoch = epoch
        # A proxy's shard may have a replica that it does not know of.
        proxied = not traits.loads_scripts or (traits.one_slot and not info.cluster)
        can_peek = connection.wire is not None and connection.wire.can_peek
        self.can_post = can_peek and not (proxied or info.report.listed)

    def _meet(self, info: ServerInfo, epoch: int) -> int:
        """Start afresh if the server process is new. Returns the new connection's epoch."""
        with self._runtime.mutex:
            if self.info is not None and self.info.run_id == info.run_id:
                return max(epoch, self._first_epoch)
            if epoch < self._first_epoch:  # It may have reached the old server, only slowly.
                raise Outage(f"{self.address} has just changed from one server to another")
            if self.info is not None:
                self.restart_seen = self._runtime.clock()
                # If the address has moved, older connections still lead to the old server.
                epoch = self._first_epoch = self._spare_epoch = self._epoch = self._epoch + 1
            if info.uptime is not None:
                self.started_by = self._runtime.clock() - info.uptime
            self._replicas, self.info = self._replicas_of(info), info
            return epoch

    def _check_policy(self, memory_info: Any) -> None:
        if info := self._eviction.read(memory_info, self._runtime.clock()):
            self._traits.evicts_expiring |= info.evicts_expiring
            self._spare_epoch = self._epoch = self._epoch + 1  # A new connection checks it all.
            self._note_new_policy()

    def _note_new_policy(self) -> None:
        if self._traits.on_new_policy is not None:
            self._traits.on_new_policy()

    def _replicas_of(self, info: ServerInfo) -> Replicas:
        if self._requirements.replicas is None:
            return AllReplicas(self._runtime, self.address, info, self._authority)
        return SomeReplicas(self.address, self._requirements.replicas)

    async def _load_scripts(
        self, connection: Connection, requests: Sequence[Request], timeout: float
    ) -> None:
        """The server lacks the scripts of these requests."""
        if not self._traits.loads_scripts:  # EVAL loads a script too.
            for script, request in itertools.product(self._requirements.scripts, requests):
                if script.is_called_by(request.data):
                    request.data = script.in_full(request.data)
            return
        for script in (*self._requirements.scripts, self._requirements.seal):
            if any(script.is_called_by(request.data) for request in requests):
                loads, limit = script.loads, max(timeout, REQUEST_TIMEOUT)
                for reply in await connection.exchange(b"".join(loads), len(loads), limit):
                    if isinstance(reply, LockError):
                        raise reply
                self.restarts.note_loaded(script)

    def _exchange(
        self, connection: Connection, requests: Sequence[Request], timeout: float
    ) -> Coro[list[Any]]:
        if (
            self._eviction.objection
            or self._replicas.owes_first_grace
            or self._runtime.clock() < self.restarts.grants_from
            or _NEVER in map(_resend_of, requests)
        ):
            return self._exchange_warily(connection, requests, timeout)
        return self._round_trip(connection, requests, timeout)

    async def _exchange_warily(
        self, connection: Connection, requests: Sequence[Request], timeout: float
    ) -> list[Any]:
        """Send only those that this server may be asked just now, and only once that is safe."""
        if self._eviction.objection:  # It may have been mended.
            self._check_policy(*await connection.exchange(eviction.LOOK, 1, timeout))
        refusals = list(map(self._refusal_of, requests))
        rest = [request for request, no in zip(requests, refusals, strict=True) if not no]
        replicas = self._replicas
        if _NEVER in map(_resend_of, rest) and (
            replicas.in_doubt or not self._is_fresh(connection)
        ):
            # It cannot be resent, so let this find a dead connection or a deposed primary.
            ping = Request(b"", pack(b"PING"), READ)
            (reply,) = await self._round_trip(connection, [ping], self._timeout)
            if isinstance(reply, LockError):
                return [refusal or reply for refusal in refusals]
        if replicas.owes_first_grace and any(map(_waits_for_replicas, rest)):
            await replicas.wait_out_first_grace(connection, timeout)
        answers = iter(await self._round_trip(connection, rest, timeout) if rest else ())
        return [refusal or next(answers) for refusal in refusals]

    def _refusal_of(self, request: Request) -> LockError | None:
        if (objection := self._eviction.objection) and not request.policy.upkeep:
            return UnsafeServer(objection)
        if request.policy.grants and self.just_restarted:
            refusal = JustRestarted(
                f"{self.address} has just restarted, and grants nothing until the holders that it "
                "may have forgotten have had time to hear of that"
            )
            refusal.until = self.restarts.grants_from
            return refusal
        return None

    async def _round_trip(
        self,
        connection: Connection,
        requests: Sequence[Request],
        timeout: float,
        loads: int = MOST_LOADS,
    ) -> list[Any]:
        """Send the requests, and turn each reply that cannot be believed into an error."""
        replicas, epoch, sent = self._replicas, connection.epoch, self._runtime.clock()
        for request in requests:
            request.sent_at = request.sent_at or sent
            request.unanswered += 1
        commands = [*map(_data_of, requests), *replicas.piggyback(requests, sent, timeout)]
        if looks_at_eviction := sent > self._eviction.due:
            self._eviction.note_look(sent)
            commands.append(eviction.LOOK)
        count, total = len(requests), len(commands)
        limit = timeout + WAIT_OVERRUN if total > count else timeout
        replies = await connection.exchange(b"".join(commands), total, limit)
        replies, piggyback = replies[:count], replies[count:]
        for request in requests:
            request.unanswered -= 1
        if (
            connection.answered_at <= replicas.steady_until
            and piggyback == replicas.proof
            and epoch == self._epoch
            and NO_ERRORS.issuperset(map(type, replies))
        ):
            return replies

        if looks_at_eviction:
            self._check_policy(piggyback.pop())
        if answered := self._sort(requests, replies, looks_at_eviction):
            trip = RoundTrip(connection, sent, connection.answered_at, piggyback, timeout)
            await self._confirm(replicas, trip, epoch, answered, replies)
        if loads and MissingScript in map(type, replies):
            await self._repeat_unrun(connection, requests, timeout, loads, replies)
        return replies

    def _sort(
        self, requests: Sequence[Request], replies: list[Any], looked_at_eviction: bool
    ) -> dict[int, Request]:
        """Learn from the errors. Returns the other requests, by index, if they need checking."""
        answered = {}
        for index, request in enumerate(requests):
            reply = replies[index]
            if isinstance(reply, LockError):
                if isinstance(reply, Deposed):
                    self._retire(reply)
                elif isinstance(reply, CrossSlot):  # It may have been sharded since we met it.
                    self._traits.one_slot = True
                elif isinstance(reply, UnexpectedReply):  # A proxy's, perhaps, which gave up on it.
                    request.unanswered += 1
            elif looked_at_eviction and request.policy.grants and self._eviction.objection:
                replies[index] = UnsafeServer(self._eviction.objection)
                request.unanswered += 1  # So that its grant is undone.
            elif request.policy.confirms is not None:
                answered[index] = request
        return answered

    async def _repeat_unrun(
        self,
        connection: Connection,
        requests: Sequence[Request],
        timeout: float,
        loads: int,
        replies: list[Any],
    ) -> None:
        """Load the scripts that the server lacked, and send their requests again."""
        unrun = {n: requests[n] for n, reply in enumerate(replies) if type(reply) is MissingScript}
        try:
            await self._load_scripts(connection, retries := [*unrun.values()], timeout)
            again = await self._round_trip(connection, retries, timeout, loads - 1)
        except LockError as error:  # The others have been answered, and must not be resent.
            again = [error.with_traceback(None)] * len(unrun)
        for n, reply in zip(unrun, again, strict=True):
            replies[n] = reply

    async def _confirm(
        self,
        replicas: Replicas,
        trip: RoundTrip,
        epoch: int,
        answered: dict[int, Request],
        replies: list[Any],
    ) -> None:
        """Have the replicas confirm the replies that need it, and see that this is the primary."""
        unconfirmed, patient = {}, False
        for index, request in answered.items():
            policy = request.policy
            if policy.confirms and policy.confirms(replies[index]):
                unconfirmed[index] = request
            patient |= not policy.hurried
        try:
            if epoch < self._first_epoch:
                raise Deposed(f"{self.address} now leads to another server")
            if unconfirmed:
                await replicas.confirm(trip if patient else trip._replace(patient=False))
            elif any(map(is_checked, answered.values())):
                await replicas.check(trip)
        except LockError as error:
            if deposed := isinstance(error, Deposed):
                self._retire(error)
            for index, request in (answered if deposed else unconfirmed).items():
                request.unconfirmed = None if deposed else replies[index]
                request.unanswered += request.had_effect(replies[index])  # Its write may survive.
                replies[index] = error
        except BaseException:  # `close()` has cancelled a sender. A loss must still be told.
            for index, request in unconfirmed.items():
                request.unconfirmed = replies[index]
            raise


def _waits_for_replicas(request: Request) -> bool:
    policy = request.policy
    return policy.waits and not policy.hurried
