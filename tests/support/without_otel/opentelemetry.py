"""Hides OpenTelemetry from a process that has this folder on its path."""

raise ModuleNotFoundError("No module named 'opentelemetry'", name="opentelemetry")
