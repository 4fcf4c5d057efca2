"""Finds what on this machine will spoil a measurement."""
