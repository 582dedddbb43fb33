import asyncio
import os
import queue
import signal

import pytest

import redlock_py.asyncio
from redlock_py import ClientClosed, DeadlockError, LockLost, Unavailable
from tests.support import eventually
from tests.support.actors import bare
from tests.support.stage import await_queue, await_waiters, stored_claims

VALUE = "10.0.0.5:8000 é\0\n %s {x} " * 100


class Candidate:
    """Runs an election whose `lead` reports each term, waits for its end, and calls `after`."""

    def __init__(self, stage, value="", client=None, after=lambda term: "ended", **keywords):
        self.election = (client or stage.client()).election("boss", value, **keywords)
        self.terms = queue.SimpleQueue()

        def lead(term):
            self.terms.put(term)
            assert term.wait() and term.ended
            return after(term)

        async def async_lead(term):
            self.terms.put(term)
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                assert term.ended and await term.wait()
                return after(term)

        runner = stage.other(self.election)
        self.running = runner.soon.run(lead if stage.face == "sync" else async_lead)
        self.stop = bare(self.election).stop

    def term(self):
        return self.terms.get(timeout=15)


def as_lead(stage, function):
    async def lead(term):
        return function(term)

    return function if stage.face == "sync" else lead


def changes(stage, election):
    """A function that gives a future of the next item of `watch()`."""
    actor, items = stage.actor(), bare(election).watch()

    async def step():
        return await anext(items)

    return lambda: actor.submit(items.__next__ if stage.face == "sync" else step)


def test_candidates_lead_one_at_a_time_in_order_of_arrival(stage):
    client, candidates = stage.client(), [Candidate(stage, VALUE)]
    term = candidates[0].term()
    for value in ("", "third"):
        candidates.append(Candidate(stage, value))
        await_queue(client, "boss", len(candidates) - 1)
    for candidate, value in zip(candidates, (VALUE, "", "third"), strict=True):
        term = term or candidate.term()
        leader = client.election("boss").leader()
        assert (leader.value, leader.pid, leader.token) == (value, os.getpid(), term.hold.token)
        info = client.inspect("boss")
        assert (info.kind, info.holders[0].value, term.ended) == ("election", value, False)
        assert all(each.terms.empty() for each in candidates)
        candidate.stop()
        assert candidate.running.result(15) == "ended"
        term = None
    assert client.election("boss").leader() is None and stored_claims(stage.redis) == []


def test_stop_ends_a_campaign_also_one_that_has_yet_to_begin(stage):
    leader, client = Candidate(stage), stage.client()
    leader.term()
    waiting = Candidate(stage)
    await_queue(client, "boss", 1)
    waiting.stop()
    assert waiting.running.result(15) is None and not client.inspect("boss").waiters
    leader.stop()
    assert waiting.election.run(pytest.fail) is None


def test_lead_that_returns_or_raises_resigns(stage):
    election = stage.client().election("boss")
    assert election.run(as_lead(stage, lambda term: term.ended or 42)) == 42
    with pytest.raises(ZeroDivisionError):
        election.run(as_lead(stage, lambda term: 1 / 0))
    assert election.leader() is None


def test_the_loss_of_another_lock_is_passed_on(stage):
    def lead(term):
        raise LockLost("another lock was lost", name="other")

    with pytest.raises(LockLost, match="another"):
        stage.client().election("boss").run(as_lead(stage, lead))


@pytest.mark.parametrize("after", [lambda term: None, lambda term: term.hold.check()])
def test_after_a_loss_it_campaigns_again(stage, after):
    candidate = Candidate(stage, after=after, ttl=0.9)
    first = candidate.term()
    stage.client().force_release("boss")
    assert candidate.term().hold.token > first.hold.token and first.ended
    candidate.stop()
    assert candidate.running.result(15) is None


def test_it_rides_out_outages_far_longer_than_its_ttl_from_the_start(real, proxy, caplog):
    proxy.go_down()
    candidate = Candidate(real, client=real.client(proxy.url), ttl=0.3)
    eventually(lambda: "still trying" in caplog.text)
    proxy.heal()
    first = candidate.term()
    proxy.go_down()
    with pytest.raises(TimeoutError):
        candidate.running.result(1.2)
    assert first.ended
    proxy.heal()
    candidate.term()
    proxy.go_down()
    candidate.stop()
    candidate.running.result(15)


