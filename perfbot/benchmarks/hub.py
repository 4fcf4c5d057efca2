"""Finds a pretrained model: a folder, or an id on the Hugging Face hub."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perfbot.errors import BenchmarkError
from perfbot.runtime import imports
from perfbot.runtime.seeds import seed_everything

HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
NETWORK_LIBRARIES = ("httpx", "httpx2", "httpcore", "huggingface_hub")
# A larger tensor repeats this many draws, as a 7B model's would take a minute. A prime, so that no two rows are equal.
LONGEST_DRAW = 262_139
# Set once anything had to be downloaded, which is no part of loading.
downloaded = False


def find_folder(name: str | Path) -> Path | None:
    """A folder in this side's checkout or, as weights are seldom committed, in the user's own tree."""
    path = Path(name).expanduser()
    inner = imports.project.relative_to(imports.checkout) / path
    candidates = path.absolute(), (imports.user_root or imports.checkout) / inner
    return next(filter(Path.is_dir, candidates), None)


def load(loader: Callable[..., Any], model_id: str | Path, revision: str | None, **options: Any) -> Any:
    """Calls a `from_pretrained`. The local cache comes first, so that every round gets the same weights."""
    if "dtype" in options:
        options[_dtype_keyword()] = options.pop("dtype")
    try:
        if folder := find_folder(model_id):
            return loader(str(folder), **options)
        return _from_hub(loader, str(model_id), {"revision": revision, **options})
    except OSError as error:
        # `_from_hub` explains its own.
        raise BenchmarkError(
            f"Cannot load a model from the folder {str(model_id)!r}: {first_line(error)} "
            "Fill it with `save_pretrained`; for a config alone, set `random_weights = True`."
        ) from None
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise BenchmarkError(
            f"The model {str(model_id)!r} brings code of its own, which was not run. "
            "If you trust it, set `trust_remote_code = True` and pin `revision`."
        ) from None


def with_random_weights(kind: Any, config: Any, dtype: Any, trust_remote_code: bool) -> Any:
    """Drawn in float32 on the CPU and then rounded, so that every dtype, device and side has the same model."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class ShortDraws(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            is_draw = operator in (torch.ops.aten.normal_.default, torch.ops.aten.uniform_.default)
            if not is_draw or not args[0].is_contiguous() or not args[0].numel():
                return operator(*args, **kwargs)
            weight = args[0].view(-1)
            drawn = torch.empty(min(len(weight), LONGEST_DRAW), dtype=torch.float32)
            rounded = operator(drawn, *args[1:], **kwargs).to(weight.dtype)
            for part in weight.split(LONGEST_DRAW):
                part.copy_(rounded[: len(part)])
            return args[0]

    seed_everything()
    with ShortDraws():
        return kind.from_config(config, trust_remote_code=trust_remote_code, **{_dtype_keyword(): dtype})


def is_network_error(error: Exception) -> bool:
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in NETWORK_LIBRARIES


def _from_hub(loader: Callable[..., Any], model_id: str, options: dict[str, Any]) -> Any:
    global downloaded
    if not HUB_ID.fullmatch(model_id):
        raise BenchmarkError(
            f"The model {model_id!r} is neither a folder nor a hub id. "
            "Check `model_id`; a relative path starts at the repository's root."
        )
    try:
        return loader(model_id, local_files_only=True, **options)
    # A tokenizer whose files are not cached yet fails in all these ways.
    except (OSError, ValueError, TypeError, AttributeError):
        downloaded = True
    try:
        return loader(model_id, **options)
    except Exception as error:
        if not is_network_error(error):
            raise
        raise BenchmarkError(
            f"Cannot download the model {model_id!r}, and it is not a folder: {first_line(error)} "
            "Check `model_id`, `revision` and the network; a gated model needs HF_TOKEN."
        ) from None


def first_line(error: Exception) -> str:
    line = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return f"{line[:200].rstrip('.')}."


def _dtype_keyword() -> str:
    """Before 4.56, transformers took `dtype` for an argument of the model itself."""
    version = getattr(sys.modules.get("transformers"), "__version__", "5.0")
    return "torch_dtype" if tuple(map(int, version.split(".")[:2])) < (4, 56) else "dtype"
