"""The worker's answer to `Count`: what one call does, line by line. Only a case that uses torch imports this."""

import contextlib
import functools
import linecache
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from perfbot.metrics import (
    ALLOCATED_BYTES,
    FLOPS,
    GRAPH_BREAKS,
    GRAPHS,
    HOST_SYNCS,
    KERNEL_LAUNCHES,
    OPERATOR_CALLS,
)
from perfbot.protocol import Counted, CountedLine
from perfbot.runtime import clock, dynamo, imports
from perfbot.runtime.patches import Patch
from perfbot.source_files import read_or_empty
from perfbot.worker import profiling_torch
from perfbot.worker.profiling_calls import Watched

TORCH = os.path.dirname(torch.__file__) + os.sep
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# These hand a tensor's values to Python, and on a CPU dispatch no operator for it.
READING_METHODS = ("tolist", "numpy", "cpu", "__repr__")
# The start of what c10 says in `warn_or_error_on_sync`.
CUDA_SYNC_WARNING = "called a synchronizing CUDA operation"
SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    **dict.fromkeys((torch.sparse_csr, torch.sparse_bsr), ("crow_indices", "col_indices", "values")),
    **dict.fromkeys((torch.sparse_csc, torch.sparse_bsc), ("ccol_indices", "row_indices", "values")),
}
# A path and a line.
Site = tuple[str, int]
NOWHERE = ("", 0)
_source_of = functools.cache(read_or_empty)


def count(
    prepare: Callable[[], None], call: Callable[[], Any], device: str, modules: Sequence[str]
) -> Counted:
    """A call that fails costs only the counts that need one."""
    tally = Tally(modules)
    start = clock.now()
    names = [GRAPH_BREAKS]
    try:
        with dynamo.compiling_nothing():
            prepare()
            with OperatorCounter(tally, device) as counter, counter.watching_reads():
                call()
            if device.startswith("cuda"):
                prepare()
                _count_kernels(call, tally, device)
        names += [HOST_SYNCS, OPERATOR_CALLS, ALLOCATED_BYTES, FLOPS]
        problem = counter.flops_problem
    except (Exception, SystemExit) as error:
        tally, problem = Tally(modules), dynamo.first_line(f"{type(error).__name__}: {error}")
    for name, events in ((GRAPH_BREAKS, dynamo.graph_breaks()), (GRAPHS, dynamo.recompilations())):
        for stack, reason in events:
            tally.amounts[name, tally.choose(stack), reason] += 1
    values = Counter(dict.fromkeys(names, 0))
    for (name, _, _), amount in tally.amounts.items():
        values[name] += amount
    if problem:
        del values[FLOPS]
    # Only those that are recompilations have a line. The others follow from the breaks.
    values[GRAPHS] = dynamo.graphs()
    return Counted(dict(values), list(tally.lines()), clock.now() - start, problem)


class Tally:
    """Amounts by metric, line and reason."""

    def __init__(self, modules: Sequence[str]) -> None:
        # Even where torch is what changed, the line that called it says more.
        self.watched = Watched([name for name in modules if name != "torch"])
        self.amounts: Counter[tuple[str, Site, str]] = Counter()
        self.owner = functools.cache(self._owner)

    def _owner(self, path: str) -> str:
        """Returns "user", "library", or nothing for perfbot, torch and the standard library."""
        if path.startswith(imports.PERFBOT):
            return ""
        if self.watched.place(path, 0, ""):
            return "user"
        return "library" if "-packages/" in path and not path.startswith(TORCH) else ""

    def choose(self, stack: Iterable[Site]) -> Site:
        """The innermost line of the user's code or of a changed package, or else of any library above torch."""
        in_library = None
        for site in stack:
            owner = self.owner(site[0])
            if owner == "user":
                return site
            if owner == "library":
                in_library = in_library or site
        return in_library or NOWHERE

    def here(self) -> Site:
        return self.choose(self._live_stack())

    def _live_stack(self) -> Iterator[Site]:
        """It is read for every operator, and a frame's line is slow to get, so only owned frames are given."""
        frame: FrameType | None = sys._getframe()
        while frame:
            if self.owner(frame.f_code.co_filename):
                yield frame.f_code.co_filename, frame.f_lineno
            frame = frame.f_back

    def lines(self) -> Iterator[CountedLine]:
        for (name, (path, line), reason), amount in self.amounts.items():
            if path and amount:
                own = os.path.normpath(path).removeprefix(f"{imports.checkout}/")
                file = own.rpartition("-packages/")[2]
                # Dynamo's frames have only made-up names. Parsing a library would take longer than the count.
                function, _ = (self.owner(path) == "user" and _source_of(path).enclosing(line)) or ("", 0)
                text, above = (linecache.getline(path, at).strip()[:200] for at in (line, line - 1))
                yield CountedLine(name, amount, file, line, function, text, above, reason, file == own)


