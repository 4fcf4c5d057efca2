"""Finds the series that perfbot's own runs of a pytest or asv suite add to that suite's imported results."""

import json
from collections import defaultdict

from perfbot.history.stored import Catalog, StoredSeries
from perfbot.measure.machine import default_name
from perfbot.store import Store
from perfbot.text.names import same_case

# The parameters that importers add, to keep a test matrix apart.
ADDED = ("python", "environment", "machine")


def link(store: Store, found: Catalog) -> None:
    """Give an imported series its successor. Of several environments, only that of the same Python has one."""
    candidates = {key: entry for key, entry in found.items() if entry.params.keys() & ADDED[:2]}
    if not candidates:
        return
    latest = {(run.machine, run.source == "import"): run for run in store.runs()}
    measured = store.measured_series()
    own = defaultdict(list)
    for key, entry in found.items():
        for name in (key.case, _by_params(entry)) if measured.intersection(entry.rows) else ():
            own[name, key.unit].append(key)
    sources = defaultdict(list)
    for key, entry in candidates.items():
        if entry.successor or measured.intersection(entry.rows):
            continue
        hardware = json.loads(latest[key.machine, True].hardware)
        usual = default_name(hardware["cpu"] or "", hardware["cores"] or 0)
        for later in {later for name in _names(entry) for later in own[name, key.unit]}:
            # A GPU's name comes first in a machine's, and the other tools do not record it.
            is_same_machine = later.machine == key.machine or f"-{later.machine}".endswith(f"-{usual}")
            if is_same_machine and later.metric in (key.metric, "value"):
                sources[later].append(key)
    for later, keys in sources.items():
        keys = [key for key in keys if key.machine == later.machine] or keys
        libraries = json.loads(latest[later.machine, False].libraries)
        python = ".".join(libraries.get("python", "").split(".")[:2])
        first, *others = [key for key in keys if python in _environment(found[key])] or keys
        if not others and (not found[first].successor or first.machine == later.machine):
            found[first].successor = later


def _environment(entry: StoredSeries) -> str:
    return str(entry.params.get("python") or entry.params.get("environment"))


def _names(entry: StoredSeries) -> list[str]:
    """Return what perfbot's own runs may call an imported case."""
    if "environment" not in entry.params:
        return [same_case(entry.benchmark)]
    return [same_case(entry.id.replace(f",{entry.params['environment']}]", "]")), _by_params(entry, ADDED)]


def _by_params(entry: StoredSeries, without: tuple[str, ...] = ()) -> str:
    pairs = sorted(f"{name}={value}" for name, value in entry.params.items() if name not in without)
    return f"{entry.benchmark} {pairs}"
