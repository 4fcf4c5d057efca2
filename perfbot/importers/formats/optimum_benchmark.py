"""optimum-benchmark's benchmark.json, and its bare benchmark_report.json."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from msgspec import Struct, field, structs

from perfbot.importers.document import SourceFile, neighbour, shaped
from perfbot.importers.model import UNNAMED_MACHINE, Batch, ImportedFile, series_of
from perfbot.records import Machine

NAME = "optimum-benchmark"
MEMORY = {
    "max_ram": "peak_memory",
    "max_allocated": "peak_device_memory",
    "max_reserved": "peak_reserved_memory",
    "max_process_vram": "peak_process_vram",
    "max_global_vram": "peak_global_vram",
}
# The backend's settings that make it another experiment.
BACKEND = (
    *("model", "device", "torch_dtype", "dtype", "attn_implementation"),
    *("quantization_scheme", "quantize", "torch_compile", "no_weights"),
    *("quantization_config", "cache_implementation", "torch_compile_config", "device_map", "tp_plan"),
    *("autocast_enabled", "autocast_dtype", "peft_type", "peft_config", "to_bettertransformer"),
    *("deepspeed_inference", "deepspeed_inference_config", "inter_op_num_threads", "intra_op_num_threads"),
    *("provider", "auto_optimization", "auto_quantization", "ov_config", "half", "engine_args"),
)
# Already in `new_tokens`, or no part of what is measured.
NOT_PARAMETERS = {"max_new_tokens", "min_new_tokens", "token", "trust_remote_code", "cache_dir"}


# A metric, its unit, its value and its statistics.
Figure = tuple[str, str, float | None, dict[str, Any] | None]


class Latency(Struct):
    unit: str = "s"
    values: list[float] | None = None
    count: int | None = None
    total: float | None = None
    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    stdev: float | None = None


class Rate(Struct):
    unit: str
    value: float | None


class Energy(Struct):
    total: float | None
    unit: str = "kWh"


class OptimumStage(Struct):
    """A stage, such as load, forward, prefill or decode. A metric that was not tracked is null."""

    latency: Latency | None = None
    throughput: Rate | None = None
    memory: dict[str, Any] | None = None
    energy: Energy | None = None
    efficiency: Rate | None = None


class OptimumScenario(Struct):
    input_shapes: dict[str, Any] | None = None
    generate_kwargs: dict[str, Any] | None = None
    forward_kwargs: dict[str, Any] | None = None
    call_kwargs: dict[str, Any] | None = None
    new_tokens: int | None = None


class OptimumConfig(Struct):
    name: str | None = None
    backend: dict[str, Any] = {}
    scenario: OptimumScenario = field(default_factory=OptimumScenario)
    environment: dict[str, Any] = {}


def recognises(document: SourceFile) -> bool:
    report = document.json.get("report", document.json)
    targets = report.values() if isinstance(report, dict) else ()
    return any(isinstance(one, dict) and {"latency", "throughput", "memory"} <= one.keys() for one in targets)


def read(document: SourceFile, reading: ImportedFile) -> None:
    data = document.json
    config = shaped(data.get("config") or _config_beside(document), OptimumConfig)
    params = _params(config)
    if not params:
        reading.warnings.append(
            "a bare report does not say what was measured, so all such reports share their series; "
            "import benchmark.json instead, or keep benchmark_config.json beside the report"
        )
    # The commits in `environment` are those of the libraries, not the user's.
    batch = Batch(
        machine=_machine(config.environment),
        libraries={
            key.removesuffix("_version"): value
            for key, value in config.environment.items()
            if key.endswith("_version")
        },
    )
    for name, target in shaped(data.get("report", data), dict[str, OptimumStage | None]).items():
        for metric, unit, value, statistics in _figures(target or OptimumStage()):
            reading.add(batch, series_of(name, unit, params, metric=metric), value, statistics)


def _config_beside(document: SourceFile) -> dict[str, Any]:
    """A bare report's configuration, which optimum-benchmark saves in the same folder."""
    whole = neighbour(document.path.with_name("benchmark.json"))
    if whole.get("report") == document.json and whole.get("config"):
        return whole["config"]
    return neighbour(document.path.with_name("benchmark_config.json"))


def _figures(stage: OptimumStage) -> Iterator[Figure]:
    if latency := stage.latency:
        statistics = structs.asdict(latency)
        unit, values = statistics.pop("unit"), statistics.pop("values")
        middle = latency.p50 if latency.p50 is not None else median(values) if values else latency.mean
        extremes = {"min": min(values), "max": max(values)} if values else {}
        yield "latency", unit, middle, statistics | extremes
    for metric, rate in (("throughput", stage.throughput), ("efficiency", stage.efficiency)):
        if rate:
            yield metric, rate.unit, rate.value, None
    for key, metric in MEMORY.items():
        if stage.memory and stage.memory.get(key) is not None:
            yield metric, shaped(stage.memory.get("unit", "MB"), str), shaped(stage.memory[key], float), None
    if stage.energy:
        yield "energy", stage.energy.unit, stage.energy.total, None


def _params(config: OptimumConfig) -> dict[str, Any]:
    scenario = config.scenario
    target = config.backend.get("torch_compile_target")
    params = {
        "name": config.name,
        "backend": config.backend.get("name"),
        **{key: config.backend.get(key) for key in BACKEND},
        **(scenario.input_shapes or {}),
        "new_tokens": scenario.new_tokens or (scenario.generate_kwargs or {}).get("max_new_tokens"),
        "torch_compile_target": target != "forward" and target,
        **{name: getattr(scenario, name) for name in ("generate_kwargs", "forward_kwargs", "call_kwargs")},
        "model_kwargs": config.backend.get("model_kwargs"),
    }
    for name, value in params.items():
        if isinstance(value, dict):
            params[name] = {key: one for key, one in value.items() if key not in NOT_PARAMETERS}
    return {key: value for key, value in params.items() if value}


def _machine(environment: dict[str, Any]) -> Machine:
    cpu = " ".join(str(environment.get("cpu") or "").split())
    gpus = environment.get("gpu") or []
    accelerators = tuple(map(str, gpus if isinstance(gpus, list) else [gpus]))
    cores = environment.get("cpu_count")
    cards = [f"{accelerators.count(one)}x {one}" for one in dict.fromkeys(accelerators)]
    name = ", ".join(filter(None, [*cards, cpu, f"{cores} cores" if cores else ""]))
    return Machine(name=name, cpu=cpu or None, accelerators=accelerators) if name else UNNAMED_MACHINE
