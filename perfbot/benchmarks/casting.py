"""Gives a model another dtype without spoiling what has to stay exact."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from perfbot.runtime.patches import Patch

# A buffer's values before the cast, by its layer's name and its own.
Buffers = dict[tuple[str, str], Any]


def cast_weights(model: Any, dtype: Any) -> None:
    """Leaves buffers alone, as loading does: `to` would round the rotary frequencies too."""
    for weight in model.parameters():
        if weight.is_floating_point():
            weight.data = weight.data.to(dtype)


def cast_module(module: Any, dtype: Any) -> Buffers:
    """As `module.bfloat16()` does, which unlike `to` spares complex tensors. Returns the buffers that it rounded."""
    import torch

    before = {
        (place, name): buffer
        for place, layer in module.named_modules()
        for name, buffer in layer.named_buffers(recurse=False)
        if buffer.is_floating_point() and buffer.layout == torch.strided and not name.startswith("running_")
    }
    module._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)
    # Without parameters, the buffers are the weights.
    if next(module.parameters(), None) is None:
        return {}
    return {
        key: buffer for key, buffer in before.items() if not buffer.to(dtype).to(buffer.dtype).equal(buffer)
    }


def restore_buffers(
    buffers: Buffers, module: Any, call_a_copy: Callable[[Callable[[Any], None]], Any]
) -> None:
    """Gives back their precision to the buffers that the model can use so, such as rotary frequencies.

    Others, such as a table that is added to the activations, would make it fail or go on in float32. Only a call tells.
    """
    from torch.utils._pytree import tree_leaves

    def put(model: Any, kept: Buffers) -> None:
        for (place, name), buffer in kept.items():
            setattr(model.get_submodule(place), name, buffer.clone())

    def output_dtypes(kept: Buffers) -> list[Any] | None:
        with contextlib.suppress(Exception):
            result = call_a_copy(lambda copy: put(copy, kept))
            return [getattr(leaf, "dtype", None) for leaf in tree_leaves(result)]
        return None

    # None if it cannot run with all of them cast.
    wanted = output_dtypes({})
    for name in dict.fromkeys(name for _, name in buffers):
        group = {key: buffer for key, buffer in buffers.items() if key[1] == name}
        if (found := output_dtypes(group)) is not None and wanted in (None, found):
            put(module, group)
            wanted = found


@contextlib.contextmanager
def uniform_draws_in_float32() -> Iterator[None]:
    """At 16 bits, torch turns a draw near one into zero, which would read as a wrong output."""
    import torch

    def draw_and_round(draw: Any, *arguments: Any, **options: Any) -> Any:
        dtype = options.get("dtype") or getattr(arguments[0] if arguments else None, "dtype", None)
        if dtype not in (torch.float16, torch.bfloat16):
            return draw(*arguments, **options)
        wide = draw(*arguments, **options | {"dtype": torch.float32})
        return wide.clamp(max=1 - torch.finfo(dtype).eps / 2).to(dtype)

    with Patch(torch, "rand", draw_and_round), Patch(torch, "rand_like", draw_and_round):
        yield
