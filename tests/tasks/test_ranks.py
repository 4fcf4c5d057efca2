import psutil
import pytest
import torch

from perfbot import Benchmark
from perfbot.errors import Unavailable
from perfbot.protocol import Finished, TurnTaken
from perfbot.worker import rank_devices
from perfbot.worker.cases import Case
from perfbot.worker.ranks.aggregate import merge
from tests.support import Project

pytestmark = pytest.mark.long

HEADER = """
    import os, threading, time
    import torch
    import torch.distributed as dist
    import perfbot

    class _Ranked(perfbot.Benchmark):
        ranks, iterations, warmup = 2, 2, 1

        def setup(self):
            self.rank = dist.get_rank()
            with open(os.environ["PIDS"], "a") as file:
                print(os.getpid(), file=file)

        def run(self):
            if self.rank == 1:
                self.second_rank()
            total = torch.ones(1)
            dist.all_reduce(total)
            assert total == dist.get_world_size()
            return total
"""
CASES = """
    class Slow(_Ranked):
        params = {"ranks": [1, 3]}

        def run(self):
            held = torch.ones(25 * 2**20)
            time.sleep(0.2 * (self.rank == 2))
            return held[0]

    @perfbot.benchmark(ranks=[2])
    def short_form():
        dist.barrier()

    class Raises(_Ranked):
        def second_rank(self):
            raise ValueError("bad shard")

    class Exits(_Ranked):
        def second_rank(self):
            os._exit(7)

    class Hangs(_Ranked):
        timeout = 8

        def second_rank(self):
            time.sleep(1000)

    class Gpus(_Ranked):
        device, ranks = "cuda", 200
"""
TRAINING = """
    import torch
    import perfbot

    class Line(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).square().mean()}

    class Train(perfbot.Training):
        ranks, steps, batch_size, iterations, warmup = 2, 3, 4, 2, 1
        device = "cuda" if torch.cuda.device_count() > 1 else "cpu"

        def model(self):
            self.line = Line(4, 1)
            return self.line

        def dataset(self):
            return [{"x": row} for row in torch.randn(24, 4)]

        def teardown(self):
            weights = [torch.empty_like(self.line.weight) for _ in range(2)]
            torch.distributed.all_gather(weights, self.line.weight.detach())
            assert torch.equal(*weights), "The ranks did not share their gradients."
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.commit({"benchmarks/ranks.py": HEADER + CASES})
    pids = tmp_path_factory.mktemp("pids") / "pids"
    cases = project.perfbot("run", "--budget", 1, "--format", "json", env={"PIDS": str(pids)}).cases
    return cases, list(map(int, pids.read_text().split())), (project.root / "benchmarks/ranks.py").read_text()


def test_ranks_are_measured_together(run):
    """One test, so that parallel test processes do not each make the run."""
    cases, pids, source = run
    one, three = (cases[f"Slow[ranks={count}]"] for count in (1, 3))
    assert (one["proof"]["ranks"], three["proof"]) == (1, {"ranks": 3, "collectives": "gloo"})
    latency, throughput = three["metrics"]["latency"], three["metrics"]["throughput"]
    assert latency["min"] > 0.2
    assert throughput["max"] == pytest.approx(3 / latency["min"], rel=1e-3)
    assert three["metrics"]["peak_memory"]["value"] > 2.5 * one["metrics"]["peak_memory"]["value"]
    assert cases["short_form[ranks=2]"]["outcome"] == "ok"

    def line(text):
        return f"benchmarks/ranks.py:{source[: source.index(text)].count(chr(10)) + 1}"

    assert {cases[name]["outcome"] for name in ("Raises", "Exits", "Hangs")} == {"failed"}
    assert cases["Raises"]["reason"] == f"Rank 1: ValueError: bad shard ({line('bad shard')})"
    assert cases["Exits"]["reason"] == "Rank 1: Exited with status 7."
    assert cases["Hangs"]["reason"].startswith(
        f"Timed out after 8 s: rank 1 is stuck at {line('sleep(1000)')}."
    )
    assert cases["Gpus"]["outcome"] == "skipped"
    assert len(pids) >= 10
    left = [process for process in psutil.process_iter(["status"]) if process.pid in pids]
    assert [process for process in left if process.info["status"] != psutil.STATUS_ZOMBIE] == []


def test_each_rank_runs_its_own_sides_code_and_is_checked(project, tmp_path):
    benchmark = """
    # With a thread running, ranks are fresh interpreters rather than forks, as they always are on macOS.
    threading.Thread(target=time.sleep, args=[1000], daemon=True).start()

    class Shards(_Ranked):
        def run(self):
            import library
            dist.barrier()
            return library.VALUES[self.rank]
    """
    project.commit({"benchmarks/ranks.py": HEADER + benchmark, "library.py": "VALUES = [10, 11]"})
    project.commit({"library.py": "VALUES = [10, 12]"})
    case = project.compare(env={"PIDS": str(tmp_path / "pids"), "PYTHONPATH": str(project.root)}).cases[
        "Shards"
    ]
    assert case["outcome"] == "wrong_output"
    assert case["reason"].startswith("Head differs from base: on rank 1, the output is 12, not 11.")


def test_a_trainer_shares_its_data_and_gradients(project):
    project.commit({"benchmarks/train.py": TRAINING})
    case = project.perfbot("run", "--budget", 1, "--format", "json").cases["Train[eager]"]
    assert case["outcome"] == "ok", case["reason"]
    metrics = case["metrics"]
    assert case["proof"].items() >= {"ranks": 2, "steps": 3}.items()
    assert metrics["step_latency"]["count"] == 3 * metrics["latency"]["count"]
    assert metrics["throughput"]["unit"] == "samples/s"
    assert metrics["throughput"]["max"] == pytest.approx(24 / metrics["latency"]["min"], rel=1e-3)


def test_replies_are_merged():
    turns = [
        TurnTaken({"latency": [1, 4], "step_latency": [1, 1, 1]}, lost=0.5),
        TurnTaken({"latency": [2, 3], "step_latency": [5]}, lost=0.2),
    ]
    merged = merge(turns, on_gpus=False)
    assert (merged.samples, merged.lost) == ({"latency": [2, 4], "step_latency": [5]}, 0)
    endings = [Finished({"peak_device_memory": n, "compile_time": n, "energy": n}, {}, {}, 1) for n in (2, 3)]
    assert merge(endings, on_gpus=True).values == {"peak_device_memory": 5, "compile_time": 3, "energy": 5}
    assert merge(endings, on_gpus=False).values["energy"] == 3
    endings = [Finished({}, {}, {}, 1, recorded={"wait": [seconds]}) for seconds in (2, 3)]
    assert merge(endings, on_gpus=False).recorded == {"wait": [3]}


def test_each_rank_gets_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.distributed, "is_backend_available", lambda name: name == "nccl")
    assert rank_devices.place("cuda", 2) == ["cuda:0", "cuda:1"]
    assert rank_devices.place("cuda:1", 2) == ["cuda:1", "cuda:2"]
    for device, reason in {"cuda:2": "needs a GPU", "mps": "no backend", "cpu": "lacks gloo"}.items():
        with pytest.raises(Unavailable, match=reason):
            rank_devices.place(device, 2)

    class Ranked(Benchmark):
        ranks, device = 2, "cuda"

    described = Case("Ranked", Ranked, Ranked, None, {}).describe()
    assert described.devices == ["cuda:0", "cuda:1"]


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="Needs two NVIDIA GPUs.")
def test_a_trainer_over_nccl(project):
    project.commit({"benchmarks/train.py": TRAINING})
    case = project.perfbot("run", "--budget", 1, "--format", "json").cases["Train[eager]"]
    assert case["proof"].items() >= {"ranks": 2, "collectives": "nccl", "device": "cuda:0"}.items()
