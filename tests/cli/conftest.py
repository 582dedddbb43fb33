import pytest

from redlock_py import Client


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client
