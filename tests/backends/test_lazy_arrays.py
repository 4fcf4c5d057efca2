"""MLX arrays are recipes until something evaluates them."""

import collections
import dataclasses
import itertools
import types

import pytest

import perfbot
from perfbot.protocol import TakeTurn
from perfbot.worker.cases import Case
from perfbot.worker.session import Session

mx = pytest.importorskip("mlx.core")

ELEMENTS = 2**20


@dataclasses.dataclass
class Record:
    value: object


class Slotted:
    __slots__ = ("_hidden",)

    def __init__(self, value):
        self._hidden = value


class Holder:
    def __init__(self, value):
        self.value, self.itself = value, self
        self.batches = (number for number in itertools.count())


async def promise(make):
    return {"array": make()}


WRAPPERS = {
    "bare": lambda make: make(),
    "containers": lambda make: [1, ("text", {"key": collections.deque([make()])})],
    "named tuple": lambda make: collections.namedtuple("Pair", "one other")(None, make()),
    "dataclass": lambda make: Record([Record(make())]),
    "namespace": lambda make: types.SimpleNamespace(array=make()),
    "slots": lambda make: Slotted(make()),
    "object with a cycle and an endless generator": lambda make: Holder(make()),
    "generator": lambda make: (Record(make()) for _ in range(1)),
    "nested generator": lambda make: {"parts": Record(make() for _ in range(1))},
    "coroutine": promise,
}


def bytes_computed_in_a_turn(wrap, first_call_is_empty=False):
    """An array takes memory only once it is computed, which needs no clock to see."""
    made, calls = [], itertools.count()

    def make():
        made.append(mx.arange(ELEMENTS) + 1)
        return made[-1]

    class Lazy(perfbot.Benchmark):
        def run(self):
            return None if next(calls) == 0 and first_call_is_empty else wrap(make)

    session = Session(Case("Lazy", Lazy, Lazy, None, {}))
    session.set_up()
    session.first_call(None)
    mx.synchronize()
    before = mx.get_active_memory()
    session.take_turn(TakeTurn(samples=2, batch=2))
    mx.synchronize()
    return mx.get_active_memory() - before


@pytest.mark.parametrize("name", WRAPPERS)
def test_every_call_computes_what_it_returns(name):
    assert bytes_computed_in_a_turn(WRAPPERS[name]) > 3.5 * 4 * ELEMENTS


@pytest.mark.parametrize("name", ["bare", "generator"])
def test_it_does_not_depend_on_what_the_first_call_returned(name):
    assert bytes_computed_in_a_turn(WRAPPERS[name], first_call_is_empty=True) > 3.5 * 4 * ELEMENTS


def test_an_array_that_is_not_returned_is_never_computed():
    assert bytes_computed_in_a_turn(lambda make: make().size) < ELEMENTS


@pytest.mark.long
def test_cases_run_whatever_their_file_did_with_mlx_before_a_fork(project):
    """MLX computes on a thread, which a fork would lose: the child would then wait for ever."""
    body = """
        import mlx.core as mx

        import perfbot

        ones = {ones}
        {evaluate}

        @perfbot.benchmark(size=[8, 400])
        def {name}(size):
            square = mx.full((size, size), ones)
            return {{"product": square @ square}}
    """
    states = {
        "imported": ("1.0", ""),
        "lazy": ("mx.ones(1) * 1", ""),
        "used": ("mx.ones(1) * 1", "mx.eval(ones)"),
    }
    project.commit(
        {
            f"benchmarks/{name}.py": body.format(name=name, ones=ones, evaluate=evaluate)
            for name, (ones, evaluate) in states.items()
        }
    )
    cases = project.perfbot("run", "--budget", 1, "--timeout", 60, "--format", "json").cases
    assert [case["reason"] for case in cases.values()] == [None] * 6
    for name in states:
        # No core multiplies 400 by 400 in 0.1 ms, and making the recipe takes a few microseconds.
        assert cases[f"{name}[size=400]"]["metrics"]["latency"]["min"] > 1e-4
