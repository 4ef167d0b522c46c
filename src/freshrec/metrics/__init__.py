"""Prometheus metrics of the worker and the reader."""
