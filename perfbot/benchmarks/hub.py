"""Finds a pretrained model: a folder, or an id on the Hugging Face hub."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from perfbot.benchmarks.workload import BenchmarkError
from perfbot.worker import imports

# Set once anything had to be downloaded, which is no part of loading.
downloaded = False


def find_folder(name: str | Path) -> Path | None:
    """A folder in this side's checkout or, as weights are seldom committed, in the user's own tree."""
    path = Path(name).expanduser()
    candidates = [path.absolute(), *([imports.user_root / path] if imports.user_root else [])]
    return next((candidate for candidate in candidates if candidate.is_dir()), None)


def load(loader: Callable[..., Any], model_id: str | Path, revision: str | None, **options: Any) -> Any:
    """Calls a `from_pretrained`. The local cache comes first, so that every round gets the same weights."""
    global downloaded
    if folder := find_folder(model_id):
        return loader(str(folder), **options)
    try:
        return loader(str(model_id), revision=revision, local_files_only=True, **options)
    except (OSError, ValueError):
        downloaded = True
    try:
        return loader(str(model_id), revision=revision, **options)
    except OSError as error:
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise BenchmarkError(
            f"Cannot download the model {str(model_id)!r}, and it is not a folder: {cause[:200]} "
            "Check `model_id`, `revision` and the network; a gated model needs HF_TOKEN."
        ) from None
