"""Clocks, devices and memory. Runs inside the worker."""
