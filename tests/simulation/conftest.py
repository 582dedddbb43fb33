import pytest

from tests.simulation import World


@pytest.fixture
def world():
    with World() as world:
        yield world
