"""Keeps what a run has measured so far, so that even a kill loses only the round under way."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
from msgspec.structs import replace

from perfbot.files import locked
from perfbot.records import CaseResult, Metric, Run
from perfbot.store.files import RunFiles


class Journal:
    """JSON lines: the run without its cases, then a case for each round. Locked while its writer lives."""

    def __init__(self, folder: Path, run: Run) -> None:
        folder.mkdir(exist_ok=True)
        self.path = folder / f"{run.id}.jsonl"
        self._held = ExitStack()
        self.file = self._held.enter_context(self.path.open("xb", buffering=0))
        self._held.enter_context(locked(self.path))
        self.append(run)

    def append(self, record: Run | CaseResult) -> None:
        self.file.write(msgspec.json.encode(record) + b"\n")

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.close()

    def close(self) -> None:
        self._held.close()


def recover(folder: Path, files: RunFiles) -> None:
    """Turns the journals of dead processes into run files."""
    for path in folder.glob("*.jsonl"):
        try:
            with locked(path, wait=False):
                # What follows the last newline was cut off by the kill.
                lines = path.read_bytes().split(b"\n")[:-1]
            if len(lines) > 1:
                files.write_all([_assemble(lines)])
        except (BlockingIOError, FileNotFoundError):
            continue
        except msgspec.MsgspecError:
            path.rename(path.with_suffix(".damaged"))
        path.unlink(missing_ok=True)


def _assemble(lines: Sequence[bytes]) -> Run:
    rounds: dict[str, list[CaseResult]] = {}
    for line in lines[1:]:
        case = msgspec.json.decode(line, type=CaseResult)
        rounds.setdefault(case.id, []).append(case)
    cases = tuple(map(join_rounds, rounds.values()))
    return replace(msgspec.json.decode(lines[0], type=Run), cases=cases, interrupted=True)


def join_rounds(rounds: Sequence[CaseResult]) -> CaseResult:
    """One case from its rounds, with each metric described over all its samples. The last round's outcome holds."""
    from perfbot.stats.summary import summarise

    if rounds[-1].outcome != "ok":
        return rounds[-1]
    parts: dict[str, list[Metric]] = {}
    for one in rounds:
        for name, metric in one.metrics.items():
            parts.setdefault(name, []).append(metric)
    metrics = {}
    for name, pieces in parts.items():
        samples = tuple(values for piece in pieces for values in piece.samples)
        levels = tuple(level for piece in pieces for level in piece.levels)
        summary = summarise([value for values in samples for value in values])
        metrics[name] = replace(pieces[-1], samples=samples, levels=levels, **summary)
    return replace(rounds[-1], metrics=metrics, rounds=len(rounds))
