import json
import shutil
import sys
import types

import pytest
import torch

from perfbot.benchmarks import hub
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.runtime import devices
from tests import tiny
from tests.models.subjects import Chat


@pytest.fixture
def chat(measure, saved):
    return lambda variant="eager", kind=Chat, **options: measure(
        kind, variant, **{"model_id": saved["llama"], **options}
    )


@pytest.fixture
def config_only(saved, tmp_path):
    shutil.copy(saved["llama"] / "config.json", tmp_path)
    return tmp_path


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_static_cache_gives_the_same_text_without_compiling(chat, saved, architecture):
    class Static(Chat):
        def generate_options(self):
            return {"cache_implementation": "static"}

    found = chat(kind=Static, model_id=saved[architecture], batch_size=2)
    assert found.against(chat(model_id=saved[architecture], batch_size=2)).problem is None
    assert (found.proof["graphs"], found.work) == (0, (8, "tokens"))
    assert len(found.samples["time_to_first_token"]) == 2
    assert len(found.samples["per_token_latency"]) == 2 * 3


def test_generation_is_really_compiled_with_its_kernels(chat):
    found = chat("kernelized+compiled")
    assert found.proof.items() >= {"graphs": 1, "graph_breaks": 0, "kernelized_layers": 3}.items()
    assert found.values["compile_time"] > 0
    # Its idle threads would pass for work in the background.
    assert not torch._inductor.async_compile.AsyncCompile.pool.cache_info().currsize
    assert found.against(chat()).problem is None


def test_a_brief_first_call_is_no_metric_and_leaves_the_later_ones_whole(chat):
    found = chat(is_brief=True, new_tokens=6)
    assert ("first_call" in found.values, found.work) == (False, (6, "tokens"))
    assert len(found.samples["per_token_latency"]) == 2 * 5
    # Its proof is taken from a whole call.
    assert "first_call" in chat("flash_attention", is_brief=True).values


def test_a_single_token_compiles_nothing(chat):
    with pytest.raises(Unavailable, match="captured no graph"):
        chat("compiled", new_tokens=1)


@pytest.mark.parametrize("attention", ["eager", "sdpa", "sdpa_math", "sdpa_flash"])
def test_attention_that_a_cpu_has_is_the_one_that_runs(chat, attention):
    with torch.profiler.profile() as profile:
        found = chat(attention=attention, new_tokens=2)
    operators = " ".join({event.name for event in profile.events()})
    assert ("flash_attention" in operators) == (attention in ("sdpa", "sdpa_flash"))
    assert ("attention_math" in operators) == (attention == "sdpa_math")
    assert found.proof["attention"] == attention
    assert found.against(chat(new_tokens=2)).problem is None


@pytest.mark.parametrize("attention", ["sdpa_efficient", "sdpa_cudnn", "flash_attention_2"])
def test_attention_that_a_cpu_lacks_is_skipped(chat, attention):
    with pytest.raises(Unavailable, match=f"{attention}.*cpu"):
        chat(attention=attention)


def test_flash_attention_does_not_override_the_benchmarks_attention(chat):
    with pytest.raises(Unavailable, match="asks for eager attention"):
        chat("flash_attention", attention="eager")


def test_options_reach_torch(chat):
    found = chat(dtype="bf16", threads=2, matmul_precision="high", new_tokens=1)
    assert found.proof.items() >= {"dtype": "bfloat16", "threads": 2, "matmul_precision": "high"}.items()
    assert json.loads(found.output.with_suffix(".json").read_text())["precision"] == "bfloat16"


@pytest.mark.parametrize(
    "option",
    [
        *({"dtype": "int3"}, {"device": "gpu"}, {"threads": 0}, {"matmul_precision": "low"}),
        *({"attention": "fast"}, {"new_tokens": "4"}, {"batch_size": 0}, {"prompt_tokens": -1}),
        {"compile_mode": "quick"},
    ],
)
def test_a_bad_option_is_named(chat, option):
    with pytest.raises(BenchmarkError, match=f"`{next(iter(option))}` cannot be"):
        chat("compiled", **option)


def test_an_absent_device_is_skipped(chat):
    with pytest.raises(Unavailable, match="no cuda:99 device"):
        chat(device="cuda:99")


def test_too_many_tokens_for_the_model(chat, saved):
    with pytest.raises(BenchmarkError, match="takes 64 tokens at most"):
        chat(model_id=saved["gpt2"], new_tokens=60)


@pytest.mark.parametrize("variant", ["eager", "bf16", "int4"])
def test_different_weights_are_wrong(chat, variant):
    class Shuffled(Chat):
        def model(self):
            model = super().model()
            model.lm_head.weight.data = model.lm_head.weight.data.roll(1, 0)
            return model

    assert chat(variant, Shuffled).against(chat()).problem


