"""A series as the store holds it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class SeriesKey(NamedTuple):
    # As `same_case` gives it.
    case: str
    metric: str
    machine: str
    unit: str


@dataclass
class StoredSeries:
    id: str
    benchmark: str
    variant: str | None
    params: dict[str, Any]
    exact: bool
    higher_is_better: bool | None
    # Its rows in the table `series`: one for each spelling and direction that was stored.
    rows: list[int] = field(default_factory=list)
    # The series that `renames` continues it in.
    successor: SeriesKey | None = None


Catalog = dict[SeriesKey, StoredSeries]
