"""What torch.compile has done in this process. Nothing here imports torch."""

import contextlib
import functools
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from perfbot.runtime.patches import Patch

TRACER = "torch._dynamo.symbolic_convert"
# Paths and lines, innermost first.
Stack = Sequence[tuple[str, int]]

# By innermost line, as Dynamo meets a break again for every caller above it, and in every recompilation.
_breaks: dict[tuple[str, int], tuple[Stack, str]] = {}
# Otherwise a graph that is meant for Inductor runs as it was traced.
generates_code = True


def graphs() -> int:
    utils = sys.modules.get("torch._dynamo.utils")
    return utils.counters["stats"]["unique_graphs"] if utils else 0


def graph_breaks() -> list[tuple[Stack, str]]:
    """Each line that breaks a graph, with its callers and Dynamo's reason."""
    if not _breaks:
        # All that an older torch tells. It lacks the breaks that make Dynamo skip a function, as in a loop.
        for noted in getattr(sys.modules.get("torch._dynamo.utils"), "graph_break_reasons", ()):
            _note_break(noted.user_stack, noted.reason)
    return list(_breaks.values())


def recompilations() -> list[tuple[Stack, str]]:
    """The function that was compiled again, and the guard that failed."""
    failures = getattr(sys.modules.get("torch._dynamo.utils"), "guard_failures", {})
    return [
        ([(code.co_filename, code.co_firstlineno)], first_line(reason))
        for code, reasons in failures.items()
        for reason in reasons
    ]


def first_line(reason: Any) -> str:
    return str(reason).strip().partition("\n")[0].partition("  # ")[0][:200]


def end_compile_workers() -> None:
    """Idle, they would pass for the benchmark's own work in the background. Inductor starts them again if needed."""
    if module := sys.modules.get("torch._inductor.async_compile"):
        # These are private, and a release may lack them.
        with contextlib.suppress(AttributeError):
            if module.AsyncCompile.pool.cache_info().currsize:
                module.AsyncCompile.pool().shutdown()
                module.AsyncCompile.pool.cache_clear()
            module.shutdown_compile_workers()


def never_compile(*functions: Any) -> None:
    """Dynamo would compile a trace function and its helpers along with the model."""
    if "torch._dynamo.eval_frame" in sys.modules:
        for function in functions:
            sys.modules["torch._dynamo.eval_frame"].skip_code(function.__code__)


def compiling_nothing() -> contextlib.AbstractContextManager[None]:
    """Inside it, what would have to be compiled first runs eagerly."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    return sys.modules["torch"].compiler.set_stance("eager_on_recompile")


def start_afresh() -> None:
    from torch._dynamo.utils import counters, graph_break_reasons, guard_failures

    watch(sys.modules[TRACER])
    for record in (counters, graph_break_reasons, guard_failures, _breaks):
        record.clear()


@functools.cache
def watch(tracer: Any) -> None:
    """Takes the module `TRACER`, and from then on notes its graph breaks and obeys `generates_code`."""
    Patch(sys.modules["torch"]._TorchCompileInductorWrapper, "__call__", _generate_if_wanted)
    if hasattr(tracer.InstructionTranslatorBase, "log_graph_break"):
        Patch(tracer.InstructionTranslatorBase, "log_graph_break", _note_and_log)


def _generate_if_wanted(generate: Any, inductor: Any, graph: Any, *arguments: Any, **options: Any) -> Any:
    return generate(inductor, graph, *arguments, **options) if generates_code else graph.forward


def _note_and_log(log: Any, *arguments: Any, **options: Any) -> Any:
    error: Any = options.get("exc")
    # That a break lies in a loop says less than what broke.
    while error and hasattr(error.__cause__, "real_stack"):
        error = error.__cause__
    _note_break(getattr(error, "real_stack", None) or (), error, traceback.extract_stack())
    return log(*arguments, **options)


def _note_break(traced: Sequence[Any], reason: Any, callers: Sequence[Any] = ()) -> None:
    stack = [(frame.filename, frame.lineno or 0) for frame in reversed((*callers, *traced))]
    if traced:
        _breaks.setdefault(stack[0], (stack, first_line(reason)))
