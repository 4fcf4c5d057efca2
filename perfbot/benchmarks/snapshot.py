"""A model's weights from before any training, so that every call can start from them."""

from typing import Any

from perfbot.runtime.seeds import seed_everything


def take(module: Any) -> dict[str, Any]:
    """Return copies by name. They lie on the CPU, so that they are no part of the device's memory."""
    trained = ((name, weight) for name, weight in module.named_parameters() if weight.requires_grad)
    return {
        name: tensor.detach().to("cpu", copy=True) for name, tensor in (*trained, *module.named_buffers())
    }


def restore(module: Any, start: dict[str, Any]) -> None:
    """Every call then does the same work, and gives the same loss."""
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if name in start:
            tensor.detach().copy_(start[name])
            tensor.grad = None
    seed_everything()
