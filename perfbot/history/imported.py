"""Finds the series that perfbot's own runs of a pytest or asv suite add to that suite's imported results."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from perfbot.history.stored import Catalog, StoredSeries
from perfbot.measure.machine import default_name
from perfbot.store import Store
from perfbot.text.names import same_case

# The parameters that importers add, to keep a test matrix apart.
ADDED = ("python", "environment", "machine")


def link(store: Store, found: Catalog) -> None:
    """Gives an imported series its successor. Of several environments, only that of the same Python has one."""
    if not any(f'"{name}"' in key.params for key in found for name in ADDED[:2]):
        return
    latest = {(run.machine, run.source == "import"): run for run in store.runs()}
    measured = store.measured_series()
    own, imported = defaultdict(list), []
    for key, entry in found.items():
        params = json.loads(entry.params)
        if measured.intersection(entry.rows):
            for name in (key.case, _by_params(entry.benchmark, params)):
                own[name, key.unit].append(key)
        elif not entry.successor and params.keys() & ADDED[:2]:
            imported.append((key, entry, params))
    sources = defaultdict(list)
    for key, entry, params in imported:
        hardware = json.loads(latest[key.machine, True].hardware)
        usual = default_name(hardware.get("cpu") or "", hardware.get("cores") or 0)
        for later in {later for name in _names(entry, params) for later in own.get((name, key.unit), ())}:
            # A GPU's name comes first in a machine's, and the other tools do not record it.
            is_same_machine = later.machine == key.machine or f"-{later.machine}".endswith(f"-{usual}")
            if is_same_machine and later.metric in (key.metric, "value"):
                sources[later].append((key, str(params.get("python") or params.get("environment"))))
    for later, keys in sources.items():
        keys = [one for one in keys if one[0].machine == later.machine] or keys
        libraries = json.loads(latest[later.machine, False].libraries)
        python = ".".join(libraries.get("python", "").split(".")[:2])
        keys = [one for one in keys if python in one[1]] or keys
        if len(keys) == 1 and (not found[keys[0][0]].successor or keys[0][0].machine == later.machine):
            found[keys[0][0]].successor = later


def _names(entry: StoredSeries, params: Mapping[str, Any]) -> Iterator[str]:
    if "environment" not in params:
        yield same_case(entry.benchmark)
        return
    yield same_case(entry.id.replace(f",{params['environment']}]", "]"))
    yield _by_params(entry.benchmark, {name: one for name, one in params.items() if name not in ADDED})


def _by_params(benchmark: str, params: Mapping[str, Any]) -> str:
    return f"{benchmark} {sorted((name, str(value)) for name, value in params.items())}"
