"""Seeded inputs, dense or sparse."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

from perfbot.benchmarks.options import choice, full_dtype_name
from perfbot.errors import BenchmarkError

FORMATS = ("dense", "coo", "csr", "csc")
INTEGER_DTYPES = ("int8", "uint8", "int16", "int32", "int64")
# Positions and whole numbers are scaled from a float64, which holds this many exactly.
MAX_COUNT = 2**53


def random_tensor(
    shape: int | Sequence[int],
    format: str = "dense",
    *,
    sparsity: float = 0.0,
    dtype: Any = "float32",
    values: tuple[float, float] = (0, 1),
    seed: int = 0,
) -> Any:
    """A torch tensor in which exactly the share `sparsity` of the elements is zero.

    The others are uniform within `values`, ends included. The format never changes them, nor does any global seed.
    """
    import torch

    sizes = _checked_shape(shape, choice("format", format, FORMATS))
    if not isinstance(sparsity, Real) or not 0 <= float(sparsity) <= 1:
        raise BenchmarkError(f"`sparsity` cannot be {sparsity!r}. Give the share of zeros, from 0 to 1.")
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise BenchmarkError(f"`seed` cannot be {seed!r}. Give a whole number from 0 to {2**32 - 1}.")
    dtype = getattr(torch, full_dtype_name(dtype, INTEGER_DTYPES))
    # The only draw: torch has changed `randint` and `randperm` between releases.
    uniform = partial(torch.rand, dtype=torch.float64, generator=torch.Generator().manual_seed(int(seed)))
    total = math.prod(sizes)
    count = round(total * (1 - sparsity))
    entries = _entries(count, dtype, values, uniform)
    positions = _positions(count, total, uniform)
    if format == "dense":
        return torch.zeros(total, dtype=dtype).index_put_((positions,), entries).reshape(sizes)
    indices = [positions // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
    tensor = torch.sparse_coo_tensor(torch.stack(indices), entries, sizes, check_invariants=False).coalesce()
    return tensor if format == "coo" else tensor.to_sparse(layout=getattr(torch, f"sparse_{format}"))


def _checked_shape(shape: Any, format: str) -> tuple[int, ...]:
    given = shape if isinstance(shape, Sequence) else [shape]
    if not given or not all(isinstance(size, Integral) and int(size) > 0 for size in given):
        raise BenchmarkError(f"`shape` cannot be {shape!r}. Give whole numbers from 1, such as (64, 64).")
    sizes = tuple(map(int, given))
    if math.prod(sizes) > MAX_COUNT:
        raise BenchmarkError(f"The shape {sizes} has over 2**53 elements. Give a smaller one.")
    if format in ("csr", "csc") and len(sizes) != 2:
        raise BenchmarkError(f"The format {format} holds matrices, not the shape {sizes}. Use coo.")
    return sizes


def _entries(count: int, dtype: Any, values: Any, uniform: Any) -> Any:
    """Numbers in the range, none of them zero."""
    import torch

    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    least, most = max(limits.min, -MAX_COUNT), min(limits.max, MAX_COUNT)
    is_pair = isinstance(values, Sequence) and len(values) == 2 and all(isinstance(v, Real) for v in values)
    if not is_pair or not least <= values[0] <= values[1] <= most:
        raise BenchmarkError(f"`values` cannot be {values!r}. Give (low, high) within {least} and {most}.")
    low, high = values if dtype.is_floating_point else (math.ceil(values[0]), math.floor(values[1]))
    largest = torch.tensor(max(low, high, key=abs), dtype=dtype)
    if low > high or largest == 0:
        raise BenchmarkError(f"`values` of {values!r} holds no {dtype} number but zero. Widen it.")
    if dtype.is_floating_point:
        entries = (uniform(count) * (high - low) + low).to(dtype)
        return torch.where(entries == 0, largest, entries)
    spans_zero = low <= 0 <= high
    entries = (uniform(count) * (high - low + 1 - spans_zero)).long() + low
    return (entries + (entries >= 0) * spans_zero).to(dtype)


def _positions(count: int, total: int, uniform: Any) -> Any:
    """Distinct and ascending, in memory that grows with `count`, so that a huge sparse matrix fits."""
    import torch

    if count > total / 2:
        is_kept = torch.ones(total, dtype=torch.bool)
        is_kept[_positions(total - count, total, uniform)] = False
        return is_kept.nonzero().flatten()
    found = torch.zeros(0, dtype=torch.int64)
    while len(found) < count:
        found = torch.cat([found, (uniform(count - len(found)) * total).long()]).unique()
    return found
