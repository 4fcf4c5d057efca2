"""Compares two outputs that workers wrote (perfbot.worker.outputs has the format)."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

# The relative difference that reordering a computation can cause at each precision.
TOLERANCES = {"float64": 1e-6, "float32": 5e-4, "float16": 2e-2, "bfloat16": 6e-2}
# Below this, a value is zero with rounding error.
ZEROES = {"float64": 1e-12, "float32": 1e-7, "float16": 1e-4, "bfloat16": 1e-3}
CHUNK = 2**18

Node = dict[str, Any]


@dataclass(frozen=True)
class Difference:
    # The largest relative difference between numbers that correspond.
    distance: float = 0.0
    # Set if the outputs differ by more than rounding can explain.
    problem: str | None = None
    # Whether that is a matter of NaN, type or shape, which randomness would not explain either.
    is_gross: bool = False


class Output:
    def __init__(self, path: Path) -> None:
        header = json.loads(Path(f"{path}.json").read_bytes())
        self.tree: Node = header["tree"]
        self.precision: str | None = header["precision"]
        self.blob = Path(f"{path}.bin")

    def chunks(self, node: Node) -> Any:
        """A node's numbers, a piece at a time, to keep the controller small."""
        if node["kind"] == "number":
            yield np.array([node["value"]])
            return
        size = np.dtype(node["code"]).itemsize
        for start in range(0, node["count"], CHUNK):
            count = min(CHUNK, node["count"] - start)
            yield np.fromfile(self.blob, node["code"], count, offset=node["offset"] + start * size)


def compare(expected: Path, actual: Path, tolerance: float | None) -> Difference:
    matcher = _Matcher(Output(expected), Output(actual), tolerance)
    try:
        with np.errstate(all="ignore"):
            matcher.match(matcher.expected.tree, matcher.actual.tree, "the output")
    except _Mismatch as mismatch:
        return Difference(matcher.distance, mismatch.problem, mismatch.is_gross)
    return Difference(matcher.distance)


class _Mismatch(Exception):
    def __init__(self, problem: str, *, is_gross: bool = False) -> None:
        self.problem, self.is_gross = problem, is_gross


