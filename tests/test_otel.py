"""The instrumentor, with the real SDK."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import threading

import pytest
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, Sum
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from redlock_py import Client, LockLost, Unavailable
from redlock_py.api.process import flush_events
from redlock_py.otel import RedlockInstrumentor
from tests.support import eventually
from tests.support.docs import ROOT
from tests.support.stage import await_waiters


class Telemetry:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracing = TracerProvider()
        self.tracing.add_span_processor(SimpleSpanProcessor(self.exporter))

    def spans(self):
        flush_events()
        return self.exporter.get_finished_spans()

    def points(self, name):
        flush_events()
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [p for each in scope.metrics if each.name == name for p in each.data.data_points]


@pytest.fixture
def telemetry():
    found = Telemetry()
    meters = MeterProvider([found.reader])
    RedlockInstrumentor().instrument(tracer_provider=found.tracing, meter_provider=meters)
    yield found
    if RedlockInstrumentor().is_instrumented_by_opentelemetry:
        RedlockInstrumentor().uninstrument()


def test_a_wait_and_a_hold_are_spans_under_the_callers(real, telemetry):
    client, request = real.client(), telemetry.tracing.get_tracer("app").start_as_current_span("r")
    parent = real.me.run(request.__enter__)._subject
    with client.fair_lock("order:7"), client.fair_lock("order:7"):
        pass
    real.me.run(lambda: request.__exit__(None, None, None))
    wait, hold = (span for span in telemetry.spans() if span.name != "r")
    assert (wait.name, hold.name) == ("redlock wait", "redlock hold")
    assert wait.parent == hold.parent == parent.get_span_context()
    assert wait.start_time < wait.end_time < hold.end_time and hold.status.is_ok
    assert re.fullmatch(r"actors\.py:\d+", wait.attributes["redlock.where"])
    assert dict(hold.attributes) == {
        "redlock.where": wait.attributes["redlock.where"],
        "redlock.name": "order:7",
        "redlock.primitive": "fair_lock",
        "redlock.outcome": "released",
    }


def test_metrics_count_holds_waiters_and_losses_with_no_names(real, proxy, telemetry):
    client = real.client(proxy.url)
    with pytest.raises(LockLost), client.semaphore("order:7", 1, ttl=0.9) as hold:
        real.other(client.semaphore("order:7", 1)).soon.acquire(timeout=60)
        await_waiters(client, 1)
        for gauge in ("redlock.holds", "redlock.waiters"):
            values = {p.attributes["redlock.primitive"]: p.value for p in telemetry.points(gauge)}
            assert values["semaphore"] == 1
        proxy.go_down()
        hold.wait_lost()
    for counter in ("redlock.losses", "redlock.renewal_failures"):
        assert [point.value for point in telemetry.points(counter)] == [1]
    (held,) = telemetry.points("redlock.hold.duration")
    assert held.sum > 0.5 and telemetry.points("redlock.wait.duration")[0].count == 1
    assert "order:7" not in telemetry.reader.get_metrics_data().to_json()
    assert not telemetry.spans()[-1].status.is_ok


def test_waiters_that_hold_nothing_are_counted_too(real, telemetry):
    client = real.client()
    (limiter := client.rate_limiter("x", 1, 60)).spend()
    real.other(limiter).soon.spend(), real.other(client.latch("x", 1)).soon.wait()

    def waiting():
        points = telemetry.points("redlock.waiters")
        return {each.attributes["redlock.primitive"] for each in points if each.value}

    with client.lock("y"):  # So that the gauge has a point from the start.
        real.other(client.lock("y")).soon.wait_free()
        await_waiters(client, 3)
        eventually(lambda: waiting() == {"rate_limiter", "latch", "wait_free"})


def test_a_span_exists_once_its_block_has_ended_however_late_the_librarys_thread_is(
    real, telemetry
):
    def outcomes():
        return [
            each.attributes["redlock.outcome"] for each in telemetry.exporter.get_finished_spans()
        ]

    gate = threading.Event()
    client = real.client(on_event=lambda _: gate.wait(30))
    try:
        with client.lock("x"):
            pass
        assert outcomes() == ["acquired", "released"]
        with pytest.raises(LockLost), client.lock("x"):
            assert not real.other(client.lock("x")).acquire(blocking=False)
            client.force_release("x")
        client.rate_limiter("x", 1, 1).spend()
        assert outcomes()[2:] == ["busy", "acquired", "lost", "acquired"]
    finally:
        gate.set()


def test_a_suppressed_call_leaves_no_span(server, telemetry):
    with Client(server.url) as client:
        with suppress_instrumentation(), client.lock("hidden"):
            pass
        with client.lock("shown"):
            pass
    assert {each.attributes["redlock.name"] for each in telemetry.spans()} == {"shown"}


def test_a_failure_has_its_error_type(real, proxy, telemetry):
    client = real.client(proxy.url)
    with pytest.raises(LockLost), client.lock("x"):
        client.force_release("x")
    proxy.go_down()
    with pytest.raises(Unavailable):
        client.lock("x").acquire(blocking=False)
    types = [each.attributes.get("error.type") for each in telemetry.spans()]
    assert types == [None, "redlock_py.LockLost", "redlock_py.Unavailable"]
    (held,) = telemetry.points("redlock.hold.duration")
    assert held.attributes["error.type"] == "redlock_py.LockLost"


def test_holds_and_waiters_can_be_added_up_and_have_the_label_of_their_spans(real, telemetry):
    client = real.client()
    with client.multi_lock("x", "y"):
        real.other(client.multi_lock("x", "y")).soon.acquire()
        await_waiters(client, 1)
        (scope,) = telemetry.reader.get_metrics_data().resource_metrics[0].scope_metrics
        sums = {each.name: each.data for each in scope.metrics}
        for name, count in (("redlock.holds", 2), ("redlock.waiters", 1)):
            assert isinstance(sums[name], Sum) and not sums[name].is_monotonic
            points = [(*p.attributes.values(), p.value) for p in sums[name].data_points if p.value]
            assert points == [("multi_lock", count)]


def test_uninstrument_ends_it(real, telemetry):
    client = real.client()
    with client.lock("x"):
        pass
    RedlockInstrumentor().uninstrument()
    with client.lock("x"):
        pass
    assert len(telemetry.spans()) == 2


def test_opentelemetry_instrument_finds_it(server):
    code = "import sys, redlock_py\nwith redlock_py.Client(sys.argv[1]).lock('x'): pass"
    launcher = os.path.join(sysconfig.get_path("scripts"), "opentelemetry-instrument")
    exporters = "--traces_exporter console --metrics_exporter console --logs_exporter none"
    command = [launcher, *exporters.split(), sys.executable, "-c", code, server.url]
    output = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout
    names = set(map(json.loads, re.findall(r'"name": ("redlock[ .].*"),', output)))
    assert names >= {"redlock wait", "redlock hold", "redlock.hold.duration", "redlock.holds"}
