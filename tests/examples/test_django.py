"""The app in docs/django.md, on PostgreSQL, in gunicorn's workers and under uvicorn."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from redlock_py import Client
from tests.conftest import require
from tests.support import eventually, postgres
from tests.support.docs import ROOT, examples, file_name
from tests.support.servers import HOST, free_port
from tests.support.stage import await_queue

pytestmark = pytest.mark.xdist_group("postgres")

LOCK = "account:1"

SETTINGS = """
SECRET_KEY = "test"
ALLOWED_HOSTS = ["*"]
INSTALLED_APPS = ["bank"]
ROOT_URLCONF = "bank.urls"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {"default": {
    "ENGINE": "django.db.backends.postgresql", "HOST": %r, "PORT": 5432, "USER": "postgres",
    "NAME": "postgres", "ATOMIC_REQUESTS": True, "OPTIONS": {"application_name": "bank"},
}}
"""

# The page's views, the mistakes that it warns of, and points at which a test can pause a request.
URLS = """
import asyncio, sys
import redis
from asgiref.sync import sync_to_async
from django.db import connections, transaction
from django.db.backends.postgresql.base import DatabaseWrapper
from django.http import HttpResponse
from django.urls import path
from . import async_views, fenced, services, settings, views, wrong
from .locks import async_locks, locks
from .models import Account

control = redis.from_url(settings.REDLOCK_URL, socket_timeout=None)
exempt = transaction.non_atomic_requests
tasks, left_open = [], []

def pausable(point, function):
    def call(*args, **keywords):
        if control.delete(f"pause:{point}"):
            control.blpop("resume", 100)
        return function(*args, **keywords)
    return call

transaction.Atomic.__enter__ = pausable("begin", transaction.Atomic.__enter__)
Account.save = pausable("save", Account.save)
DatabaseWrapper._commit = pausable("commit", DatabaseWrapper._commit)

def view_of(deposit):
    return lambda request, pk: deposit(pk, 1) or HttpResponse("done")

def release_on_commit(pk, amount):
    (lock := locks.lock("on_commit")).acquire()
    transaction.on_commit(lock.release)
    raise ValueError

def save_and_leave_open(hold, pk):
    services.save_deposit(hold, pk, 1)
    left_open.append(connections["default"])
    left_open[-1].inc_thread_sharing()

def async_view_of(work):
    async def view(request, pk):
        async with async_locks.lock(f"account:{pk}") as hold:
            await work(hold, pk)
        return HttpResponse("done")
    return exempt(view)

@exempt
async def watched(request, pk):
    tasks.append(asyncio.current_task())
    return await async_views.deposit_view(request, pk)

def handler500(request):
    return HttpResponse(sys.exc_info()[0].__name__, status=500)

urlpatterns = [path(f"{name}/<int:pk>", view) for name, view in {
    "right": views.deposit_view,
    "wrong": exempt(view_of(wrong.deposit)),
    "fenced": exempt(view_of(fenced.deposit)),
    "not_exempt": view_of(services.deposit),
    "on_commit": view_of(release_on_commit),
    "async": watched,
    "cancels": exempt(lambda request, pk: HttpResponse(tasks[-1].cancelling())),
    "sync_to_async": async_view_of(
        lambda hold, pk: sync_to_async(async_views.save_and_close)(hold, pk, 1)),
    "unclosed": async_view_of(lambda hold, pk: hold.to_thread(save_and_leave_open, hold, pk)),
    "close": exempt(lambda request, pk: HttpResponse(left_open.pop().close())),
    "locks_again": async_view_of(lambda hold, pk: hold.to_thread(services.deposit, pk, 1)),
}.items()]
"""

ASYNC_TEST = """
from django.test import RequestFactory, TransactionTestCase
from .async_views import deposit_view
from .models import Account

class AsyncTests(TransactionTestCase):
    async def test_deposit(self):
        account = await Account.objects.acreate()
        await deposit_view(RequestFactory().post("/", {"amount": 5}), account.pk)
        await account.arefresh_from_db()
        self.assertEqual(account.balance, 5)
