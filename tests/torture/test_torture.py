"""Short fault runs, and proof that each check can fail."""

import dataclasses
import math
import pickle

import pytest

from tests.selection import sample
from tests.torture.checks import check, progress
from tests.torture.excuses import Excuses
from tests.torture.explain import explain
from tests.torture.harm import Harm, Rollback, Span
from tests.torture.history import (
    ACCEPTED,
    FAIR,
    LOCK,
    PERMIT,
    READ,
    REFUSED,
    UNKNOWN,
    WRITE,
    Attempt,
)
from tests.torture.mutants import MUTANTS, UNPINNED
from tests.torture.report import judge
from tests.torture.run import Record, run

pytestmark = pytest.mark.timeout(240)
one_at_a_time = pytest.mark.xdist_group("torture")  # Each run keeps two cores busy.

SHORT_RUNS = {
    "single": ["late_write", "pause", "snapshot_restart", "cut", "kill", "restart"],
    "endpoint": ["planned_failover", "silent_replica"],
    "sentinel": ["lose_reply", "job_request", "partition"],
    "cluster": ["reshard", "planned_failover", "partition"],
    "quorum": ["black_hole", "restart", "kill", "stall", "freeze"],
}


def clean_report(record, folder, replay):
    """The report of a run that broke no promise. If it broke one, fails with all that is known."""
    report = judge(record)
    if report.violations:
        (path := folder / "record.pickle").write_bytes(pickle.dumps(record))
        faults = ",".join(kind for kind, _ in record.harm.faults)
        pytest.fail(
            f"{report}\n{explain(record, report.violations)}\nThe history is in {path}\n"
            f"Replay: python -m tests.torture {replay} --seed 1 --faults {faults}",
            pytrace=False,
        )
    return report


@one_at_a_time
@pytest.mark.parametrize("topology", sample(SHORT_RUNS, "single"))
def test_a_short_fault_run_breaks_no_promise(redis_installed, tmp_path, topology):
    report = clean_report(run(topology, seed=1, faults=SHORT_RUNS[topology]), tmp_path, topology)
    assert report.contended and report.landed
    done = [report.jobs[each] for each in ("rounds of once", "terms", "latches", "transfers")]
    assert all(done) == (topology != "quorum")


@one_at_a_time
@pytest.mark.only_in_all
def test_a_short_fault_run_under_memory_pressure_breaks_no_promise(redis_installed, tmp_path):
    faults = ["lose_reply", "pause", "cut", "restart"]
    record = run("single", seed=1, faults=faults, evicting=True, brief=True)
    clean_report(record, tmp_path, "single --evicting")
    assert record.eviction.lock_keys


@one_at_a_time
@pytest.mark.only_in_all
@pytest.mark.parametrize("mutant", MUTANTS)
def test_the_checker_catches_a_broken_lock(redis_installed, mutant):
    expected = MUTANTS[mutant][0]
    options = {"seconds": 3, "evicting": True, "brief": True} if mutant == UNPINNED else {}
    runs = (
        run("single", seed, mutant=mutant, patience=2 + 2 * seed, **options) for seed in range(6)
    )
    assert any(each.startswith(expected) for record in runs for each in judge(record).violations)


def hold(kind, asked, entered, left, queued=False, **fields):
    """A hold as a worker would record it. If `queued`, it got a ticket when it asked."""
    times = {"asked": asked, "entered": entered, "trusted": left, "releasing": left}
    times |= {"released": left, "ended": left, "asked_at": int(asked * 1e6)}
    usual = Attempt(kind, ttl=10, token=int(entered * 1e6), ticket=int(asked * 1e6) * queued)
    return dataclasses.replace(usual, **times | fields)


def lost(kind, asked, entered, left, **fields):
    return hold(kind, asked, entered, left, **{"told": True, "noticed": left} | fields)


def found(*holds, readings=(), **harm):
    """The kinds of violation."""
    harm = Harm(**harm)
    violations, _ = check(holds, Excuses(harm, holds), harm.rollbacks, readings)
    return {each.partition(":")[0] for each in violations}


def of_worker(number, began, ended):
    return [Span(began, ended, frozenset([number]))]


EMPTIED = [Rollback(-math.inf, -math.inf, crashed=3)]


def test_a_failing_run_tells_what_happened_and_how_to_replay_it(tmp_path):
    harm = Harm(faults=[("cut", *of_worker(1, 1, 1.5))], outages=[Span(4, 4.5)])
    log = [(11.9, "it was lost"), (90, "long after")]
    record = Record([lost(LOCK, 1.0, 2.0, 12.0)], harm, [], set(), 0, 99, [], None, log)
    with pytest.raises(pytest.fail.Exception) as failure:
        clean_report(record, tmp_path, "single")
    told = str(failure.value)
    expected = ["1 of false loss", "1.000 to 1.500 cut, worker 1", "4.000 to 4.750 outage"]
    assert all(each in told for each in expected)
    assert "11.900 it was lost" in told and "long after" not in told
    assert told.endswith("tests.torture single --seed 1 --faults cut")
    assert pickle.loads((tmp_path / "record.pickle").read_bytes()) == record


