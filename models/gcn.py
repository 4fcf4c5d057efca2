"""A two-layer graph convolutional network on a random graph, whose adjacency matrix is dense or sparse."""

from typing import Any

import torch
from perfbot.models._sparse import SparseSweep  # type: ignore[import-not-found]

import perfbot


class Network(torch.nn.Module):
    def __init__(self, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.first = torch.nn.Linear(features, hidden)
        self.second = torch.nn.Linear(hidden, classes)

    def forward(self, adjacency: Any, features: Any) -> Any:
        hidden = torch.relu(torch.mm(adjacency, self.first(features)))
        return torch.log_softmax(torch.mm(adjacency, self.second(hidden)), dim=1)


class Gcn(SparseSweep):
    nodes = 1024
    features = 64
    hidden = 32
    classes = 8

    def setup(self) -> None:
        # Throughput counts nodes.
        self.batch_size = self.nodes

    def model(self) -> Any:
        return Network(self.features, self.hidden, self.classes)

    def inputs(self) -> Any:
        # Weights that make each row sum to about one, as in a normalised adjacency matrix.
        weights = (0, 2 / max(1, self.nodes * (1 - self.sparsity)))
        shape = (self.nodes, self.nodes)
        return (
            perfbot.random_tensor(shape, self.format, sparsity=self.sparsity, values=weights),
            perfbot.random_tensor((self.nodes, self.features), values=(-1, 1), seed=1),
        )
