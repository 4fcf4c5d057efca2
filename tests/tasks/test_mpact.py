"""Runs MPACT for real, in the environment that `perfbot mpact` builds."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, Project

pytestmark = pytest.mark.slow

BENCHMARKS = """
    import torch
    import perfbot
    from perfbot.models import gcn, matmul

    class Gcn(gcn.Gcn):
        variants, nodes, iterations, warmup = ["eager", "mpact"], 64, 2, 1
        params = {"format": ["dense", "coo", "csr"], "sparsity": [0.9]}

    class MatMul(matmul.MatMul):
        variants, size, iterations, warmup = ["mpact"], 64, 2, 1
        params = {"format": ["csr"], "sparsity": [0.99]}

    class MatVec(matmul.MatVec):
        variants, size, iterations, warmup = ["mpact"], 64, 2, 1
        params = {"format": ["coo"], "sparsity": [0.5]}

    class Structured(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.rand(64), persistent=False)
            self.register_buffer("shift", torch.rand(64))
            self.register_buffer("factor", torch.tensor(3.0))

        def forward(self, left, right):
            product = torch.mm(left, right) * self.scale * self.factor + self.shift
            return {"product": product, "again": product, "given": right, "total": product.sum()}

    class Awkward(MatMul):
        def model(self):
            return Structured()

        def inputs(self):
            return {"right": super().inputs()[1].t(), "left": self.matrix()}

    class LargeResult(MatMul):
        size, columns, iterations = 16, 2**16, 100

    class Miscompiled(MatMul):
        def model(self):
            return matmul.Product(lambda a, b: torch.mm(a, b) * (2.0 if torch.compiler.is_exporting() else 1.0))

    class Unsupported(MatMul):
        def model(self):
            return matmul.Product(lambda a, b: torch.linalg.inv(b))
"""


@pytest.fixture(scope="module")
def python():
    if required := os.environ.get("PERFBOT_TEST_MPACT"):
        return required
    if not (found := ROOT / ".venv-mpact/bin/python").exists():
        pytest.skip("Run .ci/mpact, which builds the environment.")
    return str(found)


@pytest.fixture(scope="module")
def cases(python, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    settings = f'required_variants = ["mpact"]\ninterpreters.mpact = {json.dumps(python)}'
    project.commit({"benchmarks/sparse.py": BENCHMARKS, "perfbot.toml": settings})
    found = project.perfbot("run", "--budget", 1, "--format", "json").json["cases"]
    return {
        (case["benchmark"], case["params"]["format"]): case for case in found if case["variant"] == "mpact"
    }


@pytest.mark.parametrize("format", ["dense", "coo", "csr"])
def test_a_gcn_agrees_with_dense_eager(cases, format):
    case = cases["Gcn", format]
    assert case["outcome"] == "ok", case["reason"]
    assert case["proof"] == {"device": "cpu", "mpact_kernels": 1, "layouts": f"{format}, dense"}
    assert case["against_eager"]["output_distance"] < 1e-5
    assert case["metrics"]["compile_time"]["value"] > 5 * case["metrics"]["latency"]["min"]


@pytest.mark.parametrize("key", [("MatMul", "csr"), ("MatVec", "coo"), ("Awkward", "csr")])
def test_products_agree_with_dense_eager(cases, key):
    assert cases[key]["outcome"] == "ok", cases[key]["reason"]


def test_results_are_freed(cases):
    small, large = (
        cases[name, "csr"]["metrics"]["peak_memory"]["value"] for name in ("MatMul", "LargeResult")
    )
    # Its hundred results take 400 MiB.
    assert large - small < 100 * 2**20


def test_a_wrong_kernel_is_caught(cases):
    case = cases["Miscompiled", "csr"]
    assert case["outcome"] == "wrong_output"
    assert "differs from Miscompiled[eager,format=dense" in case["reason"]


def test_an_operator_that_it_lacks_is_named(cases):
    case = cases["Unsupported", "csr"]
    assert case["outcome"] == "failed"
    assert "MPACT cannot compile the model" in case["reason"] and "linalg_inv" in case["reason"]


def test_both_environments_draw_the_same_inputs(python):
    script = (
        "import perfbot\n"
        "for dtype in ('fp32', 'fp64', 'int64'):\n"
        "    for sparsity in (0, 0.3, 0.9):\n"
        "        made = perfbot.random_tensor((20, 30), 'csr', sparsity=sparsity, dtype=dtype, values=(-9, 9))\n"
        "        print(made.to_dense().tolist())"
    )
    here, there = (subprocess.check_output([one, "-c", script], cwd=ROOT) for one in (sys.executable, python))
    assert here == there and len(here.splitlines()) == 9
