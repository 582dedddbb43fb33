"""OpenTelemetry spans and metrics for every client of the process. Needs the `otel` extra."""

import atexit
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

try:
    from opentelemetry import metrics, trace
    from opentelemetry.instrumentation.instrumentor import BaseInstrumentor
    from opentelemetry.instrumentation.utils import is_instrumentation_enabled
except ImportError as error:
    raise ImportError(
        "redlock_py.otel needs the 'otel' extra of redlock-toolkit: "
        "pip install opentelemetry-instrumentation"
    ) from error

from redlock_py import __version__
from redlock_py.api import process
from redlock_py.api.reporting import primitive_of
from redlock_py.core import events
from redlock_py.core.session import all_sessions
from redlock_py.info import Event

# The SDK's own bounds are made for milliseconds.
BOUNDS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 1800, 3600)
SPANS = {
    **dict.fromkeys(("acquired", "busy", "unavailable"), "wait"),
    **dict.fromkeys(("released", "lost"), "hold"),
}

ERRORS = {"lost": "redlock_py.LockLost", "unavailable": "redlock_py.Unavailable"}


class RedlockInstrumentor(BaseInstrumentor):
    """`instrument()` takes a `tracer_provider` and a `meter_provider`, or uses the global ones."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def _instrument(self, **keywords: Any) -> None:
        scope = ("redlock_py", __version__)
        self._tracer = trace.get_tracer(*scope, keywords.get("tracer_provider"))
        meter = metrics.get_meter(*scope, keywords.get("meter_provider"))
        self._durations = {
            part: meter.create_histogram(
                f"redlock.{part}.duration", "s", text, explicit_bucket_boundaries_advisory=BOUNDS
            )
            for part, text in (("wait", "Time waited for a lock"), ("hold", "Time a lock was held"))
        }
        self._counters = {
            "lost": meter.create_counter("redlock.losses", "{hold}", "Holds that were lost"),
            "renewal_failed": meter.create_counter(
                "redlock.renewal_failures", "{hold}", "Holds whose renewals began to fail"
            ),
        }
        meter.create_observable_up_down_counter(
            "redlock.holds", [self._holds], "{hold}", "Names held now"
        )
        meter.create_observable_up_down_counter(
            "redlock.waiters", [self._waiters], "{waiter}", "Calls waiting now"
        )
        self._primitives = {"lock"}  # Those seen so far, so that each count goes back to 0.
        events.everywhere.append(self._record)
        atexit.register(process.flush_events)  # Before the SDK's handler, which was there first.

    def _uninstrument(self, **keywords: Any) -> None:
        atexit.unregister(process.flush_events)
        process.flush_events()
        events.everywhere.remove(self._record)

    def _record(self, event: Event) -> None:
        """Runs in a copy of the caller's context, so the caller's span is the parent."""
        if event.primitive is None or not is_instrumentation_enabled():
            return
        labels = {"redlock.primitive": event.primitive}
        if counter := self._counters.get(event.kind):
            counter.add(1, labels)
        if part := SPANS.get(event.kind):
            labels["redlock.outcome"] = event.kind
            if error := ERRORS.get(event.kind):
                labels["error.type"] = error
            self._durations[part].record(event.seconds, labels)
            details = {"name": event.name, "where": event.where, "reason": event.reason}
            span = self._tracer.start_span(
                f"redlock {part}",
                attributes=labels | {f"redlock.{k}": v for k, v in details.items() if v},
                start_time=int((event.time - event.seconds) * 1e9),
            )
            if error:
                span.set_status(trace.StatusCode.ERROR, event.reason)
            span.end(int(event.time * 1e9))

    def _holds(self, options: object) -> Iterable[metrics.Observation]:
        claims = (claim for each in all_sessions() for claim in each.held())
        return self._count(primitive_of(claim.target) for claim in claims)

    def _waiters(self, options: object) -> Iterable[metrics.Observation]:
        primitives: list[str] = []
        for session in all_sessions():
            waiters, turns = session.wait_queue.waiters.copy(), session.turns.by_id.copy()
            primitives += (primitive_of(each.claim.target) for each in waiters.values())
            primitives += (each.primitive for each in turns.values() if each.line)
        return self._count(primitives)

    def _count(self, primitives: Iterable[str]) -> Iterable[metrics.Observation]:
        if self._record not in events.everywhere:  # An instrument cannot be taken back.
            return ()
        counts = Counter(primitives)
        self._primitives |= counts.keys()
        return [
            metrics.Observation(counts[each], {"redlock.primitive": each})
            for each in self._primitives
        ]
