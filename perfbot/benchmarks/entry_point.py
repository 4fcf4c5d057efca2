"""A model that is timed through the benchmark's own `call`: `encode`, `generate`, a pipeline or a training loop."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from perfbot.benchmarks import snapshot
from perfbot.benchmarks.model import ModuleWorkload
from perfbot.benchmarks.swapping import dense_tensors, is_function_like
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.runtime import weights
from perfbot.runtime.seeds import seed_everything

# Of the first forward pass, which is checked where the result is tokens or text.
KEPT_VALUES = 2**16


class CallWorkload(ModuleWorkload):
    # Set while it is not yet known whether the call reaches a compiled `forward`.
    compile_mode: str | None = None
    has_reached_forward = has_compiled_forward = False

    def build(self) -> None:
        # For the tensors and pipelines that the benchmark makes by itself.
        self.benchmark.device = self.device.name
        self.entry = self.benchmark.call
        super().build()

    def find_module(self, model: Any) -> Any:
        import torch

        self.parts = list(dict.fromkeys(weights.models_in(model).values()))
        if not self.parts:
            raise BenchmarkError(
                f"`model` returned {type(model).__name__}. Return a torch.nn.Module, or an object that holds one."
            )
        self.holder = None if self.parts[0] is model else model
        return self.parts[0] if len(self.parts) == 1 else torch.nn.ModuleList(self.parts)

    def arrange(self, inputs: Any) -> Any:
        return inputs

    def called(self) -> Any:
        return super().called() if self.holder is None else self.holder

    def invoke(self, model: Any, inputs: Any) -> Any:
        return self.entry(model, inputs)

    def adopt(self, changed: Any, variant: str) -> None:
        import torch

        if changed is self.module:
            return
        if len(self.parts) > 1:
            raise Unavailable(f"The pipeline has several modules, so {variant} must change them in place.")
        if self.holder is None and not isinstance(changed, torch.nn.Module) and not is_function_like(changed):
            # An object with entry points of its own.
            self.holder = changed
        else:
            super().adopt(changed, variant)
            self.parts = [self.module]

    def replaces_module(self, changed: Any) -> bool:
        return super().replaces_module(changed) and not is_function_like(changed)

    def compile(self, mode: str) -> None:
        """`torch.compile(model)` would leave `generate` and `encode` eager, as they call the module inside it."""
        import torch

        def compiled(part: Any) -> Any:
            forward = part.forward
            fast = torch.compile(forward, mode=mode)

            @functools.wraps(forward)
            def call_compiled(*arguments: Any, **options: Any) -> Any:
                self.has_reached_forward = True
                if self.compile_mode and part.training and not torch.is_grad_enabled():
                    # The call is about to start again with gradients, which would compile again.
                    return forward(*arguments, **options)
                self.has_compiled_forward = True
                return fast(*arguments, **options)

            return call_compiled

        for part in self.parts:
            part.forward = compiled(part)
        self.compile_mode = mode

    def checked_call(self) -> Any:
        import torch

        result = self._call_afresh()
        mode, self.compile_mode = self.compile_mode, None
        if not mode or self.has_compiled_forward:
            return result
        if not self.has_reached_forward:
            self.entry = torch.compile(self.entry, mode=mode)
        return self._call_afresh()

    def proof(self) -> dict[str, Any]:
        if self.trains and (unfit := [one.name for one in self.variants if not one.can_train]):
            raise Unavailable(f"{unfit[0]} is for inference, and this `call` trains the model.")
        return super().proof()

    def _call_afresh(self) -> Any:
        import torch

        seed_everything()
        self.prepare_call()
        with self._watching():
            try:
                return super().checked_call()
            except RuntimeError as error:
                if torch.is_grad_enabled() or "does not require grad" not in str(error):
                    raise
        torch.set_grad_enabled(True)
        return self._call_afresh()

    @contextlib.contextmanager
    def trying(self) -> Iterator[None]:
        with self._watching():
            yield
        self.prepare_call()

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Keeps the first forward pass, and the weights as they are when the first gradient comes."""
        self.first_pass = None
        with contextlib.ExitStack() as hooks:
            for part in self.parts:
                hooks.enter_context(part.register_forward_hook(self._keep_first_pass))
            for weight in self.module.parameters():
                if weight.requires_grad and not self.trains:
                    hooks.enter_context(weight.register_hook(self._keep_start))
            yield

    def _keep_first_pass(self, _: Any, __: Any, result: Any) -> None:
        import torch

        if self.first_pass is None and not torch.compiler.is_compiling():
            for tensor in dense_tensors(result):
                if tensor.is_floating_point():
                    self.first_pass = tensor.flatten()[-KEPT_VALUES:].clone()
                    return

    def _keep_start(self, _: Any) -> None:
        if not self.trains:
            self.start = snapshot.take(self.module)
            self.trains = True

    def prepare_call(self) -> None:
        if self.trains:
            snapshot.restore(self.module, self.start)
