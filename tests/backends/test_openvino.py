import importlib.util
import os
from pathlib import Path

import pytest

from perfbot.errors import BenchmarkError, Unavailable
from perfbot.runtime import prepared
from tests.backends.subjects import Chat
from tests.support import ROOT

VARIANTS = ["eager", "openvino", "openvino+int8", "openvino+int4"]


@pytest.fixture
def settings():
    """.ci/openvino names the interpreter, and a missing one is then a failure."""
    python = os.environ.get("PERFBOT_TEST_OPENVINO")
    if python is None and not Path(python := ROOT / ".venv-openvino/bin/python").exists():
        pytest.skip("needs the environment that `perfbot openvino` builds")
    return {"perfbot.toml": f'[interpreters]\nopenvino = "{python}"'}


@pytest.mark.slow
def test_generation_and_embeddings_at_each_width(project, settings, llama, bert):
    benchmarks = f"""
        import os

        import perfbot

        class Chat(perfbot.TextGeneration):
            model_id = {str(llama)!r}
            variants = {VARIANTS}
            batch_size, new_tokens, iterations, threads = 2, 6, 3, 1

        class Search(perfbot.TextEmbedding):
            model_id = {str(bert)!r}
            variants = {VARIANTS}
            params = {{"batch_size": [3, 1]}}
            iterations, threads = 3, 1

            def inputs(self):
                size = self.batch_size
                mask = [[1] * (size + 3 - row) + [0] * row for row in range(size)]
                return {{"input_ids": [list(range(5, size + 8))] * size, "attention_mask": mask}}

            def teardown(self):
                import sys

                if "openvino" in sys.modules:
                    from openvino_telemetry import Telemetry

                    assert Telemetry.opted_out_by_env() and os.environ["NNCF_CI"]
                    assert "torch" not in sys.modules, "torch would count as OpenVINO's memory"
    """
    project.commit({**settings, "benchmarks/models.py": benchmarks})
    cases = project.perfbot("run", "--budget", 1, "--format", "json").json["cases"]
    assert [(case["outcome"], case["reason"]) for case in cases] == [("ok", None)] * 12
    for case in (case for case in cases if case["variant"] != "eager"):
        proof, distance = case["proof"], case["against_eager"]["output_distance"]
        assert (proof["device"], proof["dtype"], proof["threads"]) == ("cpu", "float32", 1)
        if case["variant"] == "openvino":
            assert distance < 1e-4 and proof["f32_weights"] >= 13 and "quantized_layers" not in proof
        else:
            assert (
                distance > 1e-4
                and proof["quantized_layers"] == proof[f"u{case['variant'][-1]}_weights"] >= 11
            )
        if case["benchmark"] == "Chat":
            assert case["metrics"]["per_token_latency"]["count"] == 5 * case["metrics"]["latency"]["count"]
            assert case["metrics"]["time_to_first_token"]["value"] > 0


@pytest.mark.slow
def test_each_side_is_exported_once_from_its_own_code(project, settings, tmp_path):
    log = tmp_path / "builds"
    library = """
        import torch

        class Encoder(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.words, self.mix = torch.nn.Embedding(16, 32), torch.nn.Linear(32, 32)

            def forward(self, input_ids, attention_mask):
                return self.mix(self.words(input_ids)) * {}
    """
    benchmarks = f"""
        import os

        import perfbot

        class Search(perfbot.TextEmbedding):
            variants = ["openvino"]
            params = {{"check": ["same", "changed"]}}
            iterations = 3

            def model(self):
                import library

                with open({str(log)!r}, "a") as log:
                    print(os.path.basename(os.getcwd()), self.check, file=log)
                model = library.Encoder()
                if self.check == "same":
                    model.forward = lambda input_ids, attention_mask: model.mix(model.words(input_ids))
                return model

            def inputs(self):
                return {{"input_ids": [[1, 2, 3]]}}
    """
    project.commit({**settings, "benchmarks/search.py": benchmarks, "library.py": library.format(1)})
    project.commit({"library.py": library.format(2)})
    cases = project.compare("--threshold", 1000).cases
    assert cases["Search[openvino,check=changed]"]["outcome"] == "wrong_output"
    same = cases["Search[openvino,check=same]"]
    assert same["outcome"] == "unchanged" and same["rounds"] > 1
    # A copy of base runs too, to confirm that the output which differs is steady.
    builds = ["base changed", "base same", "base-copy changed", "head changed", "head same"]
    assert sorted(log.read_text().splitlines()) == builds


@pytest.mark.skipif(importlib.util.find_spec("openvino") is not None, reason="OpenVINO is installed")
def test_without_the_environment_it_is_skipped_with_the_command(measure, llama):
    with pytest.raises(Unavailable, match="`perfbot openvino`"):
        measure(Chat, "openvino+int4", model_id=llama)


def test_other_dtypes_are_skipped(measure, llama):
    with pytest.raises(Unavailable, match="computes in fp32, not in bf16"):
        measure(Chat, "openvino", model_id=llama, dtype="bf16")


def test_a_failed_export_is_reported_and_not_kept(tmp_path, monkeypatch):
    def fail(folder):
        (folder / "half").touch()
        raise BenchmarkError("No good.")

    def folder_of(side, fill):
        (tmp_path / side).mkdir(exist_ok=True)
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / side))
        return prepared.folder("key", fill)

    with pytest.raises(BenchmarkError, match="No good"):
        folder_of("head", fail)
    folder = folder_of("head", lambda draft: (draft / "whole").touch())
    assert os.listdir(folder) == ["whole"]
    assert folder_of("head", fail) == folder
    assert os.listdir(folder_of("base", lambda draft: None)) == []


def test_the_command_leaves_other_folders_alone(project):
    project.write({".venv/pyvenv.cfg": "", "file": ""})
    for name, message in ((".venv", "already holds something else"), ("file", "Cannot use file")):
        result = project.perfbot("openvino", name)
        assert result.status == 2 and message in result.err
    assert os.listdir(project.root / ".venv") == ["pyvenv.cfg"]