def test_nan_is_wrong(chat):
    class Broken(Chat):
        def model(self):
            model = super().model()
            model.model.norm.weight.data[0] = torch.nan
            return model

    assert "NaN" in chat(kind=Broken).against(chat()).problem


def test_a_flip_at_a_near_tie_is_not_wrong(chat):
    def favouring(token):
        def tie(_, scores):
            scores[:, 10:12] = 5.0
            scores[:, token] += 1e-5
            return scores

        return type("Tied", (Chat,), {"generate_options": lambda _: {"logits_processor": [tie]}})

    one, other = chat(kind=favouring(10)), chat(kind=favouring(11))
    assert json.loads(other.output.with_suffix(".json").read_text())["tree"]["tokens"] == [[11] * 4]
    assert other.against(one).problem is None


@pytest.mark.parametrize("variant", ["eager", "bf16", "fp16+int8", "bf16+nf4"])
def test_random_weights_need_only_a_config_and_are_alike_in_every_variant(chat, config_only, variant):
    options = {"model_id": config_only, "random_weights": True}
    difference = chat(variant, **options).against(chat(**options))
    assert difference.problem is None
    assert (difference.distance == 0) == (variant == "eager")


def test_a_config_alone_points_to_random_weights(chat, config_only):
    with pytest.raises(BenchmarkError, match="random_weights = True"):
        chat(model_id=config_only)


def test_a_missing_folder_is_not_looked_for_on_the_hub(chat):
    with pytest.raises(BenchmarkError, match="neither a folder nor a hub id"):
        chat(model_id="./weights/missing")


@pytest.mark.parametrize("random_weights", [False, True])
def test_a_models_own_code_runs_only_when_trusted(chat, tmp_path, monkeypatch, random_weights):
    from transformers import dynamic_module_utils

    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
        monkeypatch.delitem(sys.modules, name)
    folder, mark = tiny.save_llama(tmp_path / "own", num_hidden_layers=1), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(mark)!r}, 'w').close()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    config = json.loads((folder / "config.json").read_text())
    kind = f"own_{random_weights}"
    config.update(model_type=kind, auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(BenchmarkError, match="trust_remote_code = True"):
        chat(model_id=folder, random_weights=random_weights)
    assert not mark.exists()
    chat(model_id=folder, random_weights=random_weights, trust_remote_code=True)
    assert mark.exists()


@pytest.mark.parametrize(("version", "keyword"), [("4.54.1", "torch_dtype"), ("4.56.0.dev0", "dtype")])
def test_the_dtype_is_passed_as_that_transformers_expects(monkeypatch, tmp_path, version, keyword):
    monkeypatch.setitem(sys.modules, "transformers", types.SimpleNamespace(__version__=version))
    assert hub.load(lambda _, **options: options, tmp_path, None, dtype="half") == {keyword: "half"}


def test_tokens_that_a_draft_model_proposes_are_neither_timed_nor_checked(chat, saved):
    class Assisted(Chat):
        def generate_options(self):
            return {"assistant_model": self.model()}

    found = chat(kind=Assisted)
    assert list(found.samples) == ["latency"]
    assert found.against(chat()).problem is None


def test_a_device_whose_marks_stall_is_waited_for_at_the_first_token_and_the_last(chat, monkeypatch):
    waits = []

    class Queued(devices.Device):
        mark_stalls = True

        def mark(self):
            waits.append(None)
            return len(waits)

    monkeypatch.setattr(devices, "for_torch", lambda name: Queued())
    found = chat(new_tokens=9)
    assert len(waits) == 2 * 3
    assert sorted(found.samples) == ["decode_latency", "latency", "time_to_first_token"]


def test_a_decoder_is_not_timed_without_its_encoder(chat, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    with pytest.raises(BenchmarkError, match="SpeechToText"):
        chat(model_id=tmp_path)


def test_large_random_weights_repeat_one_draw_in_every_dtype(config_only, monkeypatch):
    monkeypatch.setattr(hub, "LONGEST_DRAW", 101)

    def head(dtype):
        benchmark = Chat()
        vars(benchmark).update(model_id=config_only, random_weights=True, dtype=dtype)
        return benchmark.model().lm_head.weight.flatten()

    weights = head("fp32")
    assert len(weights.unique()) == 101 and weights.bfloat16().equal(head("bf16"))


@pytest.mark.parametrize(("downloaded", "times"), [(False, {"load_time"}), (True, set())])
def test_a_round_that_downloads_gives_no_time_that_the_other_side_would_lack(
    chat, monkeypatch, downloaded, times
):
    monkeypatch.setattr(hub, "downloaded", downloaded)
    assert chat().values.keys() & {"load_time", "setup_time"} == times
