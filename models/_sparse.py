"""What the shipped models with a sparse input have in common."""

import perfbot


class SparseSweep(perfbot.ModelBenchmark):
    """The cases of a model whose input is dense or sparse, each checked against the dense one."""

    variants = ["eager", "compiled", "mpact"]
    params = {"format": ["dense", "coo", "csr"], "sparsity": [0.5, 0.9, 0.99]}
    subsets = {"quick": {"sparsity": [0.99]}}
    check_against = {"format": "dense"}
    format: str
    sparsity: float
