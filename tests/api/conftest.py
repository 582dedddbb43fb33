import pytest

from redlock_py import Client


@pytest.fixture(params=["redis", "fakeredis"])
def make(request):
    if request.param == "fakeredis":
        return lambda kind: kind.embedded()
    return lambda kind: kind(request.getfixturevalue("server").url)


@pytest.fixture
def client(make):
    with make(Client) as client:
        yield client
