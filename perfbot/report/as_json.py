"""The JSON reports: the records, plus the summaries that are derived from them."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from perfbot.records import FORMAT, Comparison, Run, to_json
from perfbot.report.merge import Merged, merge
from perfbot.report.sweeps import sweeps


def run(result: Run) -> str:
    cases = tuple(
        replace(
            case, metrics={name: replace(one, samples=(), levels=()) for name, one in case.metrics.items()}
        )
        for case in result.cases
    )
    return to_json({**msgspec.to_builtins(replace(result, cases=cases)), "sweeps": sweeps(cases)})


def comparisons(results: Sequence[Comparison]) -> str:
    parts = [_comparison(merged) for merged in merge(results)]
    return to_json(parts[0] if len(parts) == 1 else {"format": FORMAT, "comparisons": parts})


def _comparison(merged: Merged) -> dict[str, Any]:
    comparison = merged.comparison
    if merged.missing_shards and comparison.shard is None:
        # Read back, this file must not pass for a whole comparison.
        warnings = (*comparison.warnings, f"{merged.missing.capitalize()}.")
        comparison = replace(comparison, interrupted=True, warnings=warnings)
    return {
        **msgspec.to_builtins(comparison),
        "missing_shards": merged.missing_shards,
        "sweeps": sweeps(comparison.cases),
    }
