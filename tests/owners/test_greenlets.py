"""Each greenlet has a stack of its own, so one may be a pool's worker while another is not."""

from concurrent.futures import ThreadPoolExecutor

from greenlet import greenlet

LATE_PATCH = """
import gevent.monkey; gevent.monkey.patch_all()
import concurrent.futures
pool = concurrent.futures.ThreadPoolExecutor(1)
"""


def test_a_greenlet_in_one_job_does_not_make_later_jobs_one_owner(client):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: greenlet(client.lock("first").owned).switch()).result()
        lock = client.lock("x")
        assert [pool.submit(lock.acquire, False).result() for _ in range(2)] == [True, False]


def test_jobs_are_told_apart_if_gevent_patches_after_the_import(program):
    app = program(
        LATE_PATCH
        + """
(lock := client.lock("x")).owned()
say(*[pool.submit(lock.acquire, False).result() for _ in range(2)])
"""
    )
    assert app.finish() == ["True False"]


def test_the_end_of_a_job_does_not_change_who_another_greenlet_is(program):
    app = program(
        LATE_PATCH
        + """
began, go = threading.Event(), threading.Event()
job = pool.submit(lambda: (client.lock("first").owned(), began.set(), go.wait()))
began.wait()
with client.lock("x"):
    go.set()
    job.result()
    say(client.lock("x").owned())
"""
    )
    assert app.finish() == ["True"]