"""


@pytest.fixture(scope="module")
def database():
    require(postgres.PROGRAMS, "no PostgreSQL: apt install postgresql, or brew install postgresql")
    with postgres.postgres() as connection:
        yield connection


@pytest.fixture(scope="module")
def project(database, shared_server, tmp_path_factory):
    """The keywords with which to start a program in the Django project."""
    (app := tmp_path_factory.mktemp("django") / "bank").mkdir()
    page = examples(ROOT / "docs/django.md", shared_server.url)
    files = {file_name(example): example for example in page}
    files["settings.py"] += SETTINGS % database.info.host
    files |= {"__init__.py": "", "urls.py": URLS, "test_async.py": ASYNC_TEST}
    for name, text in files.items():
        (app / name).write_text(text)
    where = {"cwd": app.parent, "env": os.environ | {"DJANGO_SETTINGS_MODULE": "bank.settings"}}
    subprocess.run([sys.executable, "-m", "django", "migrate", "--run-syncdb"], check=True, **where)
    return where


@contextlib.contextmanager
def serving(project, arguments):
    port = free_port()
    command = [sys.executable, "-m", *arguments.format(host=HOST, port=port).split()]
    with (
        subprocess.Popen(command, start_new_session=True, **project) as process,
        httpx.Client(base_url=f"http://{HOST}:{port}", timeout=60, trust_env=False) as http,
    ):

        def listening():
            assert process.poll() is None
            with contextlib.suppress(httpx.ConnectError):
                return http.get("/")

        try:
            eventually(listening, 60)
            yield http
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def gunicorn(project):
    options = "--bind {host}:{port} --workers 4 --preload --timeout 120"
    with serving(project, "gunicorn django.core.wsgi:get_wsgi_application() " + options) as http:
        yield http


@pytest.fixture(scope="module")
def uvicorn(project):
    options = "--factory --host {host} --port {port} --lifespan off --timeout-keep-alive 600"
    with serving(project, "uvicorn django.core.asgi:get_asgi_application " + options) as http:
        yield http


class Bank:
    """A test's view of the account, its lock and the requests for it."""

    def __init__(self, database, redis, locks, pool):
        self.database, self.redis, self.locks, self.pool = database, redis, locks, pool

    def deposit(self, http, view):
        """A future of "done", or of the name of the exception that the view raised."""
        return self.pool.submit(lambda: http.post(f"/{view}/1", data={"amount": 1}).text)

    @contextlib.contextmanager
    def paused(self, point, send, *arguments):
        """Send a request, and keep it just before this point until the block ends."""
        self.redis.set(f"pause:{point}", 1)
        try:
            request = send(*arguments)
            eventually(lambda: not self.redis.exists(f"pause:{point}"), 60)
            yield request
        finally:
            self.redis.rpush("resume", 1)

    def balance(self):
        return self.database.execute("SELECT balance FROM bank_account").fetchone()[0]

    def connections(self, where="true"):
        query = f"SELECT count(*) FROM pg_stat_activity WHERE application_name = 'bank' AND {where}"
        return self.database.execute(query).fetchone()[0]

    def await_wait_for_the_row(self):
        eventually(lambda: self.connections("wait_event_type = 'Lock'"), 60)


@pytest.fixture
def bank(project, database, server):
    database.execute("DELETE FROM bank_account; INSERT INTO bank_account VALUES (1, 0, 0)")
    with Client(server.url) as locks, ThreadPoolExecutor(8) as pool:
        yield Bank(database, server.redis, locks, pool)


def results(*requests):
    return [each.result() for each in requests]


@pytest.mark.parametrize("view", ["right", "fenced"])
def test_every_deposit_through_four_workers_survives(bank, gunicorn, view):
    assert set(results(*[bank.deposit(gunicorn, view) for _ in range(100)])) == {"done"}
    assert bank.balance() == 100


def test_a_lock_inside_the_transaction_loses_a_deposit(bank, gunicorn):
    with bank.paused("commit", bank.deposit, gunicorn, "wrong") as first:
        second = bank.deposit(gunicorn, "wrong")
        bank.await_wait_for_the_row()  # It has the lock, and has read the old balance.
    assert results(first, second) == ["done", "done"] and bank.balance() == 1


