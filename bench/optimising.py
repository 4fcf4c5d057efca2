"""The loop of docs/optimising.md on a real model: how long each answer takes, and what it is.

Usage: python -m bench.optimising
Each edit is compared with the last one that was kept, and is kept only if it is `improved`.
"""

import tempfile
from pathlib import Path

from bench.calibration.workloads import git
from bench.sooner import compare
from bench.verdicts import describe

BENCHMARK = """
import perfbot, search

class Embed(perfbot.Benchmark):
    def setup(self):
        self.tokenizer, self.model = search.load()
        self.texts = [f"Which commit made request {number} so much slower?" for number in range(8)]

    def run(self):
        return search.embed(self.tokenizer, self.model, self.texts)
"""
SEARCH = """
import torch
from transformers import BertModel, BertTokenizerFast

NAME = "sentence-transformers/all-MiniLM-L6-v2"

def load():
    return BertTokenizerFast.from_pretrained(NAME), BertModel.from_pretrained(NAME).eval()

@torch.no_grad()
def embed(tokenizer, model, texts):
    batch = tokenizer(texts, padding="max_length", max_length=32, return_tensors="pt")
    states = model(**batch).last_hidden_state
    mask = batch["attention_mask"].unsqueeze(-1)
    return (states * mask).sum(1) / mask.sum(1)
"""
ONE_AT_A_TIME = (
    "torch.cat([model(**{k: v[i : i + 1] for k, v in batch.items()})[0] for i in range(len(texts))])"
)
EDITS = {
    "Drop the last layer": ("(NAME).eval()", "(NAME, num_hidden_layers=5).eval()"),
    "Embed one text at a time": ("model(**batch).last_hidden_state", ONE_AT_A_TIME),
    "Pool with einsum": ("(states * mask).sum(1)", "torch.einsum('bti,btj->bi', states, mask.float())"),
    "Pad to the longest text": ('padding="max_length", max_length=32', "padding=True"),
    "Use inference mode": ("no_grad", "inference_mode"),
    "Leave out the unused pooler": ("(NAME).eval()", "(NAME, add_pooling_layer=False).eval()"),
}
OPTIONS = ("--benchmarks-from", "main", "--threshold", "5", "--budget", "60")


def ask(folder: Path, name: str, base: str) -> str:
    seconds, (case,) = compare(folder, None, base, *OPTIONS)
    print(f"{name}: {seconds:.0f} s", describe(case), flush=True)
    return case["outcome"]


def main(folder: Path) -> None:
    source = folder / "search.py"
    source.write_text(SEARCH)
    (folder / "benchmarks").mkdir()
    (folder / "benchmarks" / "embed.py").write_text(BENCHMARK)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Embed texts")
    git(folder, "switch", "--quiet", "--create", "faster")
    for name, (old, new) in EDITS.items():
        source.write_text(source.read_text().replace(old, new))
        if ask(folder, name, "HEAD") == "improved":
            git(folder, "commit", "--quiet", "--all", "--message", name)
        else:
            git(folder, "restore", "search.py")
    ask(folder, "Confirm all that was kept", "main")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        main(Path(place))
