"""Which series the store holds, which of them are one, and their rows."""

import difflib
import json
import logging
import re
from collections.abc import Mapping, Set
from dataclasses import replace
from pathlib import Path

from perfbot import settings
from perfbot.errors import PerfbotError, suggest
from perfbot.history import imported
from perfbot.history.stored import Catalog, SeriesKey, StoredSeries
from perfbot.store import Store
from perfbot.text.names import same_case
from perfbot.units import direction_keys

log = logging.getLogger(__name__)


class Query:
    """A project's stored series, and those among them that the filters keep."""

    def __init__(
        self, root: Path, keyword: str | None = None, metric: str | None = None, machine: str | None = None
    ) -> None:
        self.config = settings.load(root)
        self.store = Store(root)
        self.stored = _load(self.store, self.config)
        self.wanted = _matching(self.stored, keyword, metric, machine)
        self.keyword = keyword or ""
        self.machine = machine

    def with_other_names(self) -> Catalog:
        """Return the wanted series, and all that `renames` links them to."""
        last = {key: _names(self.stored, key)[-1] for key in self.stored}
        wanted = {last[key] for key in self.wanted}
        return {key: entry for key, entry in self.stored.items() if last[key] in wanted}


def _load(store: Store, config: settings.Settings) -> Catalog:
    """A series comes before its successor."""
    found: Catalog = {}
    for row in store.series():
        key = SeriesKey(same_case(row["case_id"]), row["metric"], row["machine"], row["unit"])
        stored = None if row["higher_is_better"] is None else bool(row["higher_is_better"])
        entry = StoredSeries(
            row["case_id"],
            row["benchmark"],
            row["variant"],
            json.loads(row["params"]),
            bool(row["exact"]),
            stored,
        )
        if earlier := found.get(key):
            entry.rows = earlier.rows
            entry.exact &= earlier.exact
            if stored is None:
                entry.higher_is_better = earlier.higher_is_better
        entry.rows.append(row["id"])
        found[key] = entry
    if found:
        _link_renames(found, config.renames)
        imported.link(store, found)
        _set_directions(found, config.directions)
    return dict(sorted(found.items(), key=lambda item: -len(_names(found, item[0]))))


def _link_renames(found: Catalog, renames: Mapping[str, str]) -> None:
    if not all(map(str.strip, renames.values())):
        raise PerfbotError("The setting `renames` has an empty new name. Give the benchmark's name.")
    names = {name for entry in found.values() for name in (same_case(entry.id), entry.benchmark)}
    renames = {same_case(old): new for old, new in renames.items()}
    _warn_of_typos("renames", renames.keys(), names.union(map(same_case, renames.values())))
    # A new name with no results is fine just after a rename, unless results go by a name very like it.
    others = {name.casefold(): name for name in names - renames.keys()}
    for new in {new for new in renames.values() if "[" not in new} - names - renames.keys():
        for near in difflib.get_close_matches(new.casefold(), others, n=1, cutoff=0.8):
            log.warning("`renames` leads to %r, which has no results. Did you mean %r?", new, others[near])
    waiting = list(found)
    for key in waiting:
        entry = found[key]
        benchmark, case_id = _renamed(entry, renames)
        successor = key._replace(case=same_case(case_id))
        if successor not in found:
            found[successor] = replace(entry, id=case_id, benchmark=benchmark, rows=[])
            waiting.append(successor)
        if successor != key:
            entry.successor = successor


def _renamed(entry: StoredSeries, renames: Mapping[str, str]) -> tuple[str, str]:
    """The new benchmark and id. A benchmark's new name may add parameters, as in "Chat[batch_size=1]"."""
    new = renames.get(same_case(entry.id)) or renames.get(entry.benchmark)
    if not new:
        return entry.benchmark, entry.id
    if same_case(entry.id) in renames:
        keeps_name = new.startswith(f"{entry.benchmark}[")
        return entry.benchmark if keeps_name else new.partition("[")[0], new
    benchmark, _, added = new.removesuffix("]").partition("[")
    if "=" not in added:
        return new, entry.id.replace(entry.benchmark, new, 1)
    own = entry.id.removeprefix(entry.benchmark)[1:-1]
    lacking = [one for one in re.split(", *", added) if f",{one.partition('=')[0]}=" not in f",{own}"]
    return benchmark, f"{benchmark}[{','.join([own, *lacking])}]"


def _names(found: Catalog, key: SeriesKey) -> list[SeriesKey]:
    """Return a series and its successors, oldest first."""
    chain = [key]
    while successor := found[chain[-1]].successor:
        if successor in chain:
            raise PerfbotError(
                f"The setting `renames` goes round in a circle at {key.case!r}. Remove one entry."
            )
        chain.append(successor)
    return chain


def _warn_of_typos(setting: str, keys: Set[str], known: Set[str]) -> None:
    for key in sorted(keys - known):
        log.warning("`%s` has %r, which matches no stored result. %s", setting, key, suggest(key, known))


def _set_directions(found: Catalog, directions: Mapping[str, str]) -> None:
    known: set[str] = set()
    for key, entry in found.items():
        narrowest_first = direction_keys(entry.id, entry.benchmark, key.metric, key.unit)
        known.update(narrowest_first)
        if name := next((name for name in narrowest_first if name in directions), None):
            entry.higher_is_better = directions[name] == "higher"
    _warn_of_typos("directions", directions.keys(), known)


def _matching(found: Catalog, keyword: str | None, metric: str | None, machine: str | None) -> set[SeriesKey]:
    """A filter that matches nothing gets a warning with the nearest name."""
    keys = set(found)
    if keys and keyword:
        keys = {key for key in keys if keyword in found[key].id}
        if not keys:
            benchmarks = {entry.benchmark for entry in found.values()}
            log.warning("No stored case has %r in its id. %s", keyword, suggest(keyword, benchmarks))
    for name, wanted in (("metric", metric), ("machine", machine)):
        if keys and wanted:
            known = {getattr(key, name) for key in keys}
            keys = {key for key in keys if getattr(key, name) == wanted}
            if not keys:
                log.warning("No matching case has the %s %r. %s", name, wanted, suggest(wanted, known))
    return keys
