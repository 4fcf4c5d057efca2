"""Plants known changes on this machine's device, and checks that perfbot reads them rightly."""

import contextlib
import importlib.resources
import itertools
import json
import logging
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil
from msgspec import Struct
from msgspec.structs import replace

from perfbot import api, secrets, settings
from perfbot.doctor import repository as known
from perfbot.errors import PerfbotError, suggest
from perfbot.git import project_folder
from perfbot.measure import machine
from perfbot.measure.workspace.sides import interpreter
from perfbot.records import CaseComparison, CaseResult, Comparison, Machine, Run
from perfbot.store import Store
from perfbot.text import numbers

log = logging.getLogger(__name__)

# The planted changes are far larger, and a coarse threshold lets the identical cases settle soon.
THRESHOLD = 25
# For each of the two large comparisons. They end sooner where every case has settled.
BUDGET = 120
LLAMA = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
# These need a model of transformers. The other variants run on a plain module, which compiles sooner.
LLAMA_VARIANTS = ("kernelized", "mlx", "openvino")
SETTLING_BUDGET = 40
# The stages, by what is said as each begins.
SETTLING = "Comparing identical commits at the default threshold."
IDENTICAL = "Comparing identical commits."
PLANTED = "Comparing planted changes."
PROBING = "Probing the device."
CANCELLING = "Cancelling a run."
CANCELLED = "a cancelled run frees the device"


class Answer(Struct, frozen=True):
    check: str
    state: Literal["ok", "wrong", "skipped"]
    found: str


class Selftest(Struct, frozen=True, kw_only=True):
    machine: Machine
    devices: tuple[str, ...]
    libraries: dict[str, str]
    seconds: float
    checks: tuple[Answer, ...]


def _raises_no_alarm(case: CaseComparison) -> bool:
    return case.outcome in ("unchanged", "inconclusive")


def _is_slower(case: CaseComparison) -> bool:
    return case.outcome == "regressed" and case.metrics["latency"].verdict == "regressed"


def _shows_the_allocation(case: CaseComparison) -> bool:
    peak = case.metrics.get("peak_device_memory")
    return peak is not None and (peak.head or 0) - (peak.base or 0) > 2**27


@dataclass(frozen=True)
class Plant:
    name: str
    # Its id in templates/selftest.
    case: str
    stage: str = IDENTICAL
    is_right: Callable[[CaseComparison], bool] = _raises_no_alarm


def all_plants(variants: Sequence[str]) -> list[Plant]:
    same = {name: f"{'SameLlama' if name in LLAMA_VARIANTS else 'Same'}[{name}]" for name in variants}
    return [
        # First, while no other case has left an offset in the store.
        Plant("the time to settle, and the offset", "Settles[eager]", SETTLING),
        Plant("identical commits: plain Python", "same_loop"),
        *(Plant(f"identical commits: {name}", case) for name, case in same.items()),
        Plant("kernels offline", same["kernelized"]),
        Plant("a slowdown: plain Python", "slower_loop", PLANTED, _is_slower),
        Plant("a slowdown: on the device", "Slower[eager]", PLANTED, _is_slower),
        Plant("an added host sync", "HostSync[eager]", PLANTED, _is_slower),
        Plant("wrong logits", "WrongLogits[eager]", PLANTED, lambda case: case.outcome == "wrong_output"),
        Plant("two copies that do not fit", "TooLargeForTwo[eager]", PLANTED),
        Plant(
            "an allocation inside a CUDA graph",
            "GraphAllocation[cuda_graphs]",
            PLANTED,
            _shows_the_allocation,
        ),
        Plant("a call after a pause: torch", "AfterPause", PROBING),
        Plant("a call after a pause: mlx", "AfterPauseInMlx", PROBING),
        Plant(CANCELLED, "Cancelled", CANCELLING),
    ]


def run(variants: Sequence[str], keyword: str | None = None, python: str | None = None) -> Selftest:
    """Run the checks whose name holds `keyword`. Inside a project, its settings name the interpreters."""
    start = time.monotonic()
    by_name = {plant.name: plant for plant in all_plants(variants)}
    plants = [plant for name, plant in by_name.items() if (keyword or "") in name]
    if not plants:
        raise PerfbotError(f"-k {keyword!r} matches no check. {suggest(keyword or '', by_name)}")
    answers: list[Answer] = []
    devices: set[str] = set()
    libraries: dict[str, str] = {}
    with known.temporary(*_commits(python, variants, plants)) as repository:
        for stage, group in itertools.groupby(plants, lambda plant: plant.stage):
            log.info(stage)
            if stage == CANCELLING:
                answers.append(_cancel(repository.root))
                continue
            chosen = list(group)
            try:
                result = _measure(repository.root, stage, [plant.case for plant in chosen])
            except PerfbotError as error:
                answers += [Answer(plant.name, "wrong", str(error)) for plant in chosen]
                continue
            libraries |= result.libraries
            devices |= {case.proof["device"] for case in result.cases if "device" in case.proof}
            cases = {case.id: case for case in result.cases}
            # A file that cannot be imported gives one case for all of its own.
            answers += [judge(plant, cases.get(plant.case, result.cases[-1])) for plant in chosen]
    return Selftest(
        machine=machine.describe(),
        devices=tuple(sorted(devices)),
        libraries=libraries,
        seconds=round(time.monotonic() - start),
        checks=tuple(answers),
    )


