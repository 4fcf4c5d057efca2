import json
import shutil
import sys

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, GenerationConfig

import perfbot
from perfbot import variants
from perfbot.errors import BenchmarkError, Unavailable
from tests import tiny
from tests.backends.subjects import Chat, Padded, Search, save_encoder, save_lively_llama

mx = pytest.importorskip("mlx.core")
nn = pytest.importorskip("mlx.nn")
mlx_lm = pytest.importorskip("mlx_lm")


@pytest.fixture
def agrees(measure):
    """Measures a variant and checks it against eager."""

    def check(kind, variant, **options):
        found = measure(kind, variant, **options)
        difference = found.against(measure(kind, "eager", **options))
        assert difference.problem is None
        return found, difference.distance

    return check


def test_generation_has_every_metric_and_eagers_logits(agrees, llama):
    found, distance = agrees(Chat, "mlx", model_id=llama, batch_size=2)
    assert distance < 1e-4
    assert found.proof == {"device": "cpu", "dtype": "float32", "evaluated_arrays": 6}
    assert found.work == (12, "tokens")
    assert found.values["peak_device_memory"] > (llama / "model.safetensors").stat().st_size * 0.9
    samples = found.samples
    assert len(samples["per_token_latency"]) == 2 * 5
    assert 0 < samples["time_to_first_token"][0] + samples["decode_latency"][0] <= samples["latency"][0]


@pytest.mark.parametrize("task", ["llama", "bert"])
@pytest.mark.parametrize(
    ("variant", "proof"),
    [
        ("mlx+fp16", {"dtype": "float16"}),
        ("mlx+bf16", {"dtype": "bfloat16"}),
        ("mlx+int8", {"bits": 8, "dtype": "float32"}),
        ("mlx+int4", {"bits": 4}),
        ("mlx+fp16+int8", {"bits": 8, "dtype": "float16"}),
    ],
)
def test_smaller_weights_are_really_used(agrees, request, task, variant, proof):
    found, distance = agrees(
        Chat if task == "llama" else Search, variant, model_id=request.getfixturevalue(task)
    )
    assert proof.items() <= found.proof.items()
    assert distance > 5e-5
    if "bits" in proof:
        assert found.proof["quantized_layers"] == {"llama": 16, "bert": 13}[task]


def test_one_compiled_graph_serves_every_token(agrees, llama):
    found, distance = agrees(Chat, "mlx+compiled", model_id=llama, batch_size=2)
    assert found.proof["graphs"] == 1 and distance < 1e-4
    assert "compile_time" in found.values


def test_compiling_combines_with_quantizing(agrees, bert):
    found, _ = agrees(Padded, "mlx+int8+compiled", model_id=bert)
    assert (found.proof["graphs"], found.proof["bits"]) == (1, 8)


def test_it_is_skipped_where_nothing_gets_compiled(measure, llama, bert):
    with pytest.raises(Unavailable, match="captured no graph"):
        measure(Chat, "mlx+compiled", model_id=llama, new_tokens=1)
    mx.disable_compile()
    try:
        with pytest.raises(Unavailable, match="kept no graph"):
            measure(Search, "mlx+compiled", model_id=bert)
    finally:
        mx.enable_compile()


@pytest.mark.parametrize("model_type", ["bert", "roberta", "distilbert"])
def test_each_encoder_agrees_with_transformers(agrees, tmp_path, model_type):
    assert agrees(Padded, "mlx", model_id=save_encoder(tmp_path, model_type))[1] < 1e-4


def test_rotary_settings_are_read_as_transformers_saves_them(agrees, tmp_path):
    rope = {"rope_type": "linear", "rope_theta": 50.0, "factor": 4.0}
    assert agrees(Chat, "mlx", model_id=save_lively_llama(tmp_path, rope_parameters=rope))[1] < 1e-4


def test_gpt2_loads_and_keeps_within_its_positions(agrees, measure, tmp_path):
    agrees(Chat, "mlx", model_id=tiny.save_gpt2(tmp_path), prompt_tokens=1)
    with pytest.raises(BenchmarkError, match="exceed the model's 64"):
        measure(Chat, "mlx", model_id=tmp_path, new_tokens=60)


def test_the_generation_config_shapes_the_text_as_in_transformers(agrees, llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "llama")
    GenerationConfig(eos_token_id=list(range(0, 256, 2)), repetition_penalty=3.0).save_pretrained(folder)
    assert agrees(Chat, "mlx", model_id=folder, prompt_tokens=80)[1] < 1e-4


def test_random_weights_equal_the_torch_sides(agrees, llama, bert, tmp_path):
    for kind, folder in ((Chat, llama), (Search, bert)):
        shutil.copy(folder / "config.json", tmp_path)
        assert agrees(kind, "mlx", model_id=tmp_path, random_weights=True)[1] < 1e-4


def test_weights_in_torchs_own_format_are_converted(agrees, bert, tmp_path):
    shutil.copy(bert / "config.json", tmp_path)
    torch.save(AutoModel.from_pretrained(bert).state_dict(), tmp_path / "pytorch_model.bin")
    assert agrees(Search, "mlx", model_id=tmp_path)[1] < 1e-4


def test_an_overridden_model_is_converted_unless_it_has_code_of_its_own(agrees, measure, llama):
    class Edited(Chat):
        model_id = llama
        has_own_code = False

        def model(self):
            model = AutoModelForCausalLM.from_pretrained(llama)
            model.lm_head.weight.data *= -1
            if self.has_own_code:
                model.model.norm.forward = lambda states: states
            return model

    agrees(Edited, "mlx")
    with pytest.raises(Unavailable, match="code of its own in LlamaRMSNorm"):
        measure(Edited, "mlx", has_own_code=True)


