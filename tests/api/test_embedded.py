import asyncio
import uuid

import pytest

import redlock_py.asyncio
from redlock_py import Client, Redlock


@pytest.fixture
def url():
    return f"embedded://{uuid.uuid4()}"


def test_clients_of_one_name_share_a_server_on_both_faces(url):
    async def wait_for_it(release):
        async with redlock_py.asyncio.Client(url) as client:
            assert not await client.lock("x").acquire(False)
            asyncio.get_running_loop().call_later(0.05, release)
            return await client.lock("x").acquire(timeout=15)

    with Client(url) as one, Client(url) as two, Client(url + "2") as elsewhere:
        (lock := one.lock("x")).acquire()
        assert not two.lock("x").acquire(False) and elsewhere.lock("x").acquire(False)
        assert asyncio.run(wait_for_it(lock.hold.release))


def test_the_server_outlives_its_clients(url):
    for expected in (True, False):
        with Client(url) as client, client.once("job", 60) as hold:
            assert bool(hold) is expected


def test_a_quorum_can_be_embedded(url):
    urls = [f"{url}-{n}" for n in range(3)]
    with Redlock(urls) as one, Redlock(urls) as two, one.lock("x"):
        assert not two.lock("x").acquire(False)
