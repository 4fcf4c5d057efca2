"""Layers replaced through the `kernels` library, proven by counting them."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfbot.benchmarks import hub
from perfbot.benchmarks.model import ModelBenchmark, TorchWorkload, Variant
from perfbot.benchmarks.training import Training
from perfbot.errors import BenchmarkError, Unavailable

CPU_KERNELS = {"RMSNorm": Path(__file__).parent / "cpu_kernels"}


class Kernelized(Variant):
    name = "kernelized"
    order = 1
    needs = ("kernels",)
    can_train = False

    def check(self, benchmark: ModelBenchmark) -> None:
        if isinstance(benchmark, Training):
            raise Unavailable("`kernelized` picks kernels for inference, which need not give gradients.")

    def apply(self, model: Any) -> Any:
        import kernels

        if not hasattr(kernels, "get_kernelized_layers"):
            raise Unavailable(
                "This release of kernels cannot say what it replaced. Run `pip install -U kernels`."
            )
        workload = self.workload
        # The first source that replaces anything is used: the user's kernels, else the usual ones.
        chosen = workload.benchmark.kernels
        device = workload.device.name.partition(":")[0]
        if not isinstance(chosen, Mapping):
            raise BenchmarkError(
                '`kernels` must be a dict by layer name, such as {"RMSNorm": "kernels/norm"}.'
            )
        _kernelize(workload, device, _mapping(chosen, device))
        if not chosen and not _count(model):
            if device == "cpu":
                _kernelize(workload, device, _mapping(CPU_KERNELS, device))
            elif "transformers" in sys.modules:
                from transformers.integrations.hub_kernels import get_kernel_mapping_transformers

                _kernelize(workload, device, get_kernel_mapping_transformers())
        self.proof(model)
        return model

    def proof(self, model: Any) -> dict[str, Any]:
        if count := _count(model):
            return {"kernelized_layers": count}
        if (utilities := sys.modules.get("transformers.utils")) and not utilities.is_kernels_available():
            raise Unavailable(
                "This transformers does not take this release of kernels. Run `pip install -U transformers kernels`."
            )
        need = " that declares `can_torch_compile`" if self.workload.will_compile else ""
        raise Unavailable(
            f"No layer of the model has a kernel for {self.workload.device.name}{need}, so none was replaced. "
            "Mark layers with `kernels.use_kernel_forward_from_hub`, and name their kernels in `kernels`."
        )


def _mapping(sources: Mapping[str, Any], device: str) -> dict[str, Any]:
    return {layer: {device: _repository(layer, source)} for layer, source in sources.items()}


def _kernelize(workload: TorchWorkload, device: str, mapping: dict[str, Any]) -> None:
    import kernels

    mode = kernels.Mode.INFERENCE
    if workload.will_compile:
        mode |= kernels.Mode.TORCH_COMPILE
    try:
        # Unless it is offline, kernels asks the hub in every process.
        with workload.untimed(), kernels.use_kernel_mapping(mapping):
            kernels.kernelize(workload.module, mode=mode, device=device)
    except Exception as error:
        if "Cannot find a build variant" in str(error):
            raise Unavailable(
                f"{hub.first_line(error)} Choose a kernel that is built for this torch and {device}."
            ) from None
        # A bare OSError comes from loading a kernel, as when a file or a library of it is missing.
        is_local = type(error) in (OSError, FileNotFoundError)
        if (is_local or not hub.is_network_error(error)) and "offline mode" not in str(error):
            raise
        raise Unavailable(
            f"A kernel could not be fetched for {device}: {hub.first_line(error)} For a runner that is offline, "
            "fill its cache by running `perfbot run -k kernelized` once with HF_HUB_OFFLINE unset."
        ) from None


def _repository(layer: str, source: Any) -> Any:
    import kernels

    if not isinstance(source, (str, Path)):
        return source
    if folder := hub.find_folder(source):
        return kernels.LocalLayerRepository(folder, layer_name=layer)
    rest, _, version = str(source).partition("@")
    place, _, name = rest.partition(":")
    if folder := hub.find_folder(place):
        return kernels.LocalLayerRepository(folder, layer_name=name or layer)
    if place.count("/") != 1 or place.startswith((".", "/")):
        raise BenchmarkError(f"The kernel {place!r} is neither a folder nor a hub id. Check `kernels`.")
    pin = {"version": int(version)} if version.isdigit() else {"revision": version or "main"}
    return kernels.LayerRepository(place, layer_name=name or layer, **pin)


def _count(model: Any) -> int:
    import kernels

    replaced = kernels.get_kernelized_layers(model)
    return len(replaced.layers) + len(replaced.funcs)
