"""Benchmarks of `perfbot doctor --selftest` on the best device there is. `planted.IS_HEAD` switches the changes on."""

import importlib.util
import os
import statistics
import time

import planted

import perfbot
from perfbot.errors import Unavailable

# Read when the hub's client is imported, so a kernel comes from this machine's disk or not at all.
os.environ["HF_HUB_OFFLINE"] = "1"
WIDTH = 128
# Metal was seen to give up a process's wired memory after a little over a second.
PAUSE_SECONDS = 1.5
# In pieces of 128 MB, the weights that a call reads after a pause.
PIECE_SIDE, PIECE_BYTES, MOST_PIECES = 2**13, 2**27, 32


def device():
    import torch

    return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def device_memory():
    import torch

    return torch.mps.recommended_max_memory() if device() == "mps" else torch.cuda.mem_get_info()[1]


class _Block(perfbot.ModelBenchmark):
    """One layer of attention, which gives logits. `change` is what head does to them."""

    def change(self, logits, again):
        return logits

    def model(self):
        import torch

        change = self.change

        class Block(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.inner, self.outer = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, WIDTH)

            def logits(self, tokens):
                heads = self.inner(tokens).unflatten(-1, (4, -1)).transpose(1, 2)
                mixed = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
                return self.outer(tokens + mixed.transpose(1, 2).flatten(2))

            def forward(self, tokens):
                logits = self.logits(tokens)
                return change(logits, lambda: self.logits(tokens)) if planted.IS_HEAD else logits

        return Block()

    def inputs(self):
        import torch

        return torch.randn(2, 32, WIDTH)


class Same(_Block):
    variants = planted.MODULE_VARIANTS


class SameLlama(perfbot.TextGeneration):
    model_id = "llama"
    random_weights = True
    new_tokens = 4
    variants = planted.LLAMA_VARIANTS


class Settles(_Block):
    """Many small operators, which on a GPU are bound by the host, as eager generation is."""

    def change(self, logits, again):
        return sum(again() for _ in range(20))


class Slower(_Block):
    def change(self, logits, again):
        return (logits + again() + again() + again()) / 4


class WrongLogits(_Block):
    def change(self, logits, again):
        return logits.roll(1, dims=-1)


class HostSync(_Block):
    def model(self):
        if device() == "cpu":
            raise Unavailable("A CPU has no queue of work for the host to wait for.")
        return super().model()

    def change(self, logits, again):
        for _ in range(50):
            logits[0, 0, 0].item()
        return logits


class TooLargeForTwo(_Block):
    def model(self):
        import torch

        if device() == "cpu":
            raise Unavailable("On a CPU it would take the memory that other programs need.")
        # In pieces, as Metal limits the size of one buffer.
        pieces = range(int(0.6 * device_memory()) >> 26)
        self.held = [torch.ones(2**26, dtype=torch.uint8, device=device()) for _ in pieces]
        return super().model()


class GraphAllocation(_Block):
    variants = ["cuda_graphs"]

    def change(self, logits, again):
        # 256 MB that only exist during the call. A matrix product cannot be fused away.
        rows = logits.flatten(0, 1).repeat(128, 1)
        return logits + 1e-30 * (rows @ rows.T).amax()


# The probes below test what perfbot assumes of a device. Each records what its suspect adds, and what is harmless.


def record_probe(added, allowed, unit):
    perfbot.record("added", max(added, 0), unit=unit)
    perfbot.record("allowed", allowed, unit=unit)


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def probe_pause(call):
    """Where a call takes over a second, each side's turn follows such a pause."""
    usual = statistics.median(seconds_of(call) for _ in range(9))
    after_pause = []
    for _ in range(3):
        time.sleep(PAUSE_SECONDS)
        after_pause.append(seconds_of(call))
    # Any core takes a moment to wake.
    record_probe(statistics.median(after_pause) - usual, usual / 4 + 0.005, "s")


def pieces_in(memory):
    return range(min(MOST_PIECES, memory // 4 // PIECE_BYTES))


def require_gpu():
    if not importlib.util.find_spec("torch") or device() == "cpu":
        raise Unavailable("It needs torch, and a GPU.")


class AfterPause(perfbot.Benchmark):
    def setup(self):
        require_gpu()
        import torch

        options = {"dtype": torch.float16, "device": device()}
        weights = [torch.ones(PIECE_SIDE, PIECE_SIDE, **options) for _ in pieces_in(device_memory())]
        vector = torch.zeros(PIECE_SIDE, **options)
        probe_pause(lambda: sum(piece @ vector for piece in weights).cpu())

    def run(self):
        pass


class AfterPauseInMlx(AfterPause):
    def setup(self):
        try:
            import mlx.core as mx
        except ImportError:
            raise Unavailable("It needs mlx, and a Mac's GPU.") from None
        if not mx.metal.is_available():
            raise Unavailable("It needs a Mac's GPU.")
        memory = int(mx.device_info()["max_recommended_working_set_size"])
        # As the `mlx` variants do.
        mx.set_wired_limit(memory)
        vector = mx.zeros(PIECE_SIDE, mx.float16)
        weights = [mx.random.normal((PIECE_SIDE, PIECE_SIDE), mx.float16) for _ in pieces_in(memory)]
        probe_pause(lambda: mx.eval(sum(piece @ vector for piece in weights)))
