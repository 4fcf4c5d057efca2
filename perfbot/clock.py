"""Timestamps as perfbot stores them."""

from datetime import datetime, timezone


def timestamp(moment: datetime | None = None) -> str:
    """ISO 8601 in UTC, to the second, so that text order is time order. The default is now."""
    return (moment or datetime.now(timezone.utc)).astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
