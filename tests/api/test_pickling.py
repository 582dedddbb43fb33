"""A client that a task refers to arrives in the task's process."""

import asyncio
import gc
import multiprocessing
import operator
import pickle
import uuid
from concurrent.futures import ProcessPoolExecutor

import pytest
import redis

import redlock_py.asyncio
from redlock_py import Client, Redlock


def copy(client):
    return pickle.loads(pickle.dumps(client))


def test_a_copy_has_the_arguments_and_none_of_the_holds(server):
    with Client(server.url, prefix="app", ttl=500) as client, client.lock("x"):
        with copy(client) as other, other.lock("y") as hold:
            assert hold.remaining > 400 and client.lock("y").locked()
            assert not other.lock("x").acquire(blocking=False)


def test_copies_in_one_process_are_one_client_until_it_is_closed(server):
    client, stranger = Client(server.url), Client(server.url)
    first = id(copy(client))
    gc.collect()
    with copy(client) as same, same.lock("x"):
        assert id(same) == first and copy(same) is same is not copy(stranger)
        assert copy(client).lock("x").owned()
    with copy(client) as fresh:
        assert fresh is not same and not fresh.lock("x").locked()


def test_a_quorum_and_an_asyncio_client_are_copied_too(server, nodes):
    async def take(client):
        async with client, client.lock("x") as hold:
            return hold.token

    assert asyncio.run(take(copy(redlock_py.asyncio.Client(server.url))))
    with copy(Redlock(tuple(each.url for each in nodes), max_ttl=7)) as client:
        with client.lock("x") as hold:
            assert 0 < hold.remaining < 7


def test_a_worker_process_uses_it_but_refuses_one_of_an_embedded_server(server):
    with Client(server.url) as client, client.lock("x") as hold:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seen = pool.submit(operator.methodcaller("inspect", "x"), client).result()
            assert seen.holders[0].token == hold.token
            private = pickle.dumps(Client(f"embedded://{uuid.uuid4()}"))
            with pytest.raises(TypeError, match="private to one process"):
                pool.submit(pickle.loads, private).result()


class Service:
    def __init__(self, kind, url):
        self.events = []
        self.client = kind(url, on_event=self.hear)

    def hear(self, event):
        self.events.append(event.kind)


@pytest.mark.parametrize("whole", [True, False])
def test_its_listener_may_belong_to_the_object_that_it_belongs_to(real, whole):
    original = Service(real.library.Client, real.server.url)
    service = copy(original) if whole else copy(original.client)._on_event.__self__
    with real.me(service.client) as client, client.lock("x"):
        pass
    assert (service.events, original.events) == (["acquired", "released"], [])


class Subclass(Client):
    def __init__(self):
        super().__init__("redis://localhost")


def test_a_subclass_that_could_not_be_made_again_is_refused_at_once():
    with pytest.raises(TypeError, match="Subclass has its own __init__"):
        pickle.dumps(Subclass())


def test_a_client_that_was_not_made_from_a_url_says_why_it_cannot_be_pickled():
    for client in (Client(redis.Redis()), Client.embedded()):
        with pytest.raises(TypeError, match="pass the URL"):
            pickle.dumps(client)
