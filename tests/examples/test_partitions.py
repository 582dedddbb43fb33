"""The recipe for partitions, run by several processes. myapp.py logs their batches."""

import signal
from collections import Counter, namedtuple

import pytest

from tests.examples.conftest import TIMEOUT, edit
from tests.support import eventually

Batch = namedtuple("Batch", "time pid partition token lost")


@pytest.fixture
def server(start_server):
    return start_server()


class Stream:
    def __init__(self, folder, client):
        self._log, self._client = folder / "batches.log", client
        self._log.touch()

    @property
    def batches(self):
        lines = self._log.read_text().split("\n")[:-1]
        return sorted(Batch(*map(int, line.split())) for line in lines)

    def await_shares(self, workers, shares):
        """Wait until these workers have such shares, and have kept them for three more rounds."""
        before = len(self.batches)

        def settled():
            assert [each.poll() for each in workers] == [None] * len(workers)
            info = self._client.inspect("stream:partitions")
            holds = [(each.pid, each.item, each.token) for each in info.holders] if info else []
            counts = Counter(pid for pid, _, _ in holds)
            rounds = Counter(each[1:4] for each in self.batches[before:])
            shared = sorted(counts[each.pid] for each in workers) == shares
            return shared and all(rounds[hold] >= 3 for hold in holds)

        eventually(settled, TIMEOUT)

    def assert_exclusive(self):
        """Nobody believed in a hold once its successor had begun, or went on with a lost one."""
        latest = {}
        for batch in self.batches:
            if not batch.lost:
                assert batch.token >= latest.get(batch.partition, 0)
                latest[batch.partition] = batch.token
        assert sorted(latest) == list(range(12))
        late = Counter(each[1:4] for each in self.batches if each.lost)
        assert set(late.values()) <= {1}  # It can be lost just after its check.


@pytest.fixture
def stream(python, work, client, tmp_path):
    edit(tmp_path / "consumer.py", "ttl=10", "ttl=1.5")
    edit(tmp_path / "consumer.py", "time.sleep(1)", "time.sleep(0.2)")
    return Stream(tmp_path, client)


def test_partitions_are_shared_out_as_workers_join_stop_and_are_killed(python, stream, client):
    workers = [python("consumer.py")]
    stream.await_shares(workers, [12])
    workers += [python("consumer.py") for _ in range(4)]
    stream.await_shares(workers, [2, 2, 2, 3, 3])

    stopped = workers.pop(0)
    stopped.terminate()
    assert stopped.wait(TIMEOUT) == 0
    assert stopped.pid not in [each.pid for info in client.list() for each in info.holders]
    stream.await_shares(workers, [3, 3, 3, 3])

    for killed in workers[:3]:
        killed.kill()
    stream.await_shares(workers[3:], [12])
    stream.assert_exclusive()


def test_workers_join_again_after_a_freeze_an_outage_and_a_forced_release(
    python, stream, client, server, tmp_path, cleanup
):
    errors = tmp_path / "errors.log"
    stderr = cleanup.enter_context(errors.open("a"))
    workers = [python("consumer.py", stderr=stderr) for _ in range(2)]
    stream.await_shares(workers, [6, 6])
    workers[0].send_signal(signal.SIGSTOP)
    stream.await_shares(workers, [0, 12])
    workers[0].send_signal(signal.SIGCONT)
    stream.await_shares(workers, [6, 6])

    server.kill()
    before = errors.read_text().count("joining again")
    eventually(lambda: errors.read_text().count("joining again") >= before + 2, TIMEOUT)
    server.start()
    stream.await_shares(workers, [6, 6])
    stream.assert_exclusive()

    assert client.force_release("stream:partitions")
    stream.await_shares(workers, [6, 6])
    assert client.force_release("stream:workers")
    eventually(lambda: (info := client.inspect("stream:workers")) and info.holders[1:], TIMEOUT)
