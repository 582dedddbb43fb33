"""The order in which `make test` hands tests to its workers.

Some files keep the cores busy, and others only wait. In the order of the files, all workers would
do the same at once: first starve each other, then leave the cores idle. So each file's tests are
spread evenly over the run. An `xdist_group` runs as one long piece, so the groups are spread over
the first half, where none can hold up the end.

It applies with `--no-loadscope-reorder`, without which xdist would start all groups at once.
"""

from collections import defaultdict

import pytest


@pytest.hookimpl(wrapper=True)  # After tests/selection.py has taken its slice.
def pytest_collection_modifyitems(config, items):
    result = yield
    if not config.getoption("loadscopereorder", True):
        items[:] = interleaved(items)
    return result


def interleaved(items):
    files, groups = defaultdict(list), defaultdict(list)
    for item in items:
        if mark := item.get_closest_marker("xdist_group"):
            groups[mark.args].append(item)
        else:
            files[item.path].append(item)
    share_of_run = {}  # That has passed when the test is due.
    for tests in files.values():
        share_of_run |= {test: (n + 0.5) / len(tests) for n, test in enumerate(tests)}
    for n, tests in enumerate(groups.values()):
        share_of_run |= dict.fromkeys(tests, n / len(groups) / 2)
    return sorted(items, key=share_of_run.get)