def test_an_overlap_is_excused_only_for_a_hold_that_the_server_forgot():
    stale, fresh = lost(LOCK, 1, 2, 6), hold(LOCK, 4, 5, 7)
    assert found(stale, fresh, rollbacks=EMPTIED) == set()
    assert "exclusion" in found(stale, fresh)
    assert "exclusion" in found(stale, fresh, rollbacks=[Rollback(2.5, 2.6, crashed=3)])
    assert "exclusion" in found(stale, fresh, rollbacks=[Rollback(0, 0, 3, frozenset(["other"]))])


def test_no_overlap_is_excused_if_the_stale_holder_could_still_write():
    stale = lost(LOCK, 1, 2, 6, first_outcome=ACCEPTED, first_sent=5.5)
    assert found(stale, hold(LOCK, 4, 5, 7), rollbacks=EMPTIED) == {"exclusion"}


@pytest.mark.parametrize(
    ("first", "second", "violations"),
    [
        (FAIR, FAIR, {"fair order"}),
        (WRITE, READ, {"read/write order"}),
        (READ, WRITE, {"read/write order"}),
        (READ, READ, set()),
        (PERMIT, PERMIT, set()),
    ],
)
def test_a_later_arrival_may_go_first_only_if_both_fit(first, second, violations):
    assert found(hold(first, 1, 5, 5, True), hold(second, 2, 3, 3, True)) == violations


def test_one_permit_may_not_overtake_two():
    assert found(hold(PERMIT, 1, 5, 5, True, permits=2), hold(PERMIT, 2, 3, 3)) == {"permit order"}


def test_a_waiter_whose_reply_was_lost_arrived_no_sooner_than_it_asked():
    waiter, cut = hold(FAIR, 2, 5, 5, True), of_worker(1, 1, 3)
    assert found(waiter, hold(FAIR, 1, 4, 4, worker=1), deafness=cut) == set()
    assert found(waiter, hold(FAIR, 3, 4, 4, worker=1), deafness=cut) == {"fair order"}


@pytest.mark.parametrize(
    ("harm", "excused"),
    [
        ({"deafness": of_worker(0, 4.5, 4.6)}, True),
        ({"deafness": of_worker(1, 4.5, 4.6)}, False),
        ({"deafness": of_worker(0, 3, 3.1)}, False),
        ({"deafness": of_worker(0, 5.5, 5.6)}, False),
        ({"outages": of_worker(0, 3, 5)}, True),
        ({"outages": of_worker(0, 4.7, 5)}, False),
    ],
)
def test_a_place_is_lost_only_while_its_own_waiter_seems_dead(harm, excused):
    overtaken, other = hold(FAIR, 1, 6, 6, True), hold(FAIR, 2, 5, 5, True, worker=1)
    assert found(overtaken, other, **harm) == (set() if excused else {"fair order"})


def test_a_cut_does_not_excuse_a_waiter_that_came_after_it():
    holds = hold(FAIR, 1.5, 2.1, 2.1, True), hold(FAIR, 1.6, 2, 2, True)
    assert found(*holds, deafness=of_worker(0, 1, 1)) == {"fair order"}


@pytest.mark.parametrize(("callers_served", "violations"), [(3, set()), (4, {"fair order"})])
def test_a_failover_excuses_a_worker_only_until_its_callers_are_served(callers_served, violations):
    served = [hold(LOCK, 2, 2.1 + n / 10, 0, caller=n) for n in range(callers_served)]
    holds = hold(FAIR, 4, 6, 6, True), hold(FAIR, 4.5, 5, 5, True)
    assert found(*served, *holds, deafness=[Span(1, 1.5, recovery=5)]) == violations


def test_a_release_after_a_conflicting_grant_must_raise_unless_it_was_cut_off():
    holds = hold(LOCK, 1, 2, 6, trusted=3), hold(LOCK, 4, 5, 7, worker=1)
    assert found(*holds) == {"hidden loss"}
    assert found(*holds, outages=of_worker(0, 3, 5)) == {"hidden loss"}
    assert found(*holds, outages=of_worker(0, 3, 6)) == set()


def test_a_forgotten_hold_must_be_told_though_nobody_took_its_name():
    assert found(hold(LOCK, 1, 2, 4), rollbacks=EMPTIED) == {"hidden loss"}
    assert found(lost(LOCK, 1, 2, 4), rollbacks=EMPTIED) == set()


def test_a_forgotten_hold_must_be_told_by_its_next_renewal():
    assert found(lost(LOCK, 1, 2, 9), rollbacks=EMPTIED) == {"late loss"}
    assert found(lost(LOCK, 1, 2, 9), rollbacks=EMPTIED, outages=[Span(3, 6)]) == set()


