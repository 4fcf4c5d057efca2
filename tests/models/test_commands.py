"""Models through the perfbot command, as a user runs it."""

import http.server
import threading

import pytest

from tests.support import ROOT, Project

pytestmark = pytest.mark.long

BENCHMARKS = """
    import torch
    import perfbot
    import nets

    class _Net(perfbot.ModelBenchmark):
        device = "cpu"
        variants = ["eager", "compiled"]
        threshold = 250
        iterations = 10
        def model(self): return getattr(nets, type(self).__name__)()
        def inputs(self): return torch.randn(128, 256)

    class Slowed(_Net): pass
    class Untouched(_Net): variants = ["eager"]
    class LostGraph(_Net): variants = ["compiled"]
    class LostKernel(_Net): variants = ["kernelized"]
    class NoKernel(_Net): variants = ["kernelized"]
"""
NETS = """
    import kernels
    import torch

    class Untouched(torch.nn.Linear):
        repeats = 1
        def __init__(self):
            super().__init__(256, 256, bias=False)
            torch.nn.init.eye_(self.weight)
        def forward(self, x):
            for _ in range(self.repeats):
                x = torch.nn.functional.linear(x, self.weight)
            return x

    class Slowed(Untouched):
        repeats = 100 if HEAD else 1

    class LostGraph(Untouched):
        if HEAD:
            forward = torch.compiler.disable(Untouched.forward)

    class NoKernel(torch.nn.RMSNorm):
        def __init__(self): super().__init__(256, eps=1e-6)
        def forward(self, hidden_states): return super().forward(hidden_states)

    class LostKernel(NoKernel): pass

    if not HEAD:
        kernels.use_kernel_forward_from_hub("RMSNorm")(LostKernel)
"""


def test_a_users_modules_at_two_commits(project):
    project.commit({"benchmarks/nets_bench.py": BENCHMARKS, "nets.py": NETS.replace("HEAD", "False")})
    project.commit({"nets.py": NETS.replace("HEAD", "True")})
    result = project.compare("--budget", 800)
    outcomes = {name: case["outcome"] for name, case in result.cases.items()}
    assert outcomes.pop("Untouched[eager]") in ("unchanged", "inconclusive")
    assert outcomes == {
        "Slowed[eager]": "regressed",
        "Slowed[compiled]": "regressed",
        "LostGraph[compiled]": "failed",
        "LostKernel[kernelized]": "failed",
        "NoKernel[kernelized]": "skipped",
    }
    assert "ran on base" in result.cases["LostGraph[compiled]"]["reason"]
    assert "none was replaced" in result.cases["LostKernel[kernelized]"]["reason"]
    assert result.cases["Slowed[compiled]"]["proof"]["graphs"] == 1
    assert result.status == 3


def test_a_short_lived_rise_in_memory_is_a_regression(project):
    benchmark = """
        import itertools
        import perfbot
        from size import SIZE

        class Spike(perfbot.Benchmark):
            threshold = 50
            def setup(self): self.calls = itertools.count()
            def run(self):
                if next(self.calls) == 0:
                    b"x" * SIZE
    """
    project.commit({"benchmarks/spike.py": benchmark, "size.py": "SIZE = 1"})
    project.commit({"size.py": "SIZE = 100_000_000"})
    case = project.compare().cases["Spike"]
    assert (case["outcome"], case["metrics"]["peak_memory"]["verdict"]) == ("regressed", "regressed")


class EmptyHub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    do_GET = do_HEAD


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("troubled"))
    benchmarks = """
        import torch
        import perfbot

        class Net(perfbot.ModelBenchmark):
            device = "cpu"
            variants = ["nf4", "cuda_graphs"]
            def model(self): return torch.nn.Linear(8, 8)
            def inputs(self): return torch.randn(1, 8)

        class Absent(perfbot.TextGeneration):
            model_id = "nobody/nothing"
    """
    project.commit(
        {"benchmarks/b.py": benchmarks, "bitsandbytes.py": "raise OSError('libcudart is missing')"}
    )
    with http.server.HTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0", "NO_PROXY": "*"}
        cases = project.perfbot("run", "--format", "json", "--require", "cuda_graphs", env=env).cases
        hub.shutdown()
    assert {case["outcome"] for case in cases.values()} == {"failed"}
    return {name: case["reason"] for name, case in cases.items()}


def test_a_broken_library_fails_with_its_error(troubled):
    assert "libcudart is missing" in troubled["Net[nf4]"]


def test_a_required_variant_cannot_be_skipped(troubled):
    assert "required here. CUDA graphs need a CUDA device" in troubled["Net[cuda_graphs]"]


def test_a_model_that_cannot_be_downloaded_gives_the_next_step(troubled):
    reason = troubled["Absent[eager]"]
    assert reason.startswith("Cannot download the model 'nobody/nothing'")
    assert "Check `model_id`" in reason and len(reason) < 400


def test_the_shipped_matrix_runs_a_subset_from_a_config(project, saved):
    config = (saved["llama"] / "config.json").read_text()
    project.commit(
        {"benchmarks/m.py": (ROOT / "models/llm_matrix.py").read_text(), "tiny/config.json": config}
    )
    options = ["--subset", "unquantized", "--set", "model_id=tiny", "--set", "new_tokens=2"]
    cases = project.perfbot("run", "--format", "json", "--budget", 1, *options).json["cases"]
    assert {(case["variant"], case["proof"]["attention"], case["outcome"]) for case in cases} == {
        (variant, attention, "ok") for variant in ("eager", "fp16", "bf16") for attention in ("eager", "sdpa")
    }
