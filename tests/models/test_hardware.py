"""Runs where the hardware is, and skips elsewhere."""

import time

import pytest
import torch

from perfbot.runtime import devices, energy
from tests.models.subjects import Chat, function_benchmark
from tests.models.test_contract import ENTRIES, check_contract

CUDA = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]
MPS = [
    pytest.mark.mps,
    pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs Apple silicon"),
]
GPUS = [pytest.param("cuda", marks=CUDA), pytest.param("mps", marks=MPS)]
ON_CUDA = ["compiled", "cuda_graphs", "flash_attention", "bf16", "int8", "int4", "bnb_int8", "nf4"]
PAIRS = [
    *(pytest.param("cuda", name, marks=CUDA) for name in ON_CUDA),
    *(pytest.param("mps", name, marks=MPS) for name in ("fp16", "fp32")),
]


@pytest.mark.parametrize(("device", "name"), PAIRS)
def test_variants_keep_their_contract(measure, saved, device, name):
    for module in ENTRIES[name].needs:
        pytest.importorskip(module)
    assert check_contract(measure, saved, name, "llama", device=device).proof["device"].startswith(device)


@pytest.mark.parametrize("device", GPUS)
def test_a_short_lived_peak_on_the_device_is_seen(measure, device):
    kind = function_benchmark(lambda x: torch.ones(2**26, device=x.device).sum())
    assert measure(kind, "eager", device=device).values["peak_device_memory"] >= 2**28


@pytest.mark.parametrize("device", GPUS)
def test_the_clock_waits_for_the_device(measure, device):
    def latency(size):
        kind = function_benchmark(lambda x: (x @ x).sum(), inputs=lambda: torch.randn(size, size))
        return min(measure(kind, "eager", device=device).samples["latency"])

    assert latency(8192) > 10 * latency(64)


@pytest.mark.parametrize("device", GPUS)
def test_tokens_are_timed_within_their_call(measure, saved, device):
    found = measure(Chat, "eager", model_id=saved["llama"], device=device)
    assert found.proof["dtype"] == "float16"
    assert 0 < found.samples["decode_latency"][0] < found.samples["latency"][0]


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda:0", marks=CUDA)])
def test_a_real_meter_gives_a_plausible_power(name):
    device, matrix = devices.for_torch(name), torch.randn(512, 512, device=name)
    meter = energy.find_meter(device)
    if type(meter) is energy.Meter:
        pytest.skip("needs a readable energy counter")

    def call():
        end = time.perf_counter() + 0.01
        while time.perf_counter() < end:
            matrix @ matrix
            device.synchronize()

    assert 1 < energy.EnergyTracker(meter, 0.01).from_window(call, device.synchronize) / 0.01 < 2000
