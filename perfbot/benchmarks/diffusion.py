"""Images from a diffusers pipeline, timed step by step."""

import inspect
from pathlib import Path
from typing import Any

from perfbot.benchmarks import hub
from perfbot.benchmarks.model import ModelBenchmark, TorchWorkload
from perfbot.benchmarks.options import whole_number
from perfbot.errors import BenchmarkError
from perfbot.runtime.patches import Patch
from perfbot.runtime.seeds import seed_everything

DENOISERS = ("unet", "transformer")


class Diffusion(ModelBenchmark):
    """Set `model_id`, or write `pipeline`. The default dtype is fp16 on a GPU and fp32 on a CPU."""

    model_id: str | Path | None = None
    revision: str | None = None
    prompt: str = "A lighthouse on a cliff at dusk"
    batch_size: int = 1
    steps: int = 20
    # Each is left to the pipeline if unset.
    height: int | None = None
    width: int | None = None
    guidance_scale: float | None = None
    _needs = {"a `model_id` or a `pipeline` method": ["model_id", "pipeline"]}

    def pipeline(self) -> Any:
        """Loads `model_id`. Override it to build the pipeline with your own code."""
        from diffusers import DiffusionPipeline

        assert self.model_id
        return hub.load(
            DiffusionPipeline.from_pretrained, self.model_id, self.revision, torch_dtype=self._dtype()
        )

    def inputs(self) -> Any:
        """More keywords for the pipeline's call. `prompt_embeds` takes the place of `prompt`."""
        return {}

    def _frameworks(self) -> list[str]:
        return ["torch", "diffusers.pipelines.pipeline_utils"]

    def _workload(self) -> TorchWorkload:
        return DiffusionWorkload(self)


class DiffusionWorkload(TorchWorkload):
    """Variants act on the denoiser, which is `module`. The pipeline is `holder`."""

    benchmark: Diffusion

    def build(self) -> None:
        import torch
        from diffusers.utils import logging

        logging.disable_progress_bar()
        benchmark = self.benchmark
        whole_number("steps", benchmark.steps)
        whole_number("batch_size", benchmark.batch_size)
        self.holder = pipeline = benchmark.pipeline()
        self.module = next(filter(None, (getattr(pipeline, name, None) for name in DENOISERS)), None)
        if self.module is None or not hasattr(pipeline, "scheduler"):
            raise BenchmarkError(
                f"`pipeline` gave a {type(pipeline).__name__}. Return a diffusers pipeline that has a "
                "`scheduler`, and a `unet` or a `transformer`."
            )
        # Casting again would also cast the layers that loading kept in fp32 on purpose.
        dtype = None if self.module.dtype == benchmark._dtype() else benchmark._dtype()
        pipeline.to(device=self.device.name, dtype=dtype, silence_dtype_warnings=True)
        for part in pipeline.components.values():
            if hasattr(part, "eval"):
                part.eval()
        pipeline.set_progress_bar_config(disable=True)
        self.options = self._options()
        # The seed of the noise, which is the input that every pipeline has.
        self.arrays = [torch.tensor(2)]
        self._watch_steps()
        self.call = self._timed_call

    def proof(self) -> dict[str, Any]:
        return super().proof() | {"steps": len(self.marks) - 1}

    def _options(self) -> dict[str, Any]:
        benchmark = self.benchmark
        # The sides get equal inputs even if their pipelines drew different amounts of randomness.
        seed_everything()
        if not isinstance(inputs := benchmark.inputs(), dict):
            raise BenchmarkError(f"`inputs` returned {type(inputs).__name__}. Return a dict of keywords.")
        # Not 8-bit pictures, in which rounding would show as a difference.
        options: dict[str, Any] = {"num_inference_steps": benchmark.steps, "output_type": "np"}
        accepted = inspect.signature(self.holder.__call__).parameters
        if "prompt" in accepted and "prompt_embeds" not in inputs:
            options["prompt"] = [benchmark.prompt] * benchmark.batch_size
        elif "batch_size" in accepted:
            options["batch_size"] = benchmark.batch_size
        for name in ("height", "width", "guidance_scale"):
            if (value := getattr(benchmark, name)) is not None:
                options[name] = value
        return options | self.on_device(inputs, self.module.dtype)

    def _watch_steps(self) -> None:
        """Not every pipeline takes a callback, but each opens its progress bar, then steps its scheduler."""

        def mark_start(progress_bar: Any, *arguments: Any, **options: Any) -> Any:
            if len(self.marks) == 1:
                self.marks[0] = self.device.mark()
            return progress_bar(*arguments, **options)

        def step_and_mark(step: Any, *arguments: Any, **options: Any) -> Any:
            result = step(*arguments, **options)
            self.mark_step()
            return result

        Patch(self.holder, "progress_bar", mark_start)
        Patch(self.holder.scheduler, "step", step_and_mark)

    def _timed_call(self) -> Any:
        import torch

        # On the CPU, so that every device starts from the same noise.
        options = {"generator": torch.Generator().manual_seed(int(self.arrays[0])), **self.options}
        self.marks = [self.device.mark()]
        images = self.holder(**options)[0]
        if len(self.marks) == 1:
            raise BenchmarkError("The pipeline never stepped its `scheduler`. Use perfbot.Benchmark for it.")
        self.record("step_latency", *self.step_seconds())
        self.work = (len(images), "images")
        return images
