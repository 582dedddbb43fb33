"""Measurements of the rate limiter. Each gets a fresh server, and returns a table."""
