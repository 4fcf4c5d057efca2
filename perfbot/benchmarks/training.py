"""A few steps of a transformers Trainer, from the same weights in every call."""

import copy
import gc
import math
import tempfile
from typing import Any

from perfbot.benchmarks import casting, snapshot
from perfbot.benchmarks.model import ModelBenchmark, TorchWorkload
from perfbot.benchmarks.options import torch_dtype, torch_module, whole_number
from perfbot.benchmarks.swapping import tensors_in
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.runtime import imports
from perfbot.runtime.seeds import seed_everything


class Training(ModelBenchmark):
    """Write `model` and `dataset`. A `dtype` of fp16 or bf16 means mixed precision."""

    # For each rank.
    batch_size: int = 8
    # Of the optimizer, in one call.
    steps: int = 10
    _needs = {"a `model` method": ["model"], "a `dataset` method": ["dataset"]}

    def dataset(self) -> Any:
        """What a Trainer takes as `train_dataset`, such as a list of dicts of tensors."""
        raise NotImplementedError

    def training_arguments(self) -> dict[str, Any]:
        """More keywords for `TrainingArguments`."""
        return {}

    def trainer(self, **arguments: Any) -> Any:
        """Gets `model`, `args` and `train_dataset`. Override it to use a subclass, or to add a collator."""
        from transformers import Trainer

        return Trainer(**arguments)

    def _frameworks(self) -> list[str]:
        return ["torch", "accelerate", "transformers.trainer"]

    def _workload(self) -> TorchWorkload:
        return TrainingWorkload(self)


class TrainingWorkload(TorchWorkload):
    benchmark: Training

    def build(self) -> None:
        import torch
        from transformers import PrinterCallback

        benchmark = self.benchmark
        whole_number("steps", benchmark.steps)
        whole_number("batch_size", benchmark.batch_size)
        torch.set_grad_enabled(True)
        self.module = torch_module(benchmark.model()).train()
        if not any(weight.requires_grad for weight in self.module.parameters()):
            raise BenchmarkError("No weight of the model takes a gradient. Leave at least one unfrozen.")
        # The sides get equal data even if their models drew different amounts of randomness.
        seed_everything()
        self.holder = self.trainer = benchmark.trainer(
            train_dataset=benchmark.dataset(), model=self.module, args=self._arguments()
        )
        if self.precision and not self.trainer.accelerator.native_amp:
            raise Unavailable(f"accelerate has no {self.precision} mixed precision on {self.device.name}.")
        self.trainer.remove_callback(PrinterCallback)
        self._watch_steps()
        with self.untimed():
            self._save_start()
        self.call = self._train

    def checked_call(self) -> Any:
        """A few steps barely move the loss, so the size of the update is checked too."""
        output = self.output(self.call())
        # `train` starts with a full collection, which would time how much has been imported and compiled.
        gc.collect()
        gc.freeze()
        self.held.callback(gc.unfreeze)
        if not output["losses"].isfinite().all():
            raise BenchmarkError(
                f"The loss is not finite: {output['losses'].tolist()}. Check the data and dtype."
            )
        moved = (
            (weight.detach().cpu().float() - self.start[name].float()).double().norm().item()
            for name, weight in self.module.named_parameters()
            if name in self.start
        )
        if not (update := math.hypot(*moved)) > 0:
            raise BenchmarkError("Training changed no weight. Check the loss and `learning_rate`.")
        # A batch's first axis counts samples only if it has the batch's size: packed or time-major ones do not.
        is_batch = max(self.sizes) == self.trainer.args.per_device_train_batch_size
        self.work = (sum(self.sizes), "samples") if is_batch else (self.benchmark.steps, "steps")
        return {**output, "update": output["losses"].new_tensor(update)}

    def output(self, result: Any) -> Any:
        import torch

        return {"losses": torch.stack(result).float().cpu()}

    def proof(self) -> dict[str, Any]:
        trained = sum(weight.numel() for weight in self.module.parameters() if weight.requires_grad)
        return super().proof() | {
            "mixed_precision": self.trainer.accelerator.mixed_precision,
            "steps": self.trainer.state.global_step,
            "trained_weights": trained,
        }

    def _arguments(self) -> Any:
        import torch
        from transformers import TrainingArguments

        benchmark, device = self.benchmark, self.device.name
        dtype = torch_dtype(benchmark.dtype)
        if dtype == torch.float16 and device == "cpu":
            raise Unavailable("A Trainer has no fp16 on a CPU, and would train in fp32. Use bf16.")
        if dtype is not None:
            casting.cast_module(self.module, torch.promote_types(dtype, torch.float32))
        settings = {
            # Beside the checkout, in the folder that the controller removes.
            "output_dir": tempfile.mkdtemp(dir=imports.checkout.parent if imports.user_root else None),
            "max_steps": benchmark.steps,
            "per_device_train_batch_size": benchmark.batch_size,
            "use_cpu": device == "cpu",
            "fp16": dtype == torch.float16,
            "bf16": dtype == torch.bfloat16,
            "dataloader_pin_memory": device.startswith("cuda"),
            "save_strategy": "no",
            "logging_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }
        arguments = TrainingArguments(**settings | benchmark.training_arguments())
        if device not in (str(arguments.device), arguments.device.type):
            raise Unavailable(
                f"A Trainer would use {arguments.device}, not {device}. Set CUDA_VISIBLE_DEVICES."
            )
        # A Trainer would otherwise spread one process over every GPU that it can see.
        arguments._n_gpu = min(arguments.n_gpu, 1)
        if arguments.fp16 or arguments.bf16:
            self.precision = "bfloat16" if arguments.bf16 else "float16"
        return arguments

    def _watch_steps(self) -> None:
        from transformers import TrainerCallback

        training_step = self.trainer.training_step

        class MarkSteps(TrainerCallback):
            # From the end of one to the end of the next, so that fetching a batch is part of its step.
            on_train_begin = on_step_end = self.mark_step

        def step_and_keep_loss(model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
            if self.work is None:
                self.sizes.append(next((len(tensor) for tensor in tensors_in(inputs) if tensor.dim()), 0))
            self.losses.append(training_step(model, inputs, *arguments, **options))
            return self.losses[-1]

        self.losses: list[Any] = []
        self.sizes: list[int] = []
        self.trainer.add_callback(MarkSteps())
        self.trainer.training_step = step_and_keep_loss

    def _save_start(self) -> None:
        self.start = snapshot.take(self.module)
        trainer = self.trainer
        self.optimizers = (trainer.optimizer, trainer.lr_scheduler)
        stateful = filter(None, (*self.optimizers, trainer.accelerator.scaler))
        self.states = [(one, copy.deepcopy(one.state_dict())) for one in stateful]

    def _restore_start(self) -> None:
        snapshot.restore(self.module, self.start)
        # Where these are None, the Trainer makes new ones.
        self.trainer.optimizer, self.trainer.lr_scheduler = self.optimizers
        for one, state in self.states:
            one.load_state_dict(copy.deepcopy(state))

    def _train(self) -> list[Any]:
        self._restore_start()
        self.marks, self.losses = [], []
        self.trainer.train()
        if (done := self.trainer.state.global_step) != self.benchmark.steps:
            raise BenchmarkError(
                f"Training made {done} steps, not {self.benchmark.steps}. Remove whatever stops it early, "
                "and set `steps` rather than `max_steps`."
            )
        self.record("step_latency", *self.step_seconds())
        return self.losses