def test_an_outage_that_ends_a_fenced_write_does_not_end_the_campaign(real, proxy, caplog):
    terms = []

    def write(term):
        terms.append(term)
        if len(terms) == 1:
            proxy.go_down()
        return term.hold.pipeline().incr("ticks").execute()

    async def async_write(term):
        return await write(term)

    election = real.client(proxy.url).election("boss")
    running = election.soon.run(write if real.face == "sync" else async_write)
    eventually(lambda: "resigned in an outage" in caplog.text)
    proxy.heal()
    assert running.result(15) == [1] and len(terms) == 2


def test_an_outage_of_anything_else_is_passed_on(stage):
    def lead(term):
        raise Unavailable("another lock is cut off", name="other")

    with pytest.raises(Unavailable, match="another"):
        stage.client().election("boss").run(as_lead(stage, lead))


def test_a_loss_that_only_the_release_finds_is_a_loss_too(stage, caplog):
    terms = []

    def lead(term):
        terms.append(term)
        if len(terms) == 1:
            stage.redis.delete("redlock:{boss}")
        return len(terms)

    assert stage.client().election("boss").run(as_lead(stage, lead)) == 2
    assert [each.hold.lost for each in terms] == [True, False]
    eventually(lambda: "'boss' was lost" in caplog.text)


def test_a_wrong_password_or_a_closed_client_ends_it(real):
    refused = Candidate(real, client=real.client(real.server.url.replace("//", "//no:no@")))
    with pytest.raises(Unavailable):
        refused.running.result(15)
    candidate = Candidate(real, client=(client := real.client()))
    candidate.term()
    client.close()
    with pytest.raises(ClientClosed):
        candidate.running.result(15)


def test_its_holder_cannot_campaign(stage):
    client = stage.client()
    with client.lock("boss"), pytest.raises(DeadlockError):
        assert client.election("boss").leader() is None
        client.election("boss").run(pytest.fail)


def test_watch_gives_the_present_leader_and_then_each_change(stage):
    client = stage.client()
    step = changes(stage, client.election("boss"))
    assert step().result(15) is None
    coming, first = step(), Candidate(stage, "first")
    assert coming.result(15).value == "first"
    assert changes(stage, client.election("boss"))().result(15) == coming.result()
    second, coming = Candidate(stage, "second"), step()
    await_queue(client, "boss", 2)
    first.stop()
    assert (coming.result(15) or step().result(15)).value == "second"
    second.stop()
    assert step().result(15) is None


@pytest.mark.parametrize("outage", [False, True])
def test_stop_ends_a_watch(real, proxy, outage):
    client = real.client(proxy.url)
    step = changes(real, election := client.election("boss"))
    assert step().result(15) is None
    coming = step()
    await_waiters(client, 1)
    if outage:
        proxy.go_down()
    bare(election).stop()
    assert isinstance(coming.exception(15), StopIteration | StopAsyncIteration)


def test_watch_never_goes_back_to_an_older_term(real):
    client, first = real.client(), Candidate(real, "first")
    first.term()
    step, snapshot = changes(real, client.election("boss")), real.redis.dump("redlock:{boss}")
    assert step().result(15).value == "first"
    first.stop()
    assert step().result(15) is None
    real.redis.restore("redlock:{boss}", 60_000, snapshot, replace=True)
    coming = step()
    await_queue(client, "boss", 1)
    client.force_release("boss")
    Candidate(real, "second")
    assert coming.result(15).value == "second"


@pytest.mark.parametrize("leading", [True, False])
def test_a_signal_handler_can_stop_it(real, program, leading):
    if not leading:
        real.client().lock("boss").acquire()
    run = {
        "sync": "election = client.election('boss'); election.run(lambda term: term.wait())",
        "asyncio": "election = redlock_py.asyncio.Client(URL).election('boss'); "
        "asyncio.run(election.run(lambda term: asyncio.sleep(60)))",
    }
    app = program(f"""
        import asyncio, signal, redlock_py.asyncio
        signal.signal(signal.SIGTERM, lambda *_: election.stop())
        {run[real.face]}
        say("stopped")
    """)
    eventually(lambda: len(stored_claims(real.redis)) == 2 - leading)
    app.process.send_signal(signal.SIGTERM)
    assert app.finish() == ["stopped"] and len(stored_claims(real.redis)) == 1 - leading


