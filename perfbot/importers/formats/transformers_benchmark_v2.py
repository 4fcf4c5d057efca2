"""transformers' benchmark_v2: a list of scenarios or, in later versions, an object keyed by configuration.

What it uploads is JSON Lines, with one of that object's values on each line.
"""

from typing import Any

from msgspec import Struct, field

from perfbot.importers.dates import parse_moment
from perfbot.importers.document import SourceFile, shaped
from perfbot.importers.model import UNNAMED_MACHINE, Batch, ImportedFile, describe, series_of
from perfbot.records import Machine

NAME = "transformers-benchmark-v2"
METRICS = {
    "latency": "latency",
    "e2e_latency": "latency",
    "time_to_first_token": "time_to_first_token",
    "tokens_per_second": "throughput",
    "time_per_output_token": "per_token_latency",
    "inter_token_latency": "per_token_latency",
}
# The settings that change what is measured, unlike the number of iterations.
PARAMS = (
    *("model_id", "device", "torch_dtype", "batch_size", "sequence_length", "num_tokens_to_generate"),
    *("attn_implementation", "sdpa_backend", "compile_mode", "kernelize", "continuous_batching", "tp_plan"),
    "compile_options",
)


class Hardware(Struct):
    gpu_name: str | None = None
    cpu_count: int | None = None
    python_version: str | None = None
    torch_version: str | None = None
    cuda_version: str | None = None


class Metadata(Struct):
    timestamp: str | None = None
    commit_id: str | None = None
    branch_name: str | None = None
    model_id: str | None = None
    success: bool = True
    hardware_info: Hardware | None = None
    config: dict[str, Any] = {}


class ScenarioSamples(Struct):
    measurements: list[float] = []
    mean: float | None = None
    median: float | None = None
    std: float | None = None
    unit: str | None = None


class Scenario(Struct):
    measurements: dict[str, Any] | None
    scenario_name: str | None = None
    metadata: Metadata = field(default_factory=Metadata)
    config: dict[str, Any] = {}


class Scenarios(Struct):
    model_name: str
    benchmark_scenarios: list[Scenario]


def recognises(document: SourceFile) -> bool:
    first = next(iter(_keyed(document).values()), None)
    keyed = isinstance(first, dict) and {"metadata", "measurements", "config"} <= first.keys()
    return keyed or "benchmark_scenarios" in document.json


def read(document: SourceFile, reading: ImportedFile) -> None:
    if "benchmark_scenarios" in document.json:
        data = shaped(document.json, Scenarios)
        for scenario in data.benchmark_scenarios:
            _add(reading, data.model_name, scenario)
    else:
        for scenario in shaped(_keyed(document), dict[str, Scenario]).values():
            _add(reading, scenario.metadata.model_id or "", scenario)


def _keyed(document: SourceFile) -> dict[str, Any]:
    """JSON Lines of a single line are plain JSON."""
    return {"line 1": document.json} if "measurements" in document.json else document.json


def _add(reading: ImportedFile, benchmark: str, scenario: Scenario) -> None:
    metadata = scenario.metadata
    if not metadata.success or not scenario.measurements:
        return reading.leave_out("scenarios that failed", scenario.scenario_name or benchmark)
    config = scenario.config or metadata.config
    if isinstance(compiled := config.get("compile_kwargs"), dict):
        config = {**config, "compile_mode": compiled.get("mode") or "default"}
        config["compile_options"] = {key: one for key, one in compiled.items() if key != "mode" and one}
    params = {"scenario": scenario.scenario_name, **{key: config.get(key) for key in PARAMS}}
    params = {key: value for key, value in params.items() if value}
    variant = str(config["variant"]) if config.get("variant") else None
    batch = _batch(metadata)
    for key, raw in scenario.measurements.items():
        name = key.removesuffix("_seconds")
        if name not in METRICS and not (isinstance(raw, dict) and "unit" in raw):
            if raw:
                reading.leave_out("fields that are not timings, such as outputs and GPU monitoring", key)
            continue
        found = shaped(raw if isinstance(raw, dict) else {"measurements": raw or []}, ScenarioSamples)
        unit = found.unit or ("tokens/s" if name == "tokens_per_second" else "s")
        statistics = describe(found.measurements) or {"mean": found.mean, "stdev": found.std}
        value = found.median if found.median is not None else statistics.get("value", found.mean)
        series = series_of(benchmark, unit, params, variant=variant, metric=METRICS.get(name, name))
        reading.add(batch, series, value, statistics)


def _batch(metadata: Metadata) -> Batch:
    hardware = metadata.hardware_info or Hardware()
    gpu = hardware.gpu_name if hardware.gpu_name not in ("unknown", "") else None
    cores = f"{hardware.cpu_count} cores" if hardware.cpu_count else UNNAMED_MACHINE.name
    return Batch(
        commit=(metadata.commit_id or "").removeprefix("unknown"),
        measured_at=parse_moment(metadata.timestamp),
        machine=Machine(name=gpu or cores, accelerators=(gpu,) if gpu else ()),
        libraries={
            "python": hardware.python_version,
            "torch": hardware.torch_version,
            "cuda": hardware.cuda_version,
        },
        branch=metadata.branch_name,
    )
