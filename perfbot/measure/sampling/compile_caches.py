"""A case's compile caches, one for each side, and the kernels that are kept between runs.

No graph is ever shared: its key holds a custom operator's name and not its code, so head would run base's. A kernel's
key is its own code. The sides also share autotuning's choices, or the same graph could get different kernels, an offset
that would repeat in every round.
"""

import contextlib
import hashlib
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

from perfbot.files import cache_home

# A quicker compile is made from nothing on each side, which gives its time.
EXPENSIVE_SECONDS = 40.0
# Kept kernels start afresh after this, so that those of old code and old releases do not pile up.
KEPT_SECONDS = 14 * 24 * 3600

GRAPHS = ("fxgraph", "aotautograd")
# Each of these is keyed by the code of the kernels that it chooses among. A graph has the first kind built in.
PRODUCT_TABLES = "cache/*"
LAUNCH_CHOICES = ("*/*.best_config", "triton/*/*.autotune.json")


def environment(folder: Path, side: str) -> dict[str, str]:
    return {"TORCHINDUCTOR_CACHE_DIR": str(folder / side), "TRITON_CACHE_DIR": str(folder / side / "triton")}


def share_tuning(folder: Path) -> bool:
    """Gives head the choices that base made, and says whether head compiled a graph that base did not."""
    base, head = folder / "base", folder / "head"

    def graphs(cache: Path) -> set[str]:
        return {path.name for path in cache.glob("fxgraph/*/*")}

    def on_both_sides(*patterns: str) -> list[tuple[Path, Path]]:
        pairs = ((path, head / path.relative_to(base)) for pattern in patterns for path in base.glob(pattern))
        return [pair for pair in pairs if pair[1].is_file()]

    graphs_differ = bool(graphs(head) - graphs(base))
    for source, target in on_both_sides(*LAUNCH_CHOICES):
        shutil.copyfile(source, target)
    for source, target in on_both_sides(PRODUCT_TABLES):
        # Inductor could not read such a table either.
        with contextlib.suppress(ValueError):
            table = json.loads(target.read_bytes())
            merged = _overruled(table, json.loads(source.read_bytes()))
            if merged != table:
                target.write_text(json.dumps(merged))
                for name in GRAPHS:
                    shutil.rmtree(head / name, ignore_errors=True)
    return graphs_differ


def _overruled(head: Any, base: Any) -> Any:
    """Returns head's entries, with base's value wherever base has one. Head's other shapes need no tuning again."""
    if isinstance(head, dict) and isinstance(base, dict):
        return {key: _overruled(value, base.get(key, value)) for key, value in head.items()}
    return base


def kept_folder(project: Path, python: str, case: str) -> Path:
    name = hashlib.sha256(f"{project}\0{python}\0{case}".encode()).hexdigest()[:32]
    return cache_home() / "kernels" / str(int(time.time() // KEPT_SECONDS)) / name


def copy_kernels(source: Path, target: Path) -> bool:
    """Says whether the target now has any. A failure only makes compiling slower."""

    def copy(old: str, new: str) -> None:
        if os.path.exists(new):
            return
        data = Path(old).read_bytes()
        # Triton lists each kernel's files by their whole paths.
        data = data.replace(bytes(source), bytes(target)) if "/__grp__" in old else data
        # Whole or not at all, as another job may be reading.
        partial = Path(f"{new}.{os.getpid()}")
        partial.write_bytes(data)
        partial.replace(new)

    with contextlib.suppress(OSError):
        shutil.copytree(
            source,
            target,
            ignore=shutil.ignore_patterns(*GRAPHS, "locks"),
            copy_function=copy,
            dirs_exist_ok=True,
        )
    return any(target.glob("*/*"))


def keep(source: Path, kept: Path) -> None:
    for period in kept.parent.parent.glob("*"):
        if period != kept.parent:
            shutil.rmtree(period, ignore_errors=True)
    copy_kernels(source, kept)


def clear(folder: Path) -> None:
    for side in ("base", "head"):
        shutil.rmtree(folder / side, ignore_errors=True)
