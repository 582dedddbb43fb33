"""Proof, from made-up histories, that each check of a job can fail, and of what excuses it."""

from dataclasses import replace

import pytest

from tests.torture.checks import check, check_jobs, progress
from tests.torture.excuses import Excuses
from tests.torture.harm import Harm, Rollback
from tests.torture.history import (
    ADOPTER,
    COUNT_DOWN,
    GAVE_UP,
    GIVER,
    IN_DOUBT,
    JOB_CALLER,
    LATCH_WAIT,
    LOST,
    NO,
    ONCE,
    RIVAL,
    TERM,
    UNFINISHED,
    WINDOW,
    YES,
    Attempt,
)
from tests.torture.test_torture import EMPTIED, hold, of_worker

RETRYING = {"waits": True, "retries": True}


def call(kind, asked, ended, outcome, **fields):
    """One that got no hold."""
    return Attempt(kind, asked=asked, ended=ended, outcome=outcome, **{"patience": 30} | fields)


def run(began, ended, outcome=YES, **fields):
    return hold(ONCE, began - 0.1, began, ended, outcome=outcome, **fields)


def found(*calls, **harm):
    """The kinds of violation."""
    grants = [each for each in calls if each.entered]
    excuses = Excuses(Harm(**harm), grants)
    violations = check(grants, excuses, [], [])[0] + check_jobs(calls, excuses)[0]
    return {each.partition(":")[0] for each in violations}


def test_a_job_runs_twice_in_a_window_only_if_the_server_forgot_it():
    assert found(run(1, 2), run(4, 5)) == {"second run"}
    assert found(run(1, 2, NO), run(4, 5)) == {"second run"}
    assert found(run(1, 2), run(4, 5), rollbacks=EMPTIED) == set()
    assert found(run(4, 5), run(6, 7), rollbacks=EMPTIED) == {"second run"}
    other_shard = [Rollback(0, 0, 3, frozenset(["other"]))]
    assert found(run(1, 2), run(4, 5), rollbacks=other_shard) == {"second run"}
    assert found(run(1, 2), run(1 + WINDOW, 2 + WINDOW)) == set()


def test_a_job_is_retried_only_after_a_run_that_failed_or_could_not_report():
    first, second = run(1, 2, **RETRYING), run(4, 5, **RETRYING)
    assert found(first, second) == {"second run"}
    assert found(replace(first, outcome=NO), second) == set()
    assert found(first, second, outages=of_worker(0, 2, 3)) == set()
    assert "exclusion" in found(run(1, 4.5, NO, **RETRYING), second)


def test_a_caller_skips_only_if_somebody_ran_or_may_have_been_counted():
    skip, cut_off = call(ONCE, 1, 2, NO, worker=1), of_worker(0, 1, 31)
    assert found(skip, run(1, 2)) == set()
    assert found(skip) == {"lost job"}
    assert found(skip, call(ONCE, 1, 0, UNFINISHED)) == set()
    assert found(skip, call(ONCE, 1, 31, IN_DOUBT), outages=cut_off) == set()
    assert found(skip, call(ONCE, 1, 31, GAVE_UP), outages=cut_off) == {"lost job"}
    assert found(skip, call(ONCE, 1, 4, IN_DOUBT), outages=cut_off) == {"lost job", "gave up"}


@pytest.mark.parametrize(
    ("gave_up", "outages", "excused"),
    [
        (31, of_worker(0, 1, 31), True),
        (4, of_worker(0, 1, 31), False),
        (31, of_worker(0, 1, 20), False),
        (31, of_worker(1, 1, 31), False),
    ],
)
def test_a_call_gives_up_only_if_cut_off_for_its_whole_outage_limit(gave_up, outages, excused):
    once, count_down = (call(kind, 1, gave_up, GAVE_UP) for kind in (ONCE, COUNT_DOWN))
    assert found(once, outages=outages) == (set() if excused else {"lost job", "gave up"})
    assert found(count_down, outages=outages) == (set() if excused else {"gave up"})


def test_a_caller_that_waits_and_retries_takes_over_a_run_that_failed_or_died():
    skip = call(ONCE, 1, 3, NO, **RETRYING)
    assert found(skip, run(1, 2, **RETRYING)) == set()
    assert found(skip, run(1, 2, NO, **RETRYING)) == {"lost job"}
    assert found(skip, call(ONCE, 1, 0, UNFINISHED, **RETRYING)) == {"lost job"}


def test_a_caller_that_waits_does_not_skip_while_the_run_is_under_way():
    assert found(run(1, 3), call(ONCE, 1, 2, NO)) == set()
    assert found(run(1, 3), call(ONCE, 1, 2, NO, waits=True)) == {"early skip"}


