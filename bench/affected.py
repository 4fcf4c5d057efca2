"""Counts the commits of timm that a ResNet case skips under `--affected`.

Usage: python bench/affected.py CLONE [--commits N]

CLONE is a clone of huggingface/pytorch-image-models, and this interpreter needs timm's dependencies. Each first-parent
commit is judged against a trace of its parent, by perfbot's own tracer and rules. To save importing torch each time,
the trace is taken in a fork of this process and not in a worker, so reads by native code are not looked for. No
package is installed, so every edit to a file that declares them counts.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from perfbot.git import Repository
from perfbot.measure.affected.diff import Diff
from perfbot.measure.affected.traces import assemble
from perfbot.records import Trace
from perfbot.runtime import imports
from perfbot.worker.tracing import Tracer

LIBRARIES = ("torch", "torch._dynamo", "torchvision", "huggingface_hub.hf_api", "safetensors.torch")
DECLARATIONS = ("requirements", "pyproject.toml", "setup.")


def run_resnet(checkout: Path, file: Path) -> None:
    imports.checkout, sys.dont_write_bytecode = checkout, False
    sys.path.insert(0, str(checkout))
    Tracer(str(file)).start()
    timm, torch = map(importlib.import_module, ("timm", "torch"))
    model = timm.create_model("resnet18").eval()
    with torch.inference_mode():
        for _ in range(2):
            model(torch.randn(1, 3, 64, 64))


def trace_of(checkout: Path) -> Trace:
    file = checkout.with_name("trace")
    file.write_bytes(b"")
    process = multiprocessing.get_context("fork").Process(target=run_resnet, args=(checkout, file))
    process.start()
    process.join()
    if process.exitcode:
        return Trace(doubts=frozenset({"it fails on base"}))
    findings = [tuple(json.loads(line)) for line in file.read_bytes().splitlines()]
    return assemble(findings, sees_native_reads=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--commits", type=int, default=200)
    options = parser.parse_args()
    # Some commits ask the Hub about a model on import.
    os.environ["HF_HUB_OFFLINE"] = "1"
    for name in LIBRARIES:
        importlib.import_module(name)
    clone = Repository(options.clone.resolve())
    commits = clone.git("rev-list", "--first-parent", "--reverse", f"-{options.commits}", "HEAD").split()
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        base, head = Path(folder, "base").resolve(), Path(folder, "head").resolve()
        for side in (base, head):
            clone.git("clone", "--quiet", "--shared", "--no-checkout", ".", str(side))
        Repository(base).git("checkout", "--quiet", f"{commits[0]}^")
        trace, is_stale = trace_of(base), False
        for commit in commits:
            Repository(base).git("checkout", "--quiet", f"{commit}^")
            Repository(head).git("checkout", "--quiet", commit)
            diff = Diff(base, head)
            loaded = [path for path in diff.paths if path in trace.lines]
            # An older trace is enough to tell that a module which it loads has changed.
            reason = diff.effect_on(Trace(lines=trace.lines, sees_native_reads=True)) if loaded else None
            if not reason and any(path.startswith(DECLARATIONS) for path in diff.paths):
                reason = "the packages may differ"
            elif not reason:
                trace = trace_of(base) if is_stale else trace
                is_stale = False
                reason = diff.effect_on(trace)
            is_stale = is_stale or any(path.startswith("timm/") for path in diff.paths)
            tally.update({"skipped": int(not reason), "touch a module that it loads": int(bool(loaded))})
            print(commit[:8], reason or "unaffected", flush=True)
    for name, count in tally.items():
        print(f"{count} of {len(commits)} {name}")


if __name__ == "__main__":
    main()