class _Matcher:
    def __init__(self, expected: Output, actual: Output, tolerance: float | None) -> None:
        self.expected, self.actual, self.tolerance = expected, actual, tolerance
        self.distance = 0.0

    def match(self, expected: Node, actual: Node, place: str) -> None:
        kind = expected["kind"]
        if {kind, actual["kind"]} == {"list", "array"}:
            expected, actual, kind = _as_list(expected), _as_list(actual), "list"
        if kind != actual["kind"] or expected.get("shape") != actual.get("shape"):
            raise _Mismatch(f"{place} is {_show(actual)}, not {_show(expected)}", is_gross=True)
        if kind == "exact" and expected["digest"] != actual["digest"]:
            both = f"{actual['shown']}, not {expected['shown']}"
            is_hidden = expected["shown"] == actual["shown"]
            raise _Mismatch(f"{place} differs after {actual['shown']}" if is_hidden else f"{place} is {both}")
        if kind == "list":
            if len(expected["items"]) != len(actual["items"]):
                raise _Mismatch(f"{place} is {_show(actual)}, not {_show(expected)}")
            for index, pair in enumerate(zip(expected["items"], actual["items"], strict=True)):
                self.match(*pair, f"{place}[{index}]")
        if kind == "dict":
            for key in sorted(expected["items"].keys() ^ actual["items"].keys()):
                raise _Mismatch(
                    f"{place} {'lacks' if key in expected['items'] else 'adds'} the key {key[:80]}"
                )
            for key, item in expected["items"].items():
                self.match(item, actual["items"][key], f"{place}[{key[:80]}]")
        if kind in ("number", "array") and (kind == "array" or expected != actual):
            self.numbers(expected, actual, place)
        if kind == "generation":
            self.generation(expected, actual)

    def limits(self, *precisions: str | None) -> tuple[float, float]:
        """The relative and the absolute difference allowed. Whole numbers must be equal."""
        known = [name if name in TOLERANCES else "bfloat16" for name in precisions if name]
        coarsest = max(known, key=TOLERANCES.__getitem__, default=None)
        if self.tolerance is not None:
            return self.tolerance, ZEROES["float64"] if self.tolerance else 0.0
        return (TOLERANCES[coarsest], ZEROES[coarsest]) if coarsest else (0.0, 0.0)

    def numbers(self, expected: Node, actual: Node, place: str) -> None:
        precisions = [expected.get("precision"), actual.get("precision")]
        if any(precisions):
            precisions += [self.expected.precision, self.actual.precision]
        relative, absolute = self.limits(*precisions)
        scale = self.scale(expected)
        for want, got in zip(self.expected.chunks(expected), self.actual.chunks(actual), strict=True):
            differs = (want != got) & ~(np.isnan(want) & np.isnan(got))
            want, got = want[differs], got[differs]
            if (broken := ~(np.isfinite(want) & np.isfinite(got))).any():
                shown = f"{got[broken][0]}, not {want[broken][0]}".replace("nan", "NaN")
                raise _Mismatch(f"{place} holds {shown}", is_gross=True)
            if not want.size:
                continue
            gaps = np.abs(want.astype(float) - got)
            # Against the larger of a value and its array's typical size, since sums that cancel lose digits.
            distances = gaps / np.maximum(np.maximum(np.abs(want.astype(float)), scale), 1e-300)
            self.distance = max(self.distance, min(float(np.where(gaps > absolute, distances, 0).max()), 1e9))
            if (wrong := (distances > relative) & (gaps > absolute) if relative else gaps >= 0).any():
                worst = int(np.argmax(np.where(wrong, distances, -1)))
                verb = "is" if expected["kind"] == "number" else "holds"
                raise _Mismatch(f"{place} {verb} {got[worst]!s}, not {want[worst]!s}")

    def scale(self, node: Node) -> float:
        total, count = 0.0, 0
        for chunk in self.expected.chunks(node):
            # Masks hold huge numbers in place of infinity, which say nothing of the others' size.
            sizes = np.abs(chunk[np.abs(chunk) < 1e30].astype(float))
            total, count = total + float(sizes.sum()), count + sizes.size
        return total / max(count, 1)

    def generation(self, expected: Node, actual: Node) -> None:
        """Scores must agree step by step. The texts may part only at a near tie, and cannot be compared after it."""
        relative, _ = self.limits(self.expected.precision, self.actual.precision, "float32")
        if np.shape(expected["tokens"]) != np.shape(actual["tokens"]):
            raise _Mismatch("the number of generated tokens differs", is_gross=True)
        for row, tokens in enumerate(expected["tokens"]):
            if any(math.isnan(score) for step in actual["scores"][row] for score in step):
                raise _Mismatch("the logits hold NaN", is_gross=True)
            for step, token in enumerate(tokens):
                want, got = (
                    dict(zip(side["leaders"][row][step], side["scores"][row][step], strict=True))
                    for side in (expected, actual)
                )
                scale = max((abs(score) for score in want.values() if math.isfinite(score)), default=0) or 1.0
                shared = [key for key in want.keys() & got.keys() if want[key] != got[key]]
                distance = max((abs(want[key] - got[key]) / scale for key in shared), default=0.0)
                self.distance = max(self.distance, min(distance, 1e9))
                chosen = actual["tokens"][row][step]
                lead = max(want.values()) - want.get(chosen, min(want.values()))
                if chosen != token and lead > 2 * relative * scale:
                    raise _Mismatch(
                        f"generated token {step + 1} is {chosen}, not {token}, and was no near tie"
                    )
                if distance > relative:
                    raise _Mismatch(f"the logits of generated token {step + 1} are off by {distance:.2%}")
                if chosen != token:
                    break


def _as_list(node: Node) -> Node:
    """An array as the list of its rows, to compare it with a list of arrays."""
    if node["kind"] == "list":
        return node
    rows, *shape = node["shape"]
    if not shape or node["count"] != rows * math.prod(shape):
        raise _Mismatch("the output has an array of numbers on one side and a mixed list on the other")
    count = math.prod(shape)
    step = count * np.dtype(node["code"]).itemsize
    items = [
        {**node, "shape": shape, "count": count, "offset": node["offset"] + row * step} for row in range(rows)
    ]
    return {"kind": "list", "items": items}


def _show(node: Node) -> str:
    if node["kind"] == "array":
        return f"an array of shape {tuple(node['shape'])}"
    if "items" in node:
        return f"a {node['kind']} of {len(node['items'])}"
    return str(node.get("shown", node.get("value", "generated text"))).replace("nan", "NaN")