@pytest.mark.parametrize(
    "signs",
    [
        {"told": True},
        {"noticed": 20},
        {"told": True, "noticed": 20, "watched": True},
        {"told": True, "noticed": 20, "watched": True, "callbacks": 2},
        {"watched": True, "callbacks": 1},
        {"first_outcome": REFUSED},
    ],
)
def test_the_signs_of_a_loss_must_agree(signs):
    assert found(hold(LOCK, 1, 2, 20, renewed=False, **signs)) == {"mixed signs of loss"}


@pytest.mark.parametrize(
    ("ttl", "renewed", "outages", "explained"),
    [
        (10, True, [], False),
        (10, False, [], True),
        (30, False, [], False),
        (10, True, of_worker(0, 4, 11), True),
        (10, True, of_worker(1, 4, 11), False),
        (10, True, of_worker(0, 6, 11), False),
        (1, True, of_worker(0, 6, 11), True),
    ],
)
def test_a_loss_needs_a_fixed_lease_or_a_long_outage(ttl, renewed, outages, explained):
    violations = found(lost(LOCK, 1, 2, 12, ttl=ttl, renewed=renewed), outages=outages)
    assert violations == (set() if explained else {"false loss"})


def test_an_eviction_excuses_only_a_release_that_may_have_been_resent():
    resent, fault = lost(LOCK, 1, 2, 3, released=4, noticed=4), [("cut", *of_worker(0, 3, 3.1))]
    during, before = [Span(3.5, 3.5, names=frozenset(["lock"]))], [Span(2.5, 2.5)]
    assert found(resent, faults=fault, evictions=during) == set()
    assert found(resent, evictions=during) == {"false loss"}
    assert found(resent, faults=fault, evictions=before) == {"false loss"}
    noticed_before = dataclasses.replace(resent, noticed=2.9)
    assert found(noticed_before, faults=fault, evictions=during) == {"false loss"}


def test_a_confirmed_write_survives_all_but_a_rollback_to_before_it():
    writer = hold(LOCK, 1, 2, 2.5, first_outcome=ACCEPTED, first_sent=2.1, first_answered=2.2)
    assert found(writer, readings=[(9, [writer.entry("first")])]) == set()
    assert found(writer, readings=[(9, [])], rollbacks=EMPTIED) == set()
    assert found(writer, readings=[(9, [])]) == {"dropped write"}
    assert found(writer, readings=[(9, [])], rollbacks=[Rollback(4, 4, 5)]) == {"dropped write"}
    other_shard = [Rollback(0, 0, 3, frozenset(["other"]))]
    assert found(writer, readings=[(9, [])], rollbacks=other_shard) == {"dropped write"}


@pytest.mark.parametrize(
    ("order", "violations"),
    [
        ("abc", set()),
        ("bc", set()),
        ("bac", {"late write"}),
        ("aabc", {"late write"}),
        ("acb", {"stale write"}),
        ("abcd", {"refused write"}),
    ],
)
def test_the_log_shows_no_write_out_of_turn(order, violations):
    one = hold(LOCK, 1, 2, 3, first_outcome=UNKNOWN, second_outcome=ACCEPTED)
    two = lost(LOCK, 4, 5, 20, renewed=False, first_outcome=ACCEPTED, second_outcome=REFUSED)
    writes = dict(zip("abcd", one.writes + two.writes, strict=True))
    assert found(one, two, readings=[(30, [writes[each].entry for each in order])]) == violations


@pytest.mark.parametrize(("outage_ends", "idle"), [(3, True), (7, False)])
def test_a_wanted_name_is_granted_again_soon_after_an_outage(outage_ends, idle):
    grants = [hold(LOCK, 1, 1, 1), hold(LOCK, 1, 10, 10)]
    excuses = Excuses(Harm(outages=[Span(2, outage_ends)]), grants)
    assert any(progress.idle_names(grants, {"lock"}, 0, 11, excuses)) == idle


@pytest.mark.parametrize(("granted", "stopped"), [(4, False), (7, True)])
def test_grants_resume_in_time_while_a_replica_is_silent(granted, stopped):
    assert any(progress.resumed([hold(LOCK, 1, granted, granted)], [Span(1, 6)])) == stopped


def test_the_excused_shares_count_only_the_worker_that_was_struck():
    grants = [hold(FAIR, 1, 3, 3), hold(FAIR, 1, 3, 3, worker=1), hold(FAIR, 5, 6, 6)]
    excuses = Excuses(Harm(deafness=of_worker(0, 2, 2.75)), grants)
    assert excuses.share_of_time(0, 10, [0, 1]) == pytest.approx(0.1)
    assert excuses.share_of_grants(grants) == pytest.approx(1 / 3)
