"""Products of a square matrix, dense or sparse, with a dense matrix and with a vector."""

from collections.abc import Callable
from typing import Any

import torch
from perfbot.models._sparse import SparseSweep  # type: ignore[import-not-found]

import perfbot


class Product(torch.nn.Module):
    def __init__(self, multiply: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self.multiply = multiply

    def forward(self, left: Any, right: Any) -> Any:
        return self.multiply(left, right)


class _Matrix(SparseSweep):
    size = 1024
    # Throughput counts products.
    batch_size = 1

    def matrix(self) -> Any:
        return perfbot.random_tensor((self.size, self.size), self.format, sparsity=self.sparsity)


class MatMul(_Matrix):
    columns = 64

    def model(self) -> Any:
        return Product(torch.mm)

    def inputs(self) -> Any:
        return self.matrix(), perfbot.random_tensor((self.size, self.columns), seed=1)


class MatVec(_Matrix):
    def model(self) -> Any:
        return Product(torch.mv)

    def inputs(self) -> Any:
        return self.matrix(), perfbot.random_tensor(self.size, seed=1)
