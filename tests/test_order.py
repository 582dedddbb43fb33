"""The order of `make test`."""

from types import SimpleNamespace

from tests.order import interleaved


class Item:
    def __init__(self, path, number, group=None):
        self.path, self.name = path, f"{path}{number}"
        self.get_closest_marker = lambda _: group and SimpleNamespace(args=(group,))


def order_of(*items):
    return " ".join(item.name for item in interleaved(items))


def test_each_file_is_spread_over_the_whole_run():
    items = [Item(path, n) for path, count in [("a", 4), ("b", 2)] for n in range(count)]
    assert order_of(*items) == "a0 b0 a1 a2 b1 a3"


def test_groups_stay_whole_and_start_apart_in_the_first_half():
    grouped = [Item(path, n, group=path) for path in "gh" for n in range(2)]
    assert order_of(*(Item("a", n) for n in range(4)), *grouped) == "g0 g1 a0 h0 h1 a1 a2 a3"
