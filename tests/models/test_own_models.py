"""A team's own variants and entry points, and the models that have an encoder."""

import copy
import dataclasses
import types

import pytest
import torch
import transformers

import perfbot
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.measure import outputs
from perfbot.variants.torch import toolchain
from perfbot.worker import cases
from tests.models.subjects import Chat, Linear


@pytest.fixture(autouse=True)
def graphs_run_as_traced(monkeypatch):
    """What is captured matters here, and generating code for it takes minutes."""
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile(function, backend="eager"))
    monkeypatch.setattr(toolchain, "warm_up", lambda: None)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(64, 32), torch.nn.Linear(32, 64)

    def forward(self, tokens):
        return self.head(self.embed(tokens))

    def generate(self, tokens):
        for _ in range(3):
            tokens = self(tokens).argmax(-1)
        return tokens

    def encode(self, tokens):
        return self.embed(tokens).tanh()


@dataclasses.dataclass(frozen=True)
class Batch:
    rows: list


class Generate(perfbot.ModelBenchmark):
    def model(self):
        model = Net()
        model.register_forward_hook(lambda *_: perfbot.step())
        return model

    def inputs(self):
        return torch.arange(64)

    def call(self, model, inputs):
        return model.generate(inputs)


class Encode(Generate):
    def call(self, model, inputs):
        return model.encode(inputs)


class Pipeline(Generate):
    def model(self):
        return types.SimpleNamespace(model=Net())

    def call(self, pipeline, inputs):
        return pipeline.model(inputs)


class Train(Generate):
    def model(self):
        return Net()

    def call(self, model, tokens):
        optimizer = torch.optim.SGD(model.train().parameters(), lr=1)
        for _ in range(3):
            loss = torch.nn.functional.cross_entropy(model(tokens), tokens)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            perfbot.step()
        perfbot.record("loss", loss.item())
        return loss


def variant(apply, **more):
    return type("Own", (perfbot.Variant,), {"name": "own", "apply": lambda _, model: apply(model), **more})


def negated_copy(model):
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.neg_()
    return model


def negated_logits(model):
    def forward(*arguments, **options):
        result = model(*arguments, **options)
        getattr(result, "logits", result).neg_()
        return result

    return forward


@pytest.mark.parametrize("apply", [negated_copy, negated_logits])
@pytest.mark.parametrize("kind", [Linear, Generate, Pipeline, Chat])
def test_what_a_variant_returns_is_what_runs(measure, saved, kind, apply):
    options = {"model_id": saved["gpt2"]}
    found = measure(kind, variant(apply, proof=lambda _, model: {"has": callable(model)}), **options)
    assert found.proof["has"] and found.against(measure(kind, "eager", **options)).problem
    if kind is Generate:
        assert len(found.samples["step_latency"]) == 2 * 3


@pytest.mark.parametrize(
    ("kind", "own", "error", "message"),
    [
        (Encode, variant(torch.compile), Unavailable, "never called"),
        (Linear, variant(lambda model: None), BenchmarkError, "Return the model"),
        (Linear, variant(lambda model: model, proof=lambda *_: 1), BenchmarkError, "Return a dict"),
        (Linear, variant(lambda model: model, name="a+b"), BenchmarkError, "`name` of Own"),
        (Train, "int8", Unavailable, "trains the model"),
        (type("Odd", (Chat,), {"call": Encode.call}), "eager", BenchmarkError, "never use"),
    ],
)
def test_a_variant_or_call_that_would_mislead_is_refused(measure, kind, own, error, message):
    with pytest.raises(error, match=message):
        measure(kind, own)


@pytest.mark.parametrize("kind", [Generate, Encode, Pipeline, Train])
def test_compiling_reaches_every_entry_point(measure, kind):
    found = measure(kind, "compiled")
    assert found.proof["graphs"] == 1 and found.against(measure(kind, "eager")).problem is None


@pytest.mark.parametrize("name", ["eager", "autocast"])
def test_a_training_loop_starts_each_call_from_the_same_weights(measure, name):
    found = measure(Train, name)
    first, second = found.samples["loss"]
    assert first == second and len(found.samples["step_latency"]) == 2 * 3
    assert found.against(measure(Train, "eager")).problem is None


def test_tokens_of_a_coarser_model_are_checked_by_the_first_pass(measure):
    eager, coarse = (measure(Generate, name).output for name in ("eager", "int4"))
    assert outputs.may_part(eager, coarse) and not outputs.may_part(eager, eager)
    assert 0 < outputs.compare(f"{eager}-pass", f"{coarse}-pass", None).distance < 0.5


def test_a_model_may_return_a_packed_sequence(measure):
    class Packed(perfbot.ModelBenchmark):
        def model(self):
            return torch.nn.GRU(4, 4)

        def inputs(self):
            return torch.ones(2, 3, 4)

        def call(self, model, rows):
            return model(torch.nn.utils.rnn.pack_sequence(list(rows)))[1]

    assert measure(Packed, "eager").samples["latency"]


def test_tensors_in_a_dataclass_get_the_models_dtype(measure):
    class Boxed(Linear):
        def inputs(self):
            return Batch([Batch(torch.ones(8))])

        def call(self, model, batch):
            return model(batch.rows[0].rows)

    assert measure(Boxed, "bf16").against(measure(Boxed, "eager")).problem is None


def test_own_variants_combine_and_can_be_chosen_by_name():
    own, module = variant(lambda model: model), types.ModuleType(__name__)
    options = {
        "variants": ["eager", own, (own, "bf16"), "own+compiled"],
        "subsets": {"few": {"variant": [own]}},
    }
    module.Listed = type("Listed", (Generate,), options)
    found = cases.find(module, {})[0]
    assert [case.variant for case in found.values()] == ["eager", "own", "own+bf16", "own+compiled"]
    assert found["Listed[own]"].describe().subsets == ["few"]
    assert list(cases.find(module, {"variants": "own+int8"})[0]) == ["Listed[own+int8]"]


@pytest.mark.parametrize("name", ["compiled", "int8", "autocast"])
@pytest.mark.parametrize("task", [perfbot.TextGeneration, perfbot.SpeechToText])
def test_a_model_with_an_encoder_is_timed_whole(measure, tmp_path, task, name):
    sizes = {
        "vocab_size": 64,
        "d_model": 32,
        "decoder_start_token_id": 1,
        "pad_token_id": 0,
        "eos_token_id": 2,
    }
    if task is perfbot.SpeechToText:
        heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "begin_suppress_tokens": None}
        layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
        config = transformers.WhisperConfig(**sizes, **heads, **layers, max_source_positions=50)
    else:
        config = transformers.T5Config(**sizes, num_layers=1, num_heads=2, d_ff=32, d_kv=16)
    config.save_pretrained(tmp_path)
    options = {"model_id": tmp_path, "random_weights": True, "new_tokens": 4, "batch_size": 2}
    found = measure(task, name, **options)
    assert found.work == (8, "tokens") and len(found.samples["per_token_latency"]) == 2 * 3
    assert 0 < found.samples["encoder_latency"][0] < found.samples["time_to_first_token"][0]
    assert found.against(measure(task, "eager", **options)).problem is None
