"""Compares two outputs that workers wrote, field by field. perfbot.runtime.outputs has the format."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from perfbot import secrets

# The relative difference that reordering a computation can cause at each precision.
TOLERANCES = {"float64": 1e-6, "float32": 5e-4, "float16": 2e-2, "bfloat16": 6e-2}
# Below this, a value is zero with rounding error.
ZEROES = {"float64": 1e-12, "float32": 1e-7, "float16": 1e-4, "bfloat16": 1e-3}
# How far quantized weights may move an output from the unquantized one. docs/figures.md has measurements.
QUANTIZED_TOLERANCES = {"int8": 0.15, "int4": 0.5}
# From here up, errors have long tails: an array is judged as a whole, and one value may be further off.
COARSE = TOLERANCES["float16"]
OUTLIER_FACTOR = 8
# Of a step's best candidates. Unrelated models share almost none, whatever the size of their logits.
LEAST_SHARED_LEADERS = 0.2
# A value this many times larger than both 1 and its array's small values is huge, as a mask or a timestamp is.
HUGE_FACTOR = 100
# Huge values that were computed, such as a spectrum's peaks, leave up to this much rounding error in the zeros.
ROUNDING_OF_HUGE = 1e-4
# A wider array's columns share fields.
MOST_COLUMNS = 4096

Node = dict[str, Any]
# The steps from an output's name down to one of its parts. The last may be the number of an array's column.
Field = tuple[Any, ...]


class Mismatch(NamedTuple):
    field: Field
    description: str
    # It is a matter of NaN, type or shape, which randomness would not explain.
    is_gross: bool


class Output:
    def __init__(self, path: Path) -> None:
        header = json.loads(Path(f"{path}.json").read_bytes())
        self.tree: Node = header["tree"]
        self.precision: str | None = header["precision"]
        self.quantization: str | None = header["quantization"]
        self.blob = f"{path}.bin"
        # Fingerprints of the tensors that the output rests on, where perfbot changed the weights for it.
        self.basis = set(header.get("basis", ()))
        # There were no such weights to change.
        self.is_as_first = "is_as_first" in header

    def is_as_exact_as(self, other: "Output") -> bool:
        return (self.precision, self.quantization) == (other.precision, other.quantization)

    def values(self, node: Node) -> Any:
        if node["kind"] == "number":
            return np.array([node["value"]])
        return np.fromfile(self.blob, node["code"], node["count"], offset=node["offset"])


def exists(path: Path) -> bool:
    return Path(f"{path}.json").exists()


def may_part(expected: Path, actual: Path) -> bool:
    """Whether both are tokens or text from models of unequal precision, where one near tie changes all that follows."""

    def has_floats(node: Node) -> bool:
        items = node.get("items", ())
        return bool(node.get("precision")) or any(
            map(has_floats, items.values() if isinstance(items, dict) else items)
        )

    reference = Output(expected)
    return not reference.is_as_exact_as(Output(actual)) and not has_floats(reference.tree)


def compare(expected: Path, actual: Path, tolerance: float | None) -> "Difference":
    return Difference(tolerance).add(expected, actual)


def place(field: Field) -> str:
    """Return a field as a message names it, without its moment and its column."""
    return "".join(_short(step) for step in field[1:] if isinstance(step, str))


class Difference:
    """What tells some pairs of outputs apart."""

    def __init__(self, tolerance: float | None) -> None:
        self.tolerance = tolerance
        # The largest relative difference between numbers that correspond; for coarse arrays, the relative L2 one.
        self.distance = 0.0
        # What rounding cannot explain.
        self.mismatches: list[Mismatch] = []
        # The fields that agree only because both sides hold nothing but NaN there.
        self.all_nan: list[Field] = []

    @property
    def problem(self) -> str | None:
        return self.mismatches[0].description if self.mismatches else None

    def add(self, expected: Path, actual: Path, moment: str = "", name: str = "the output") -> "Difference":
        self.expected = Output(expected)
        self.actual = Output(actual)
        # Equal weights give equal outputs, quantized or not, so only a difference in quantization earns slack.
        kinds = {self.expected.quantization} ^ {self.actual.quantization}
        self.slack = max([0.0, *(QUANTIZED_TOLERANCES.get(kind or "", 0.0) for kind in kinds)])
        with np.errstate(all="ignore"):
            self._match(self.expected.tree, self.actual.tree, (moment, name))
        return self

    def _note(self, field: Field, words: str, *, is_gross: bool = False) -> None:
        self.mismatches.append(Mismatch(field, place(field) + words, is_gross))

    def _widen(self, distance: float) -> None:
        self.distance = max(self.distance, min(float(distance), 1e9))

    def _match(self, expected: Node, actual: Node, field: Field) -> None:
        if {expected["kind"], actual["kind"]} == {"list", "array"}:
            expected, actual = _as_list(expected), _as_list(actual)
        kind = expected["kind"]
        is_gross = kind != actual["kind"] or expected.get("shape") != actual.get("shape")
        is_resized = kind == "list" and len(expected["items"]) != len(actual.get("items", ()))
        # Texts have digests. A lone whole number is as exact, unless the other side has a float.
        is_whole = kind == "number" and not expected.get("precision") and not actual.get("precision")
        key = "value" if is_whole else "digest"
        if is_gross or is_resized or expected.get(key) != actual.get(key):
            want, got = _show(expected), _show(actual)
            words = f" differs after {got}" if want == got else f" is {got}, not {want}"
            self._note(field, f"{words}. It must be exactly the same", is_gross=is_gross)
        elif kind == "list":
            for index, item in enumerate(expected["items"]):
                self._match(item, actual["items"][index], (*field, f"[{index}]"))
        elif kind == "dict":
            self._match_keys(expected, actual, field)
        elif kind == "generation":
            for row in range(len(expected["tokens"])):
                if np.isnan(actual["scores"][row]).any():
                    if np.isnan(expected["scores"][row]).any():
                        self.all_nan.append(field)
                    else:
                        self._note(field, " has NaN among its logits", is_gross=True)
                elif problem := self._generation_problem(expected, actual, row):
                    self._note(field, problem)
        elif kind == "array" or expected.get("value") != actual.get("value"):
            self._match_numbers(expected, actual, field)

    def _match_keys(self, expected: Node, actual: Node, field: Field) -> None:
        want, got = expected["items"], actual["items"]
        are_objects = "private" in expected and "private" in actual
        # An object may gain an attribute.
        for key in sorted(want.keys() - got.keys() if are_objects else want.keys() ^ got.keys()):
            # The keys that head adds share a field, as a random key is another one in each run.
            step = f"[{key}]" if key in want else ""
            self._note((*field, step), " is missing" if step else f" adds the key {_short(key)}")
        if are_objects and expected["private"].keys() == actual["private"].keys():
            want, got = want | expected["private"], got | actual["private"]
        for key in filter(got.__contains__, want):
            self._match(want[key], got[key], (*field, f"[{key}]"))

    def _limits(self, *precisions: str | None) -> tuple[float, float]:
        """Return the relative and the absolute difference allowed between floats."""
        if self.tolerance is not None:
            return max(self.tolerance, self.slack), ZEROES["float64"]
        used = filter(None, (*precisions, self.expected.precision, self.actual.precision))
        coarsest = max(
            (name if name in TOLERANCES else "bfloat16" for name in used), key=TOLERANCES.__getitem__
        )
        return max(TOLERANCES[coarsest], self.slack), ZEROES[coarsest]

    def _match_numbers(self, expected: Node, actual: Node, field: Field) -> None:
        want, got = self.expected.values(expected), self.actual.values(actual)
        if want.size and np.isnan(want).all() and np.isnan(got).all():
            self.all_nan.append(field)
        differs = (want != got) & ~(np.isnan(want) & np.isnan(got))
        if not differs.any():
            return
        is_broken = differs & ~(np.isfinite(want) & np.isfinite(got))
        precisions = expected.get("precision"), actual.get("precision")
        if is_broken.any():
            is_wrong, rule = is_broken, "by a NaN or an infinity, which no `tolerance` allows"
        elif any(precisions):
            is_wrong, rule = self._wrong_floats(want, got, differs, expected.get("step", 0), precisions)
        else:
            is_wrong, rule = self._wrong_whole_numbers(differs)
        shape = expected.get("shape", ())
        positions = np.flatnonzero(is_wrong)
        # A very large array was written at even steps.
        originals = positions * expected.get("stride", 1)
        _, firsts = np.unique(originals % math.prod(shape[-1:]) % MOST_COLUMNS, return_index=True)
        for first in sorted(firsts):
            index = [int(axis) for axis in np.unravel_index(originals[first], shape)]
            values = f"{got[positions[first]]!s}, not {want[positions[first]]!s}".replace("nan", "NaN")
            extent = f"Values that differ: {positions.size:,} of {want.size:,},"
            column = (*field, sum(index[-1:]) % MOST_COLUMNS)
            self._note(column, f"{index or ''} is {values}. {extent} {rule}", is_gross=is_broken.any())

    def _wrong_whole_numbers(self, differs: Any) -> tuple[Any, str]:
        """Indices flip at a near tie, so a share of them may where one side is the coarser, or the user says so."""
        kinds = {self.expected.precision} ^ {self.actual.precision}
        coarse = (TOLERANCES[kind] for kind in ("float16", "bfloat16") if kind in kinds)
        share = max(self.tolerance or 0, self.slack, *coarse)
        self._widen(differs.mean())
        rule = f"where a share of {share:g} is allowed. If they are indices that can swap at a tie, raise `tolerance`"
        return differs & (differs.mean() > share), rule

    def _wrong_floats(
        self, want: Any, got: Any, differs: Any, step: float, precisions: tuple[Any, ...]
    ) -> tuple[Any, str]:
        relative, zero = self._limits(*precisions)
        sizes = np.where(np.isfinite(want), np.abs(want, dtype=float), 0)
        gaps = np.where(differs, np.abs(want.astype(float) - got), 0)
        is_usual = _is_usual(sizes) & np.isfinite(want)
        # Against the larger of a value and its array's usual size, since sums that cancel lose digits.
        distances = gaps / sizes.clip(max(sizes[is_usual].mean(), 1e-300))
        distances[gaps <= max(zero, step)] = 0
        distance = distances.max()
        is_coarse = want.size > 1 and (self.slack or (self.tolerance is None and relative >= COARSE))
        allowed = relative * OUTLIER_FACTOR if is_coarse else relative
        is_wrong = (distances > allowed) & (gaps > min(relative * sizes.mean(), ROUNDING_OF_HUGE))
        extent = f"up to {distance:.2g} of their size, where {allowed:g}"
        if is_coarse:
            norm = np.linalg.norm
            distance = max(norm(gaps[part]) / norm(sizes[part].clip(zero)) for part in (is_usual, ...))
        if distance > relative and is_coarse:
            is_wrong, extent = differs, f"{distance:.2g} as a whole, where {relative:g}"
        self._widen(distance)
        return is_wrong if relative else differs, f"by {extent} is allowed. `tolerance` changes that"

    def _generation_problem(self, expected: Node, actual: Node, row: int) -> str | None:
        """Scores must agree step by step. The texts may part only at a near tie, and cannot be compared after it."""
        relative, _ = self._limits("float32")
        # On a second input, one backend may stop earlier than another.
        for step, (token, chosen) in enumerate(
            zip(expected["tokens"][row], actual["tokens"][row], strict=False)
        ):
            want, got = (
                dict(zip(side["leaders"][row][step], side["scores"][row][step], strict=True))
                for side in (expected, actual)
            )
            sizes = np.abs(np.nan_to_num([*want.values()], neginf=0))
            scale = sizes[_is_usual(sizes)].max() or 1.0
            distance = _largest_gap(want, got) / scale
            self._widen(distance)
            lead = max(want.values()) - want.get(chosen, min(want.values()))
            name = f"'s token {step + 1}"
            if chosen != token and not expected["is_sampled"] and lead > 2 * relative * scale:
                return (
                    f"{name} is {chosen}, not {token}, and was no near tie by a `tolerance` of {relative:g}"
                )
            if distance > relative:
                return (
                    f"{name} has logits that are off by {distance:.2g}, where `tolerance` allows {relative:g}"
                )
            possible = [key for key, score in want.items() if score > min(want.values())]
            if sum(key in got for key in possible) < LEAST_SHARED_LEADERS * len(possible):
                return f"{name} has other likeliest candidates"
            if chosen != token:
                break
        return None


def _is_usual(sizes: Any) -> Any:
    """Say which are not huge. Each size counts once and zero not at all, as either may fill most of an array."""
    distinct = np.unique(sizes[sizes > 0])
    return sizes <= HUGE_FACTOR * distinct[: distinct.size // 10 + 1].max(initial=1)


def _largest_gap(want: dict[int, float], got: dict[int, float]) -> float:
    """A candidate that one side does not list has at most that side's lowest score."""
    gaps = [0.0]
    for own, other in ((want, got), (got, want)):
        lowest = min(other.values())
        for key, score in own.items():
            rival = other.get(key, min(score, lowest))
            gaps.append(0.0 if score == rival else abs(score - rival))
    return max(gaps)


def _as_list(node: Node) -> Node:
    """Return an array as the list of its rows where it has any, to compare it with a list of arrays."""
    if len(node.get("shape", ())) < 2 or node["stride"] > 1:
        return node
    rows, *shape = node["shape"]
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
    return _short(node.get("shown") or str(node.get("value", "generated text")).replace("nan", "NaN"))


def _short(text: str) -> str:
    """Secrets are masked first, as one that has been cut is no longer recognised."""
    masked = secrets.mask(text)
    return masked if len(masked) <= 80 else f"{masked[:80]}..."