@pytest.fixture
def community_llama(llama, tmp_path):
    """Written by mlx-lm itself, as the checkpoints of mlx-community are."""
    model, config = mlx_lm.utils.load_model(llama)
    model.set_dtype(mx.float16)
    model, config = mlx_lm.utils.quantize_model(model, config, group_size=32, bits=4)
    mlx_lm.utils.save_model(tmp_path, model)
    mlx_lm.utils.save_config(config, tmp_path / "config.json")
    return tmp_path


def test_a_named_checkpoint_is_used_at_its_own_bits(agrees, measure, llama, community_llama):
    found, _ = agrees(Chat, "mlx", model_id=llama, mlx_model_id=community_llama)
    assert (found.proof["bits"], found.proof["quantized_layers"]) == (4, 16)
    assert measure(Chat, "mlx+int4", model_id=community_llama).proof["bits"] == 4
    with pytest.raises(Unavailable, match="already have 4 bits, not 8"):
        measure(Chat, "mlx+int8", model_id=llama, mlx_model_id=community_llama)


def test_checkpoints_can_be_named_by_option(measure, llama, community_llama):
    options = {"model_id": llama, "mlx_model_id": {"int4": community_llama}}
    assert "bits" not in measure(Chat, "mlx", **options).proof
    named, converted = measure(Chat, "mlx+int4", **options), measure(Chat, "mlx+int4", model_id=llama)
    assert named.against(converted).distance > 1e-3


def test_a_quantized_encoder_checkpoint_loads(agrees, bert, tmp_path):
    weights = mx.load(str(bert / "model.safetensors"))
    for name in [name for name, weight in weights.items() if weight.ndim == 2]:
        layer = name.removesuffix(".weight")
        weights[name], weights[f"{layer}.scales"], weights[f"{layer}.biases"] = mx.quantize(
            weights[name], 64, 8
        )
    mx.save_safetensors(str(tmp_path / "model.safetensors"), weights)
    config = json.loads((bert / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps({**config, "quantization": {"group_size": 64, "bits": 8}})
    )
    found, _ = agrees(Search, "mlx+int8", model_id=bert, mlx_model_id=tmp_path)
    assert found.proof["quantized_layers"] == 15


def test_a_checkpoint_of_other_weights_is_wrong_output(measure, llama, tmp_path):
    other = tiny.save_llama(tmp_path, num_hidden_layers=1)
    found = measure(Chat, "mlx", model_id=llama, mlx_model_id=other)
    assert found.against(measure(Chat, "eager", model_id=llama)).problem


def test_the_users_own_mlx_module(measure):
    class Own(perfbot.ModelBenchmark):
        width = 64

        def model(self):
            return nn.Linear(self.width, 8)

        def inputs(self):
            return mx.random.normal((3, self.width))

    found = measure(Own, "mlx+int8+compiled")
    assert (found.proof["quantized_layers"], found.proof["graphs"], found.work) == (1, 1, (1, "calls"))
    assert found.against(measure(Own, "mlx")).problem is None
    with pytest.raises(Unavailable, match="No layer was quantized"):
        measure(Own, "mlx+int4", width=20)


def test_the_first_argument_is_the_one_that_a_second_input_changes():
    class Pair(perfbot.ModelBenchmark):
        def model(self):
            return nn.Bilinear(2, 3, 1)

        def inputs(self):
            return mx.ones(2), mx.ones(3)

    workload = variants.find("mlx").workload(Pair())
    workload.load()
    assert [array.size for array in workload.arrays] == [2, 3]


def test_what_it_cannot_honour_is_skipped_with_the_reason(measure, llama, tmp_path, monkeypatch):
    class Steered(Chat):
        def generate_options(self):
            return {"no_repeat_ngram_size": 2}

    with pytest.raises(Unavailable, match="`generate_options`"):
        measure(Steered, "mlx", model_id=llama)
    with pytest.raises(Unavailable, match="not torch's eager"):
        measure(Chat, "mlx", model_id=llama, attention="eager")
    with pytest.raises(Unavailable, match="no electra encoder"):
        measure(Search, "mlx", model_id=save_encoder(tmp_path, "electra"))
    with pytest.raises(Unavailable, match="mlx-lm has no electra"):
        measure(Chat, "mlx", model_id=tmp_path)
    monkeypatch.setitem(sys.modules, "mlx_lm", None)
    with pytest.raises(Unavailable, match="`pip install mlx-lm`"):
        measure(Chat, "mlx", model_id=llama)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mlx+int4+int8", "both int4 and int8"),
        ("mlx+kernelized", "It takes fp32"),
        ("openvino+fp16", "It takes"),
    ],
)
def test_options_that_make_no_sense_are_refused(name, message):
    with pytest.raises(BenchmarkError, match=message):
        variants.find(name)


@pytest.mark.parametrize(
    ("has_metal", "device", "name"), [(True, None, "mps"), (True, "cpu", "cpu"), (False, None, "cpu")]
)
def test_metal_is_chosen_where_there_is_one(monkeypatch, has_metal, device, name):
    monkeypatch.setattr(mx.metal, "is_available", lambda: has_metal)
    benchmark = Chat()
    benchmark.device = device
    assert variants.find("mlx").device_name(benchmark) == name


@pytest.mark.mps
@pytest.mark.skipif(not mx.metal.is_available(), reason="needs Metal")
@pytest.mark.parametrize("variant", ["mlx", "mlx+compiled", "mlx+int4"])
def test_on_metal(agrees, llama, bert, variant):
    for kind, folder in ((Chat, llama), (Search, bert)):
        found, _ = agrees(kind, variant, model_id=folder, device="mps")
        assert found.proof["device"] == "metal" and found.values["peak_device_memory"] > 0
