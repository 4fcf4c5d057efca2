"""Makes the output check see through a model's fresh weights. runtime/weights.py says why."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from perfbot.benchmarks.model import ModelBenchmark, TorchWorkload
from perfbot.benchmarks.training import Training
from perfbot.benchmarks.workload import Workload
from perfbot.runtime import clock, imports, weights
from perfbot.runtime.seeds import seeding_each_line
from perfbot.worker.cases import Case


class FreshWeights:
    def __init__(self, case: Case, realign: str | None) -> None:
        """`realign` names the output of this side's earlier run, whose header has that run's `fingerprints`."""
        self.case = case
        self.earlier = json.loads(Path(f"{realign}.json").read_bytes())["fingerprints"] if realign else None
        self.fingerprints: dict[str, str] = {}
        # Spent here, and no part of loading.
        self.seconds = 0.0

    def drawing(self) -> contextlib.AbstractContextManager[None]:
        """Around code that may draw random numbers."""
        return contextlib.nullcontext() if self.earlier is None else seeding_each_line(f"{imports.checkout}/")

    def after_setup(self, benchmark: Any) -> None:
        """Takes a model as it is built, before any variant casts, quantizes or converts it."""

        def watched(build: Callable[[], Any]) -> Callable[[], Any]:
            return lambda: self._note(build())

        if not isinstance(benchmark, ModelBenchmark):
            self._note(self._holders(benchmark))
            return
        for name in ("model", "pipeline"):
            if callable(build := getattr(benchmark, name, None)):
                vars(benchmark)[name] = watched(build)

    def disturbances(self, benchmark: Any, workload: Workload) -> Iterator[tuple[str, list[Any], list[str]]]:
        """The name, the tensors and the basis of each group of constant weights."""
        # Training moves its constants by itself, and ranks would have to agree on the extra calls.
        if self.case.ranks or isinstance(benchmark, Training) or self.earlier is not None:
            return
        holder = workload.module if isinstance(workload, TorchWorkload) else self._holders(benchmark)
        for name, (tensors, basis) in weights.constant_groups(weights.models_in(holder)).items():
            yield name, tensors, basis

    def _holders(self, benchmark: Any) -> dict[str, Any]:
        """Where a plain benchmark may keep a model."""
        names = vars(sys.modules.get(self.case.source.__module__, object))
        return {name: value for name, value in (*names.items(), *vars(benchmark).items()) if name[:2] != "__"}

    def _note(self, holder: Any) -> Any:
        start = clock.now()
        tensors = weights.weights_of(weights.models_in(holder))
        if self.earlier is not None:
            weights.redraw(tensors, self.earlier)
        self.fingerprints = {name: weights.fingerprint(tensor) for name, tensor in tensors.items()}
        self.seconds += clock.now() - start
        return holder