def test_cancelling_run_resigns_and_stays_a_cancel(server):
    async def main():
        election, leading = redlock_py.asyncio.Client(server.url).election("boss"), asyncio.Event()

        async def lead(term):
            leading.set()
            await asyncio.sleep(60)

        running = asyncio.create_task(election.run(lead))
        await leading.wait()
        running.cancel()
        await asyncio.wait([running])
        assert running.cancelled() and await election.leader() is None

    asyncio.run(main())


def stopping(server, lead, *graces, after_stop=None):
    """Run `lead` on asyncio, and stop it once it leads. Gives what `run` returns."""

    async def main():
        async with redlock_py.asyncio.Client(server.url) as client:
            election = client.election("boss")
            running = asyncio.create_task(election.run(lead))
            while not (client._session().held()):
                await asyncio.sleep(0.001)
            for grace in graces:
                election.stop(grace)
                await asyncio.sleep(0.01)
            if after_stop:
                await after_stop(client)
            result = await running
            assert not running.cancelling()
            return result

    return asyncio.run(main())


@pytest.mark.parametrize("graces", [(0,), (0.01, 0), (60, 0)])
def test_a_stopped_asyncio_leader_is_cancelled_once_and_leads_until_it_has_ended(server, graces):
    async def lead(term):
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            await asyncio.sleep(0.7)  # Longer than a lost hold has for its clean-up.
            return await term.hold.pipeline().incr("flushed").execute()

    assert stopping(server, lead, *graces) == [1]


@pytest.mark.parametrize("steps", range(6))
def test_that_cancel_is_not_lost_in_a_wait_for(server, steps):
    """redis-py sends each command in one, and Python 3.11's drops a cancel as it ends."""

    async def main():
        election = redlock_py.asyncio.Client(server.url).election("boss")

        async def stop():
            for _ in range(steps):
                await asyncio.sleep(0)
            election.stop()

        async def lead(term):
            stopper = asyncio.create_task(stop())
            for _ in range(20):
                await asyncio.wait_for(asyncio.sleep(0), 60)
                await asyncio.sleep(0.001)
            return stopper

        return await election.run(lead)

    assert asyncio.run(main()) is None


def test_nor_does_it_cut_short_the_clean_up_after_another_cancel(server):
    flushed = []

    async def main():
        election = redlock_py.asyncio.Client(server.url).election("boss")

        async def lead(term):
            try:
                asyncio.current_task().cancel()
                await asyncio.sleep(60)
            finally:
                election.stop()
                flushed.append(await asyncio.sleep(0.05, True))

        await election.run(lead)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert flushed == [True]


def test_in_its_grace_it_can_end_by_itself(server):
    async def lead(term):
        await term.wait()
        await asyncio.sleep(0.05)
        return "flushed"

    assert stopping(server, lead, 60) == "flushed"


def test_a_loss_still_cuts_a_stopped_leaders_clean_up_short(server):
    async def lead(term):
        try:
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(600)

    assert stopping(server, lead, 0, after_stop=lambda c: c.force_release("boss")) is None


@pytest.mark.parametrize("ending", ["pass", "client.close()"])
def test_a_stopped_term_in_another_thread_gets_a_moment_to_resign(real, program, ending):
    make, run = {
        "sync": ("client", "election.run(lambda t: (leading.set(), t.wait(), time.sleep(0.2)))"),
        "asyncio": ("redlock_py.asyncio.Client(URL)", "asyncio.run(election.run(lead))"),
    }[real.face]
    app = program(f"""
        import asyncio, redlock_py.asyncio
        election, leading = {make}.election("boss"), threading.Event()
        async def lead(term):
            leading.set(); await term.wait(); await asyncio.sleep(0.2)
        threading.Thread(target=lambda: {run}, daemon=True).start()
        leading.wait()
        election.stop(grace=60)
        {ending}
    """)
    app.finish()
    assert stored_claims(real.redis) == []


def test_bad_arguments_are_refused(real):
    client = real.client()
    assert client.election("boss", "x" * 4096)
    with pytest.raises(ValueError, match="value must be 0 to 4,096 bytes"):
        client.election("boss", "x" * 4097)
    with pytest.raises(TypeError, match="value must be a str"):
        client.election("boss", 8000)
    with pytest.raises(TypeError, match="lead must be"):
        client.election("boss").run(asyncio.sleep if real.face == "sync" else lambda term: None)
    with pytest.raises(TypeError, match=r"returned a generator|lead must be"):
        client.election("boss").run(lambda term: (yield))
    with pytest.raises(ValueError, match="grace must be"):
        client.election("boss").stop(-1)
    assert client.list() == []
