"""The states of a claim, with no server and no clock."""

import itertools
import re
from pathlib import Path

import pytest

from redlock_py.core import state
from redlock_py.core.renewer import LONG_HOLD, due_at, next_step
from redlock_py.core.state import Claim, State
from redlock_py.core.target import Options, Target
from redlock_py.owners.identity import current_owner
from redlock_py.stores.base import LOCK, NOBODY, Entry

PACKAGE = Path(state.__file__).parents[1]


@pytest.fixture
def claim():
    entry = Entry(b"client:1", b"key", b"", 10, NOBODY, 0)
    store = object()
    claim = Claim(Target("x", LOCK, Options(10)), current_owner(), (store, b"key"), store, entry)
    yield claim
    claim.unlist()


def test_a_claim_that_waits_and_is_lost_passes_through_the_states_in_order(claim):
    steps = [claim.wait, claim.request, claim.retry, claim.request, lambda: claim.grant(7, 0, 1)]
    steps += [lambda: claim.stop_renewing(""), lambda: claim.lose(""), claim.end, claim.finish]
    visited = " ".join((step(), claim.state)[1] for step in steps)
    assert visited == "waiting requesting retrying requesting held expiring lost releasing done"


def test_a_grant_that_arrives_after_its_lease_begins_none(claim):
    assert not claim.grant(7, sent=0, now=9.9) and claim.state is State.REQUESTING
    assert claim.grant(7, sent=0, now=9.8) and claim.owner.held(claim.resource) == [claim]


def test_asking_about_a_loss_changes_nothing_and_no_renewal_undoes_one(claim):
    claim.grant(7, sent=0, now=0)
    assert claim.loss_at(9.9) and not claim.loss_at(9.8) and claim.state is State.HELD
    claim.renewed(sent=9, ttl=10, now=9.9)
    assert claim.loss_at(9.9)


def test_a_claim_that_has_ended_cannot_be_granted(claim):
    claim.end()
    with pytest.raises(AssertionError, match="cannot go from releasing to held"):
        claim.grant(7, sent=0, now=0)


def test_no_other_module_assigns_to_a_claims_state_or_lease():
    assignment = re.compile(r"\.(state|lease(\.\w+)?) [-+|]?= ")
    writers = [path.name for path in PACKAGE.rglob("*.py") if assignment.search(path.read_text())]
    assert writers == ["state.py"]


def test_the_architecture_shows_every_transition_and_no_other():
    text = (PACKAGE.parent / "docs/architecture.md").read_text()
    shown = set()
    for sources, target in re.findall(r"^\| ([A-Z, ]+) \|.*\| ([A-Z]+) \|$", text, re.MULTILINE):
        shown |= set(itertools.product(sources.lower().split(", "), [target.lower()]))
    assert shown == {(a, b) for a, targets in state.TRANSITIONS.items() for b in targets}


def test_a_renewal_is_due_every_third_of_the_ttl_and_an_earlier_check_only_asks(claim):
    claim.grant(7, sent=0, now=0)
    assert due_at(claim, 0) == LONG_HOLD
    claim.note_alerted()
    assert due_at(claim, 0) == 10 / 3 and next_step(claim, 10 / 3) == 10
    claim.plan_check(1)
    assert due_at(claim, 0) == 1 and next_step(claim, 1) == 0


def test_a_lease_that_is_no_longer_renewed_is_checked_but_never_extended(claim):
    claim.grant(7, sent=0, now=0)
    claim.note_alerted()
    claim.stop_renewing("")
    assert due_at(claim, 0) == claim.lease.deadline and next_step(claim, 9) is None
    claim.plan_check(5)
    assert next_step(claim, 9) == 0
    claim.lose("")
    assert next_step(claim, 9) is None