class OperatorCounter(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, tally: Tally, device: str) -> None:
        super().__init__()
        self.tally, self.device = tally, device
        # Inside an operator or a read that has been counted as one.
        self.in_operator = self.in_read = False
        # What `cpu()` has just given. On a CPU that is the tensor itself, and reading it is no second wait.
        self.fetched: Any = None
        self.flops_problem: str | None = None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise compiled code would run eagerly."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """That would import Dynamo, which takes seconds. Nothing is compiled during a count anyway."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, amounts, site = kwargs or {}, self.tally.amounts, self.tally.here()
        is_composite, allocates, may_wait, flops = _traits(func, self.device)
        amounts[OPERATOR_CALLS, site, ""] += not self.in_operator
        if is_composite:
            # Under `inference_mode`, operators such as `linear` and `item` arrive whole.
            outer, self.in_operator = self.in_operator, True
            try:
                with self:
                    return func._op_dk(COMPOSITE, *args, **kwargs)
            finally:
                self.in_operator = outer
        result = func(*args, **kwargs)
        if may_wait and _waits(func, args, kwargs):
            self._note_read(args[0])
        if allocates:
            self.fetched = None
            amounts[ALLOCATED_BYTES, site, ""] += _new_bytes(result, () if allocates == "fresh" else args)
        if flops:
            try:
                amounts[FLOPS, site, ""] += int(flops(*args, **kwargs, out_val=result))
            except Exception:
                # An older torch's formula refuses attention with grouped queries, for one.
                self.flops_problem = f"torch's formula for flops fails on {func}"
        return result

    def watching_reads(self) -> contextlib.AbstractContextManager[Any]:
        """By replacing methods, as a function mode would fail Dynamo's guards and turn torch's fast paths off."""
        if self.device.startswith("cuda"):
            return _watching_cuda(self._note_wait)
        patches = contextlib.ExitStack()
        for name in READING_METHODS:
            patches.push(Patch(torch.Tensor, name, functools.partial(self._read, name)))
        return patches

    def _read(self, name: str, method: Any, tensor: Any, *arguments: Any, **options: Any) -> Any:
        self._note_read(tensor)
        outer, self.in_read = self.in_read, True
        try:
            return method(tensor, *arguments, **options)
        finally:
            self.in_read, self.fetched = outer, tensor if name == "cpu" else None

    def _note_read(self, tensor: Any) -> None:
        if self.in_read or self.device.startswith("cuda") or not isinstance(tensor, torch.Tensor):
            return
        is_fetched = self.fetched is not None and torch._C._is_alias_of(tensor, self.fetched)
        self.fetched = None
        if not is_fetched and (self.device == "cpu" or not tensor.is_cpu):
            self._note_wait()

    def _note_wait(self) -> None:
        self.tally.amounts[HOST_SYNCS, self.tally.here(), ""] += 1


@functools.cache
def _traits(func: Any, device: str) -> tuple[bool, str, bool, Any]:
    """Whether it is made of other operators, what it allocates, whether it may wait, and its formula for flops."""
    if not isinstance(func, torch._ops.OpOverload):
        return False, "outputs", False, None
    name, flops = func.name(), flop_registry.get(func.overloadpacket)
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    # A device that has its own kernel runs the operator whole, without the tensors that its parts would make.
    backend = device.partition(":")[0].upper()
    is_composite = torch._C._dispatch_has_kernel(name) and has_kernel(COMPOSITE) and not has_kernel(backend)
    allocates = "outputs" if any(result.alias_info is None for result in func._schema.returns) else ""
    may_wait = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.intersection(func.tags)
    return (
        is_composite and not flops,
        # `torch.tensor` fills its storage before any operator sees it.
        "fresh" if name == "aten::lift_fresh" else allocates,
        bool(may_wait) or "index_put" in name or name == "aten::_linalg_check_errors",
        flops,
    )


def _waits(func: Any, args: Any, kwargs: Any) -> bool:
    """Whether the host needs values to go on, for an operator whose result or shape can depend on them."""
    name = func.overloadpacket.__name__
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    if name != "index" and "index_put" not in name:
        return True
    indices = [index for index in args[1] if index is not None]
    # `x[mask] = 0` becomes a `masked_fill`. Any other mask goes through `nonzero`.
    is_fill = name != "index" and len(indices) == 1 and args[2].numel() == 1 and not any(args[3:4])
    return not is_fill and any(index.dtype in (torch.bool, torch.uint8) for index in indices)


def _new_bytes(result: Any, inputs: Sequence[Any]) -> int:
    total, known = 0, [given for given in inputs if isinstance(given, torch.Tensor)]
    for tensor in result if isinstance(result, (tuple, list)) else (result,):
        if not isinstance(tensor, torch.Tensor):
            continue
        if parts := SPARSE_PARTS.get(tensor.layout):
            total += sum(getattr(tensor, part)().nbytes for part in parts)
        elif torch._C._has_storage(tensor) and not any(
            torch._C._is_alias_of(tensor, other) for other in known
        ):
            total += tensor.untyped_storage().nbytes()
            known.append(tensor)
    return total


@contextlib.contextmanager
def _watching_cuda(note_wait: Callable[[], None]) -> Iterator[None]:
    """Torch's sync debugging warns of every blocking copy and wait for a stream, but not of these waits."""

    def wait(original: Any, *arguments: Any, **options: Any) -> Any:
        # A task's own waits for its clock are not the model's.
        if not sys._getframe(2).f_code.co_filename.startswith(imports.PERFBOT):
            note_wait()
        return original(*arguments, **options)

    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        for owner in (torch.cuda, torch.cuda.Event, torch.accelerator):
            stack.push(Patch(owner, "synchronize", wait))
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", CUDA_SYNC_WARNING)
        warnings.showwarning = lambda message, *_, **__: (
            note_wait() if CUDA_SYNC_WARNING in str(message) else None
        )
        stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        torch.cuda.set_sync_debug_mode("warn")
        yield


def _count_kernels(call: Callable[[], Any], tally: Tally, device: str) -> None:
    """In a call of its own: a dispatch mode sees no kernel."""

    def whole_call() -> None:
        call()
        torch.cuda.synchronize(device)

    for kind, name, place, line, calls, *_ in profiling_torch.operators(whole_call, tally.watched, device):
        if kind == "kernel" and not name.startswith(("Memcpy", "Memset")):
            tally.amounts[KERNEL_LAUNCHES, (place[1], line) if place else NOWHERE, ""] += calls