def test_a_lock_outside_the_transaction_is_held_until_the_commit(bank, gunicorn):
    with bank.paused("commit", bank.deposit, gunicorn, "right") as first:
        second = bank.deposit(gunicorn, "right")
        await_queue(bank.locks, LOCK, 1)
    assert results(first, second) == ["done", "done"] and bank.balance() == 2


def test_a_view_that_is_not_exempt_from_atomic_requests_is_refused(bank, gunicorn):
    assert bank.deposit(gunicorn, "not_exempt").result() == "RuntimeError"
    assert bank.balance() == 0 and bank.locks.list() == []


def test_a_release_on_commit_is_dropped_by_a_rollback(bank, gunicorn):
    assert bank.deposit(gunicorn, "on_commit").result() == "ValueError"
    assert bank.locks.force_release("on_commit")


@pytest.mark.parametrize(("view", "balance"), [("right", 1), ("fenced", 2)])
def test_only_the_token_saves_a_deposit_whose_lock_is_lost_just_before_the_commit(
    bank, gunicorn, view, balance
):
    with bank.paused("commit", bank.deposit, gunicorn, view) as first:
        bank.locks.force_release(LOCK)
        second = bank.deposit(gunicorn, view)
        bank.await_wait_for_the_row()
    assert results(first, second) == ["LockLost", "done"] and bank.balance() == balance


def test_the_token_refuses_a_holder_that_was_overtaken(bank, gunicorn):
    with bank.paused("begin", bank.deposit, gunicorn, "fenced") as first:
        bank.locks.force_release(LOCK)
        assert bank.deposit(gunicorn, "fenced").result() == "done"
    assert first.result() == "StaleHolder" and bank.balance() == 1


def send_by_hand(http, view):
    """A deposit, on a socket that the test can close."""
    browser = socket.create_connection((HOST, http.base_url.port))
    browser.sendall(
        f"POST /{view}/1 HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 8\r\n"
        "Content-Type: application/x-www-form-urlencoded\r\n\r\namount=1".encode()
    )
    return browser


def test_a_disconnect_frees_the_lock_over_a_sync_to_async_thread(bank, uvicorn):
    with bank.paused("commit", send_by_hand, uvicorn, "sync_to_async") as browser:
        browser.close()
        second = bank.deposit(uvicorn, "async")
        bank.await_wait_for_the_row()
    assert second.result() == "done" and bank.balance() == 1


def test_a_disconnect_leaves_the_lock_held_until_the_holds_thread_has_committed(bank, uvicorn):
    with bank.paused("commit", send_by_hand, uvicorn, "async") as browser:
        browser.close()
        eventually(lambda: uvicorn.get("/cancels/1").text == "1")
        second = bank.deposit(uvicorn, "async")
        await_queue(bank.locks, LOCK, 1)
    assert second.result() == "done" and bank.balance() == 2
    eventually(lambda: not bank.connections())


def test_async_and_sync_views_exclude_each_other_and_leave_no_connection(bank, gunicorn, uvicorn):
    views = [(gunicorn, "right"), (uvicorn, "async")] * 15
    assert set(results(*[bank.deposit(*each) for each in views])) == {"done"}
    assert bank.balance() == 30
    eventually(lambda: not bank.connections())


def test_django_does_not_close_the_connection_of_the_holds_thread(bank, uvicorn):
    eventually(lambda: not bank.connections())
    assert bank.deposit(uvicorn, "unclosed").result() == "done"
    time.sleep(0.2)  # Django cleans up after it has sent the response.
    assert bank.connections() == 1
    assert uvicorn.get("/close/1").status_code == 200


def test_locking_the_name_again_in_the_holds_thread_is_refused(bank, uvicorn):
    assert bank.deposit(uvicorn, "locks_again").result() == "DeadlockError"


def test_djangos_own_test_runner_needs_no_redis(project, server):
    command = [sys.executable, "-m", "django", "test", "--settings", "bank.settings_test"]
    result = subprocess.run(command, capture_output=True, text=True, **project)
    assert result.returncode == 0 and "Ran 3 tests" in result.stderr, result.stderr
    assert not server.redis.keys("*account*")
