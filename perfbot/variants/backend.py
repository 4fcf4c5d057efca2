"""What every backend provides."""

import importlib.util
from collections.abc import Iterable, Mapping, Sequence

from perfbot.benchmarks.model import ModelBenchmark
from perfbot.benchmarks.speech_to_text import SpeechToText
from perfbot.benchmarks.text_embedding import TextEmbedding
from perfbot.benchmarks.text_generation import TextGeneration
from perfbot.benchmarks.workload import Workload
from perfbot.errors import BenchmarkError, Unavailable

Task = TextGeneration | TextEmbedding
NO_ENCODER = "The {} variant generates only with models that have no encoder. Use torch's variants."


class Backend:
    """Builds a benchmark's workload with one framework. Its module imports that framework only when asked to."""

    name: str
    # By what they decide, the options that may follow its name and a plus.
    choices: Mapping[str, Sequence[str]] = {}
    # What to pip install for a module of another name.
    packages: Mapping[str, str] = {}
    installing = "Install it with `pip install {}`."

    def __init__(self, options: Sequence[str] = ()) -> None:
        # The chosen ones, by what they decide.
        self.options: dict[str, str] = {}
        decides = {option: what for what, group in self.choices.items() for option in group}
        for option in options:
            if option not in decides:
                remedy = f"It takes {', '.join(decides)}." if decides else "List them separately."
                raise BenchmarkError(f"{self.name} cannot be combined with {option!r}. {remedy}")
            earlier = self.options.setdefault(decides[option], option)
            if earlier != option:
                raise BenchmarkError(
                    f"{self.name} cannot be both {earlier} and {option}. List them separately."
                )

    def frameworks(self, benchmark: ModelBenchmark) -> list[str]:
        """The modules that it needs. They are imported once, before a process is forked for each case."""
        raise NotImplementedError

    def device_name(self, benchmark: ModelBenchmark) -> str:
        """The device that it will use. Raises Unavailable if the machine lacks it."""
        if str(benchmark.device or "cpu") not in ("cpu", "auto"):
            raise Unavailable(f"The {self.name} variant runs only on the CPU, not on {benchmark.device}.")
        return "cpu"

    def workload(self, benchmark: ModelBenchmark) -> Workload:
        raise NotImplementedError

    def check(self, benchmark: ModelBenchmark) -> None:
        """Raises Unavailable if it cannot run here. A package that is there but broken fails later instead."""
        self.require(name.partition(".")[0] for name in self.frameworks(benchmark))

    def require(self, modules: Iterable[str]) -> None:
        if missing := [name for name in dict.fromkeys(modules) if importlib.util.find_spec(name) is None]:
            packages = " ".join(self.packages.get(name, name) for name in missing)
            raise Unavailable(f"Needs {' and '.join(missing)}. {self.installing.format(packages)}")

    def refuse_ignored(self, benchmark: ModelBenchmark) -> None:
        """A case that ignored these would be labelled with something that it did not do."""
        if type(benchmark).run is not ModelBenchmark.run:
            raise BenchmarkError(
                f"{self.name} would never call `run`. Remove it, or subclass perfbot.Benchmark."
            )
        if benchmark._has_call():
            raise Unavailable(f"{self.name} would not use `call`, which only torch's variants do.")
        if isinstance(benchmark, SpeechToText):
            raise Unavailable(NO_ENCODER.format(self.name))
        if (attention := getattr(benchmark, "attention", None)) not in (None, "sdpa"):
            raise Unavailable(f"{self.name} has only its own fused attention, not torch's {attention}.")
        if isinstance(benchmark, TextGeneration) and overrides(benchmark, "generate_options"):
            raise Unavailable(
                f"`generate_options` are for transformers' `generate`, which {self.name} does not use."
            )


def overrides(benchmark: Task, method: str) -> bool:
    task = TextGeneration if isinstance(benchmark, TextGeneration) else TextEmbedding
    return getattr(type(benchmark), method) is not getattr(task, method)