def test_terms_do_not_overlap_and_their_tokens_grow():
    assert found(hold(TERM, 1, 2, 3), hold(TERM, 1, 4, 5)) == set()
    assert found(hold(TERM, 1, 2, 5), hold(TERM, 1, 4, 6, releasing=0)) >= {"exclusion"}
    assert found(hold(TERM, 1, 2, 3), hold(TERM, 4, 5, 6, token=1)) >= {"token order"}


def test_nothing_excuses_a_campaign_that_ends():
    assert found(call(TERM, 1, 40, GAVE_UP), outages=of_worker(0, 1, 40)) == {"campaign ended"}


def test_there_is_a_leader_soon_after_an_outage_and_every_candidate_leads_in_the_end():
    terms = [hold(TERM, 1, 1, 2, caller=JOB_CALLER)]
    assert any(progress.idle_names(terms, {"election"}, 0, 9, Excuses(Harm(), terms)))
    assert not any(progress.everybody_served(terms, [(0, JOB_CALLER, "election")]))
    assert any(progress.everybody_served(terms, [(1, JOB_CALLER, "election")]))


def count_downs(*ids, opener=2):
    """A second apart, from time 1."""
    return [
        call(COUNT_DOWN, at, at + 0.1, YES if id == opener else NO, id=id)
        for at, id in enumerate(ids, 1)
    ]


def test_a_latch_opens_only_after_all_its_ids():
    assert found(*count_downs(0, 1, 2, 2), call(LATCH_WAIT, 1, 3.5, YES)) == set()
    assert found(*count_downs(0, 1, 2), call(LATCH_WAIT, 1, 2.5, YES)) == {"early latch"}
    assert found(*count_downs(0, 0, 2), rollbacks=EMPTIED) == {"early latch"}


@pytest.mark.parametrize(
    "calls",
    [
        count_downs(0, 1, 2, opener=None),
        [*count_downs(0, 1, 2), call(COUNT_DOWN, 4, 5, NO, id=2)],
        [call(COUNT_DOWN, 1, 4, NO if id == 0 else YES, id=id) for id in range(3)],
    ],
    ids=["nobody", "not its repeat", "two ids"],
)
def test_just_one_id_is_told_that_it_opened_a_latch(calls):
    assert found(*calls) == {"latch opener"}
    assert found(*calls, rollbacks=EMPTIED) == set()


def test_a_latch_is_lost_only_if_the_server_went_back():
    waiter = call(LATCH_WAIT, 1, 4, LOST)
    assert found(waiter, outages=of_worker(0, 1, 4)) == {"false latch loss"}
    assert found(waiter, rollbacks=EMPTIED) == set()


def test_a_waiter_wakes_soon_after_its_latch_opens():
    calls = *count_downs(0, 1, 2), call(LATCH_WAIT, 1, 9, YES)
    assert found(*calls) == {"late wake-up"}
    assert found(*calls, outages=of_worker(0, 3, 8)) == set()


GIVEN = hold(GIVER, 1, 1.5, 2, outcome=YES)


def test_a_transfer_is_adopted_once_and_with_a_greater_token():
    first, second = hold(ADOPTER, 2.1, 2.2, 2.3), hold(ADOPTER, 4, 5, 6)
    assert found(GIVEN, first, call(ADOPTER, 4, 5, LOST)) == set()
    assert found(GIVEN, first, second) == {"second adoption"}
    assert found(GIVEN, first, second, rollbacks=EMPTIED) == set()
    assert found(GIVEN, replace(first, token=GIVEN.token)) == {"token order"}


def test_nobody_enters_between_a_detach_and_its_adoption():
    rival = hold(RIVAL, 1, 4, 5)
    assert found(GIVEN, hold(ADOPTER, 2.1, 2.2, 2.3), rival) == set()
    assert found(GIVEN, rival, hold(ADOPTER, 6, 7, 8)) == {"broken transfer"}
    assert found(GIVEN, rival) == {"broken transfer"}
    assert found(GIVEN, rival, rollbacks=EMPTIED) == set()


def test_a_transfer_is_refused_only_if_an_adopter_may_have_had_it():
    refused = call(ADOPTER, 4, 9, LOST)
    assert found(GIVEN, refused) == {"broken transfer"}
    assert found(GIVEN, refused, call(ADOPTER, 3, 0, UNFINISHED)) == set()
    assert found(GIVEN, refused, outages=of_worker(0, 4, 9)) == set()