def _measure(root: Path, stage: str, ids: Sequence[str]) -> Comparison | Run:
    if stage == PROBING:
        # A run gives each case one round, however small its budget.
        return api.run("HEAD", root=root, cases=ids, budget=1)
    if stage != SETTLING:
        base = "HEAD~1" if stage == PLANTED else "HEAD"
        return api.compare(base, "HEAD", root=root, cases=ids, budget=BUDGET, threshold=THRESHOLD)
    result = api.compare("HEAD", "HEAD", root=root, cases=ids, budget=SETTLING_BUDGET)
    offset = Store(root).files.read(result.runs[-1]).usual_offset
    size = f"about {offset:.2%}" if offset else "not known"
    case = result.cases[-1]
    note = f"It took {result.duration} s and {case.rounds} rounds. The offset between processes is {size}."
    return replace(result, cases=(replace(case, warnings=(note, *case.warnings)),))


def judge(plant: Plant, case: CaseComparison | CaseResult) -> Answer:
    if case.outcome == "skipped":
        return Answer(plant.name, "skipped", case.reason or "")
    if isinstance(case, CaseResult):
        return _judge_probe(plant, case)
    latency = case.metrics.get("latency")
    if case.outcome == "inconclusive" and not (latency and latency.interval):
        return Answer(plant.name, "skipped", f"Too few rounds to tell. {case.reason or ''}".strip())
    change = ""
    if latency and latency.interval:
        change = f", {latency.change:+.1%} ({latency.interval[0]:+.1%} to {latency.interval[1]:+.1%})"
    seen = " ".join(filter(None, (f"{case.outcome}{change}.", case.reason, *case.warnings)))
    return Answer(plant.name, "ok" if plant.is_right(case) else "wrong", seen)


def _judge_probe(plant: Plant, case: CaseResult) -> Answer:
    """A probe records how many seconds a pause adds to a call, and how many would do no harm."""
    if case.outcome != "ok":
        return Answer(plant.name, "wrong", case.reason or "")
    added, allowed = case.metrics["added"].value, case.metrics["allowed"].value
    seen = f"It adds {numbers.quantity(added, 's')}, where {numbers.quantity(allowed, 's')} would do no harm."
    return Answer(plant.name, "ok" if added <= allowed else "wrong", seen)


def _commits(python: str | None, variants: Sequence[str], plants: Sequence[Plant]) -> list[dict[str, str]]:
    """Return the files of base, and the one that head changes."""
    on_modules = [name for name in variants if name not in LLAMA_VARIANTS]
    constants = f"LLAMA_VARIANTS = {LLAMA_VARIANTS}\nMODULE_VARIANTS = {on_modules}\n"
    base, head = ({"planted.py": f"{constants}IS_HEAD = {is_head}\n"} for is_head in (False, True))
    # Listing a file's cases imports the frameworks that they need.
    names = ["plain.py"] if all("plain" in plant.name for plant in plants) else ["plain.py", "on_device.py"]
    sources = importlib.resources.files("perfbot.templates") / "selftest"
    files = {f"benchmarks/{name}": (sources / name).read_text(encoding="utf-8") for name in names}
    return [
        {**base, **files, "perfbot.toml": _settings(python), "llama/config.json": json.dumps(LLAMA)},
        head,
    ]


def _settings(python: str | None) -> str:
    root = project_folder()
    own = settings.load(root)
    usual = interpreter(Path.cwd() if python else root, replace(own, python=python or own.python), None)
    lines = ["explain = false", f"python = {json.dumps(usual, ensure_ascii=False)}"]
    for variant in own.interpreters:
        # One that is missing leaves its variant skipped.
        with contextlib.suppress(PerfbotError):
            path = json.dumps(interpreter(root, own, variant), ensure_ascii=False)
            lines.append(f"interpreters.{json.dumps(variant)} = {path}")
    return "\n".join(lines)


def _cancel(root: Path) -> Answer:
    """End a run as a CI system does, while its worker holds memory on the device."""
    # The benchmark creates this file once it holds that memory. If it hangs before, the run's timeout ends it.
    ready = root / "ready"
    command = [sys.executable, "-m", "perfbot", "run", "HEAD", "-k", "Cancelled", "--set", f"ready={ready}"]
    with subprocess.Popen(
        command, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        try:
            while not ready.exists():
                if run.poll() is not None:
                    return Answer(
                        CANCELLED,
                        "wrong",
                        f"The run did not start. {secrets.mask(run.communicate()[0])[-300:]}",
                    )
                time.sleep(0.05)
            started = psutil.Process(run.pid).children(recursive=True)
            run.terminate()
            run.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            return Answer(CANCELLED, "wrong", "It was still running a minute after SIGTERM.")
        finally:
            run.kill()
    for process in psutil.wait_procs(started, timeout=10)[1]:
        # A zombie holds no memory.
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return Answer(CANCELLED, "wrong", f"Still there: process {process.pid}.")
    return Answer(CANCELLED, "ok", f"All {len(started)} of its processes ended.")
