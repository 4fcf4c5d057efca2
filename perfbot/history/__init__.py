"""Stored runs as series along a branch, with their change points."""

from perfbot.history.query import recent, trend
from perfbot.history.records import ChangePoint, Drift, Mark, Point, Series, Trend

__all__ = ["ChangePoint", "Drift", "Mark", "Point", "Series", "Trend", "recent", "trend"]
