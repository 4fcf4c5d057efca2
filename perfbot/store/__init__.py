"""Run files, and the SQLite index over them."""

from perfbot.store.store import Store

__all__ = ["Store"]
