"""An error names what it is about, and says what to do."""

import pytest

from redlock_py import LockError, NotOwner


def test_a_release_by_another_owner_is_told_of_the_way_that_works(stage):
    client = stage.client()
    (lock := client.lock("x")).acquire()
    with pytest.raises(NotOwner, match=r"hold\.release\(\)"):
        stage.other(client.lock("x")).release()
    stage.other(lock.hold).release()
    assert not lock.locked()


def test_a_limiters_errors_do_not_call_it_a_lock(real):
    client, errors = real.client(), []
    limiter = client.rate_limiter("x", 5, 60)
    grant = limiter.spend()
    real.redis.hset("redlock:{damaged}:rate", "state", "text")
    for call in (client.rate_limiter("damaged", 1, 1).spend, client.close, limiter.spend):
        errors += raised_by(call)
    errors += raised_by(lambda: limiter.pause(1)) + raised_by(lambda: grant.settle(0))
    assert len(errors) == 4 and not any("lock" in each for each in errors)


def raised_by(call):
    try:
        call()
    except LockError as error:
        return [str(error)]
    return []
