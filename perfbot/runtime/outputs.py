"""Writes a benchmark's output so that the controller can compare it without unpickling anything.

An output becomes a JSON tree in `<path>.json`, whose arrays point into the raw bytes of `<path>.bin`.
"""

import array
import contextlib
import ctypes
import dataclasses
import enum
import functools
import hashlib
import io
import itertools
import json
import math
import numbers
import os
import re
import sys
from collections import deque
from collections.abc import ItemsView, Mapping, Sequence, Set, ValuesView
from pathlib import Path
from types import GeneratorType
from typing import Any, BinaryIO

from perfbot.runtime.lazy_results import Finished
from perfbot.runtime.objects import attributes

# Beyond these, an array is sampled at even steps, and a structure is cut off.
MAX_ELEMENTS = 2**24
MAX_NODES = 200_000
MAX_DEPTH = 40
# More than a message shows, so that the controller can tell a secret before it cuts.
SHOWN_CHARACTERS = 2000

Node = dict[str, Any]


@dataclasses.dataclass
class Generation:
    """Generated tokens by row and step, with each step's best candidates: they tell a near tie from a fault."""

    LEADERS = 32

    tokens: list[list[int]]
    leaders: list[list[list[int]]]
    scores: list[list[list[float]]]
    # Sampled tokens need not be the best ones.
    is_sampled: bool = False


def write(
    output: Any, path: str, precision: str | None, quantization: str | None = None, **notes: Any
) -> bool:
    """Returns False if the output was too large to be written whole. `notes` go into the header."""
    with open(f"{path}.bin", "wb") as blob:
        writer = _Writer(blob)
        tree = writer.node(output)
    header = {"precision": precision, "quantization": quantization, "tree": tree, **notes}
    Path(f"{path}.json").write_text(json.dumps(header))
    return writer.is_whole


class _Writer:
    def __init__(self, blob: BinaryIO) -> None:
        self.blob = blob
        self.nodes = 0
        # The ids of the values that hold the one that is being written.
        self.parents: list[int] = []
        self.is_whole = True
        # The sides' checkouts have different paths, which is no difference in output.
        self.checkout = os.getcwd()
        self.promised: dict[int, tuple[Any, Any]] = {}
        self.reads_properties = True

    def node(self, value: Any) -> Node:
        self.nodes += 1
        if id(value) in self.parents:
            return _exact("<cycle>")
        if self.nodes > MAX_NODES or len(self.parents) > MAX_DEPTH:
            self.is_whole = False
            return _exact("<cut off>")
        self.parents.append(id(value))
        node = self.describe(value)
        self.parents.pop()
        return node

    def describe(self, value: Any) -> Node:
        if isinstance(value, Finished):
            self.promised = value.values
            return self.node(value.result)
        if id(value) in self.promised and (given := self.promised[id(value)][1]) is not value:
            return self.node(given)
        library = type(value).__module__.partition(".")[0]
        if value is None or isinstance(value, enum.Enum):
            return _exact(str(value))
        if isinstance(value, Generation):
            return {"kind": "generation", **vars(value)}
        if isinstance(value, (str, os.PathLike)):
            return _exact(repr(str(value).replace(self.checkout, ".")))
        if isinstance(value, (bytes, bytearray, memoryview)):
            return _exact(repr(bytes(value).replace(os.fsencode(self.checkout), b".")))
        if isinstance(value, (io.StringIO, io.BytesIO)) and not value.closed:
            return self.node(value.getvalue())
        if isinstance(value, int):
            return {"kind": "number", "value": int(value)} if abs(value) < 2**63 else _exact(hex(value))
        if isinstance(value, float):
            return {"kind": "number", "value": float(value), "precision": _float_precision([value])}
        if isinstance(value, complex):
            return self.node([value.real, value.imag])
        # Before arrays, as a TensorDict has a tensor's methods too.
        if isinstance(value, Mapping):
            items = {self.key(key): item for key, item in itertools.islice(value.items(), MAX_NODES)}
            return {"kind": "dict", "items": {key: self.node(items[key]) for key in sorted(items)}}
        if hasattr(value, "detach") and hasattr(value, "data_ptr"):
            return self.tensor(value)
        if library == "mlx" and hasattr(value, "dtype"):
            return self.mlx_array(value)
        if library == "scipy" and hasattr(value, "toarray"):
            return self.node(value.toarray())
        if library == "PIL" and hasattr(value, "getpalette"):
            return self.image(value)
        if library == "numpy" and hasattr(value, "filled"):
            return self.node({"data": value.filled(0), "mask": sys.modules["numpy.ma"].getmaskarray(value)})
        if library == "pandas" and hasattr(value, "axes"):
            columns = dict(value.items()) if value.ndim == 2 else value.to_numpy()
            return self.node(columns)
        if hasattr(type(value), "__array__"):
            return self.numpy_array(value.__array__())
        if isinstance(value, Set) and not isinstance(value, ItemsView):
            return self.sequence(sorted(value, key=self.key))
        if isinstance(value, (list, tuple, deque, array.array, ItemsView, ValuesView)):
            return self.sequence(list(value))
        return self.other(value)

    def key(self, key: Any) -> str:
        if isinstance(key, frozenset):
            return str(sorted(map(self.key, key)))
        key = key.item() if type(key).__module__ == "numpy" else key
        return without_addresses(repr(key)).replace(self.checkout, ".")

    def sequence(self, items: list[Any]) -> Node:
        # Nested lists of numbers are written as arrays, so that a vectorised rewrite still compares equal.
        shape, flat = [len(items)], items
        while flat and len(shape) < 8 and all(isinstance(row, (list, tuple)) for row in flat):
            if len(widths := set(map(len, flat))) > 1 or len(flat) * len(flat[0]) > MAX_ELEMENTS:
                break
            shape.append(widths.pop())
            flat = list(itertools.chain.from_iterable(flat))
        types = set(map(type, flat))
        kept = flat[:: self.stride(shape)]
        try:
            if all(issubclass(kind, numbers.Integral) for kind in types):
                return self.array(shape, "q", None, array.array("q", kept).tobytes())
            if all(issubclass(kind, numbers.Real) for kind in types):
                return self.array(shape, "d", _float_precision(flat), array.array("d", kept).tobytes())
        except OverflowError:
            pass
        if len(items) > 1000 and types <= {str, bytes, int, bool, type(None)}:
            return _exact(repr((shape, flat)).replace(self.checkout, "."))
        return {"kind": "list", "items": [self.node(item) for item in items[:MAX_NODES]]}

    def array(self, shape: Any, code: str, precision: str | None, data: bytes) -> Node:
        if not shape:
            return {"kind": "number", "value": array.array(code, data)[0], "precision": precision}
        layout = {"shape": list(shape), "stride": self.stride(shape), "offset": self.blob.tell()}
        count = self.blob.write(data) // array.array(code).itemsize
        return {"kind": "array", "code": code, "precision": precision, "count": count, **layout}

    def stride(self, shape: Any) -> int:
        """Return the step between kept elements. It shares no factor with an axis, or it would skip a channel."""
        size = math.prod(shape)
        step = max(1, math.ceil(size / MAX_ELEMENTS))
        while math.gcd(step, size) > 1:
            step += 1
        self.is_whole &= step == 1
        return step

    def tensor(self, tensor: Any) -> Node:
        import torch

        tensor = tensor.detach()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        precision = str(tensor.dtype).removeprefix("torch.") if tensor.is_floating_point() else None
        code = _code(precision)
        flat = tensor.reshape(-1)[:: self.stride(tensor.shape)].cpu()
        flat = flat.to({"q": torch.int64, "f": torch.float32, "d": torch.float64}[code]).contiguous()
        data = ctypes.string_at(flat.data_ptr(), flat.numel() * flat.element_size())
        return self.array(tensor.shape, code, precision, data)

    def mlx_array(self, values: Any) -> Node:
        import mlx.core as mx

        precision = str(values.dtype).rpartition(".")[2] if mx.issubdtype(values.dtype, mx.floating) else None
        flat = values.reshape(-1)[:: self.stride(values.shape)].astype(mx.float32 if precision else mx.int64)
        return self.array(values.shape, "f" if precision else "q", precision, bytes(memoryview(flat)))

    def numpy_array(self, values: Any) -> Node:
        if values.dtype.kind == "c":
            return self.node([values.real, values.imag])
        if values.dtype.kind not in "biuf":
            return self.node(values.tolist())
        precision = values.dtype.name if values.dtype.kind == "f" else None
        flat = values.reshape(-1)[:: self.stride(values.shape)].astype(_code(precision))
        return self.array(values.shape, _code(precision), precision, flat.tobytes())

    def image(self, image: Any) -> Node:
        """Equal arithmetic in another order can move a pixel by one level, which `step` allows."""
        if image.mode in ("1", "P", "PA"):
            image = image.convert("RGBA")
        code = "f" if image.mode.startswith(("F", "I")) else "B"
        levels = array.array(code, (image.convert("F") if code == "f" else image).tobytes())
        shape = [image.height, image.width, len(image.getbands())]
        sampled = array.array("f", levels[:: self.stride(shape)])
        return {**self.array(shape, "f", "float32", sampled.tobytes()), "step": int(code == "B")}

    def other(self, value: Any) -> Node:
        """An object, by what it shows. Its private attributes are how it works, which a change is free to alter."""
        if callable(value):
            return _exact(self.key(value))
        stored = attributes(value) or _native_state(value)
        shown = {name: part for name, part in stored.items() if name[0] != "_"}
        items = {repr(name): self.node(shown[name]) for name in sorted(shown)}
        computed = self.computed(value) if self.reads_properties else {}
        if not stored and (not computed or " object at 0x" not in repr(value)):
            return _exact(self.key(value))
        # Where nothing else leads to them, they are its content. Beside public ones, a number or a dict is
        # more often a counter or a cache.
        private = {
            repr(name): self.node(part)
            for name, part in sorted(stored.items())
            if name[0] == "_" and not computed and (not shown or _is_series(part))
        }
        return {"kind": "dict", "items": {**computed, **items}, "private": private}

    def computed(self, value: Any) -> dict[str, Node]:
        """Its properties, and its items if it can be indexed. Theirs are not read: `T` or `parent` never ends."""
        kind, parts = type(value), {}
        for name in dir(kind):
            if name[0] != "_" and isinstance(
                getattr(kind, name, None), (property, functools.cached_property)
            ):
                with contextlib.suppress(Exception):
                    parts[repr(name)] = getattr(value, name)
        if isinstance(value, Sequence):
            parts["items"] = list(itertools.islice(value, MAX_NODES))
        self.reads_properties = False
        nodes = {name: self.node(part) for name, part in parts.items()}
        self.reads_properties = True
        return nodes


def _native_state(value: Any) -> dict[str, Any]:
    """What a class written in C would pickle, such as an XML element's text and children."""
    with contextlib.suppress(Exception):
        if isinstance(state := value.__getstate__(), dict):
            return {str(name).lstrip("_") or "_": part for name, part in state.items()}
        return {"state": state} if state else {}
    return {}


def _is_series(value: Any) -> bool:
    return isinstance(value, (list, tuple, bytes, bytearray, GeneratorType)) or hasattr(value, "dtype")


def _exact(text: str) -> Node:
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()
    shown = text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}..."
    return {"kind": "exact", "digest": digest, "shown": shown.encode(errors="replace").decode()}


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _code(precision: str | None) -> str:
    return "q" if precision is None else "d" if precision == "float64" else "f"


def _float_precision(values: list[Any]) -> str:
    """Python floats that came from float32 tensors, by `.item()` or `.tolist()`, are only as exact as those."""
    fractions = [float(value) for value in values[:100] if math.isfinite(value) and value % (1 / 64)]
    return "float32" if fractions and array.array("f", fractions).tolist() == fractions else "float64"
