"""One case in one process. Each public method answers one request of the protocol."""

import contextlib
import functools
import gc
import itertools
import sys
from array import array
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from perfbot.benchmarks import hub
from perfbot.benchmarks.base import Benchmark
from perfbot.benchmarks.model import TorchWorkload
from perfbot.errors import BenchmarkError
from perfbot.files import locked
from perfbot.metrics import BUILT_IN, COUNTS, FIRST_CALL, KERNEL_LAUNCHES, LATENCY, THROUGHPUT
from perfbot.protocol import (
    Count,
    Counted,
    Finish,
    Finished,
    FirstCall,
    FirstCalled,
    IsSetUp,
    Reply,
    Request,
    SetUp,
    TakeProfile,
    TakeTurn,
    TurnTaken,
)
from perfbot.runtime import (
    changed_inputs,
    clock,
    contention,
    devices,
    dynamo,
    energy,
    imports,
    lazy_results,
    memory,
    missing_data,
    outputs,
    recording,
    weights,
)
from perfbot.runtime.seeds import seed_everything
from perfbot.runtime.steps import Steps, has_background
from perfbot.worker import faults, heap, libraries, second_input
from perfbot.worker.cases import Case
from perfbot.worker.first_calls import MOST_WAITING, FirstCalls
from perfbot.worker.fresh_weights import FreshWeights
from perfbot.worker.layers import Layers
from perfbot.worker.turns import Exchange, TurnMeter


class Session:
    def __init__(self, case: Case, exchange: Exchange | None = None) -> None:
        self.case = case
        self.meter = TurnMeter(exchange)
        self.calls = 0
        self.result: Any = None
        self.finisher = lazy_results.Finisher()
        self.has_taken_turn = False
        self.measures_energy = True
        # The values and the proof, once the last output is written.
        self.conclusion: tuple[dict[str, float], dict[str, Any]] | None = None
        self.peaks: dict[str, float] = {}
        self.memory = memory.MemoryTracker()

    def answer(self, request: Request[Any]) -> Reply:
        match request:
            case TakeTurn():
                return self.take_turn(request)
            case SetUp():
                if request.counts_only:
                    _prepare_to_count_only(request.generates_code)
                self.measures_energy = request.measures_energy
                return self.set_up(request.realign)
            case FirstCall():
                with contextlib.ExitStack() as held:
                    take_lock = functools.cache(
                        lambda: request.lock and held.enter_context(locked(Path(request.lock)))
                    )
                    return self.first_call(
                        request.output, take_lock, is_brief=request.is_brief, tries_steps=request.tries_steps
                    )
            case Count():
                return self.count(request)
            case Finish():
                finished = self.finish(request.output)
                self._write_reference(request.output)
                return finished
            case TakeProfile():
                from perfbot.worker import profiling

                return profiling.profile(request, self.call, self._before_call, self.workload)
        raise TypeError(request)

    def set_up(self, realign: str | None = None) -> IsSetUp:
        self.case.devices()
        recording.start()
        seed_everything()
        self.fresh = FreshWeights(self.case, realign)
        with contention.Stopwatch() as loading, self.fresh.drawing():
            self.benchmark = self.case.instance()
            lazy_results.awaited(self.benchmark.setup())
            self.fresh.after_setup(self.benchmark)
            self.workload = self.case.workload(self.benchmark)
            self.workload.load()
            if not self.case.variant:
                self.workload.device = devices.in_use()
            self.workload.device.synchronize()
        self.prepares = type(self.benchmark).before_call is not Benchmark.before_call
        seconds = loading.seconds * max(
            1 - (self.workload.untimed_seconds + self.fresh.seconds) / loading.elapsed, 1e-9
        )
        name = "load_time" if self.workload.times_loading else "setup_time"
        # A download is no part of loading, and only one side makes it.
        values = {} if hub.downloaded else {name: seconds, "peak_load_memory": self.memory.peak() or 0}
        return IsSetUp(values, self.workload.device.memory_share())

    def first_call(
        self,
        output: str | None,
        on_compiled: Callable[[], object] = lambda: None,
        *,
        is_brief: bool = False,
        tries_steps: bool = False,
    ) -> FirstCalled:
        workload = self.workload
        seed_everything()
        self._reset_peaks()
        watch = FirstCalls(workload, on_compiled)
        self.steps = Steps(workload.device, watch.note_step)
        # A GPU's libraries prepare for each new shape, so there every step of the first call is warm-up.
        call = (
            is_brief and not workload.device.is_asynchronous and workload.brief_call
        ) or workload.checked_call
        inputs = {} if self.prepares else changed_inputs.fingerprint(self.benchmark)

        # A variant's call may be compiled, which cannot be traced.
        with contextlib.nullcontext() if self.case.variant else self.fresh.drawing():
            seconds = self._time(call) + self._finish_result()
        is_spread_over_steps = watch.longest_step() < seconds / 2 and not workload.device.is_asynchronous
        missing_data.check(seconds)
        changed_input = changed_inputs.has_changed(self.benchmark, inputs)
        self._adapt_to_first_call()
        self._note_peaks()
        self._write_first_output(output)

        values = {} if call is workload.brief_call else {FIRST_CALL: seconds}
        later_calls = watch.finish_compiling(self._time_and_drop_result)
        if later_calls:
            *compiling, seconds = seconds, *later_calls
            values = {"compile_time": max(sum(compiling) - seconds * len(compiling), 0.0)}
            # The compiler's memory is not the model's.
            self.peaks.clear()

        is_steady = bool(later_calls) or is_spread_over_steps
        may_pause = not workload.device.is_asynchronous
        if tries_steps and watch.step_ends and not may_pause:
            # A pause has to wait for the device, which changes nothing only where the host is the bottleneck.
            self.steps.pause = watch.wait_for_device
            waiting_seconds = self._time_and_drop_result()
            if may_pause := watch.waited < MOST_WAITING * waiting_seconds:
                seconds, is_steady = waiting_seconds, True

        steps = len(watch.step_ends)
        layers = self._time_layers(watch) if tries_steps and self.meter.exchange and workload.layers() else ()
        memory_share = workload.device.memory_share()
        self._prepare_for_turns(seconds)
        # A pause would count in a time that the code records.
        may_pause &= bool(self.meter.exchange) and not self.recorded
        return FirstCalled(
            seconds,
            values,
            self.calls,
            workload.work[0] if workload.work else 1,
            memory_share,
            changed_input,
            steps=steps if may_pause else 0,
            layers=layers if may_pause else (),
            can_count=isinstance(workload, TorchWorkload) if self.case.variant else "torch" in sys.modules,
            is_steady=is_steady and not has_background(),
            has_helpers=self.had_helpers,
        )

    @functools.cached_property
    def layers(self) -> Layers:
        return Layers(self.workload.layers())

    def _time_layers(self, watch: FirstCalls) -> list[float]:
        """In a call of its own, as the first may compile the model or change it. A few of its steps will do."""
        watch.step_ends = array("d", [clock.now()])
        try:
            with self.layers.marking():
                self._time(self.workload.brief_call or self.call)
        except Exception:
            # It may copy or inspect its own layers. A fault of its own will come again in a plain call.
            return []
        self.result = None
        return [end - start for start, end in itertools.pairwise(watch.step_ends)]

    def _adapt_to_first_call(self) -> None:
        """Only a call shows whether it trains, which device it uses, and whether it marks its steps."""
        self.prepares |= self.workload.trains
        if not self.case.variant:
            self.workload.device = self.steps.device = devices.in_use()
        self.times_steps = self.steps.is_marked and "step_latency" not in self.workload.phases
        self._choose_call()

    def _write_first_output(self, output: str | None) -> None:
        if output:
            self._write_output(self.result, output, fingerprints=self.fresh.fingerprints)
            if self.workload.first_pass is not None:
                self._write_output(self.workload.first_pass, f"{output}-pass")
        # A task's checked output is perfbot's own. A plain result stays, for the next call to free like any other.
        if self.case.variant:
            self.result = None

    def _time_and_drop_result(self) -> float:
        seconds = self._time(self.call)
        self.result = None
        return seconds

    def _prepare_for_turns(self, call_seconds: float) -> None:
        """Clears away what the first calls left, so that none of it counts in a turn."""
        workload = self.workload
        self.steps.pause = None
        self.compiled = workload.compilations()
        self.recorded = recording.take()
        # A variant that fell back is refused before it is timed.
        workload.proof()
        workload.phases.clear()
        self.energy = energy.EnergyTracker(energy.find_meter(workload.device), call_seconds)
        gc.collect()
        heap.thaw_when_asked_to_collect()
        self._reset_peaks()

    def take_turn(self, turn: TakeTurn) -> TurnTaken:
        self.meter.prepare(turn)
        reply = self._call_in_parts(turn) if turn.steps else self._whole_calls(turn.samples, turn.batch)
        self.calls += turn.samples * turn.batch
        # The first call may have taken another path, such as filling a cache.
        if not self.has_taken_turn:
            self._finish_result()
            self._choose_call()
        self.has_taken_turn = True
        samples = {**reply.samples, **self.workload.phases, **recording.take()}
        self.workload.phases.clear()
        return replace(reply, samples=samples, peak=self._peak() if turn.reads_peak else 0.0)

    def _peak(self) -> float:
        peaks = self.memory.peak() or 0, self.workload.device.peak_memory() or 0
        # A Mac's footprint already holds the GPU's buffers.
        return max(peaks) if memory.MACOS else sum(peaks)

    def _whole_calls(self, samples: int, batch: int) -> TurnTaken:
        self.energy.start_turn(samples * batch)
        self.meter.start()
        is_asynchronous = self.workload.device.is_asynchronous
        # Without a wait after each call, the host's work for the next one would hide behind the device's.
        if self.prepares or is_asynchronous:
            latency = [sum(self._sample(1) for _ in range(batch)) / batch for _ in range(samples)]
        else:
            latency = [self._sample(batch) for _ in range(samples)]
        seconds = batch * sum(latency)
        elapsed = clock.now() - self.meter.started_at if self.prepares else seconds
        reply = self.meter.end({LATENCY: latency}, batch, elapsed, is_asynchronous=is_asynchronous)
        self.energy.end_turn(samples * batch, seconds)
        return reply

    def _call_in_parts(self, turn: TakeTurn) -> TurnTaken:
        """The meter replies for each part but the last."""
        self._before_call()
        self.steps.pause = functools.partial(self.meter.pause, self.workload.device)
        with self.layers.marking() if turn.at_layers else contextlib.nullcontext():
            self.meter.start()
            self.result = None
            self.result = self.call()
            self.steps.pause = None
            return self.meter.end_part(self.workload.device)

    def count(self, request: Count) -> Counted:
        if not self.conclusion:
            self.conclusion = self._conclude(request.output)
            # Not for each pass: a count that follows the draws must show as unsteady.
            seed_everything()
        if "torch" not in sys.modules:
            # Only the other side uses it.
            return Counted(dict.fromkeys(set(COUNTS) - {KERNEL_LAUNCHES}, 0), (), 0.0)
        from perfbot.worker import counting

        return counting.count(self._before_call, self.call, self.workload.device.name, request.modules)

    def finish(self, output: str | None) -> Finished:
        workload = self.workload
        values, proof = self.conclusion or self._conclude(output)
        workload.close()
        # Dropped, as those calls were perfbot's own.
        recording.take()
        lazy_results.awaited(self.benchmark.teardown())
        throughput = replace(BUILT_IN[THROUGHPUT], unit=f"{workload.work[1] if workload.work else 'calls'}/s")
        kinds = {**BUILT_IN, THROUGHPUT: throughput, **recording.kinds()}
        warnings, recorded = list(dict.fromkeys(workload.warnings)), self.recorded | recording.take()
        return Finished(values, kinds, proof, self.calls, warnings, libraries.loaded(), recorded=recorded)

    def _conclude(self, output: str | None) -> tuple[dict[str, float], dict[str, Any]]:
        workload = self.workload
        self._note_peaks()
        proof = workload.proof()
        if workload.compilations() > self.compiled:
            raise BenchmarkError(
                "It recompiled while being timed. Run it with TORCH_LOGS=recompiles to see why."
            )
        imports.verify()
        if output:
            # A task keeps no result of its first call, which may be the only one so far.
            has_result = self.has_taken_turn or not self.case.variant
            self._write_output(workload.output(self.result) if has_result else None, output)
        values = {**self.peaks, **self._energy()}
        if output:
            self._write_second(f"{output}-second")
            self._write_disturbed(output)
        return values, proof

    def _write_reference(self, output: str | None) -> None:
        """Runs the case that `check_against` names here, so that no filter or shard can leave this one unchecked."""
        if not output or not (reference := self.case.reference()):
            return
        # Only now, when every time and peak has been taken, and with this case's memory given back.
        del self.workload, self.benchmark, self.call, self.result
        gc.collect()
        try:
            session = Session(reference)
            session.set_up()
            session.first_call(f"{output}-reference")
            session.finish(None)
        except Exception as error:
            fault = faults.describe(error)
            message = f"It is checked against {reference.id}, which cannot run. {fault.message}"
            raise faults.Reported(fault.kind, message) from None

    def _write_second(self, output: str) -> None:
        """Calls a model on a second input. Ranks would hang if only some of them refused it."""
        if not self.workload.arrays or self.case.ranks:
            return
        try:
            self._before_call()
            with second_input.in_place(self.workload, self.fresh.drawing()):
                self._write_output(self.finisher(self.workload.second_call()), output)
        except Exception as error:
            # That is its answer, so a side that refuses the input differs from one that takes it.
            self._write_output(f"raised {type(error).__name__}", output)
            self.workload.warnings.append(f"It raised {type(error).__name__} on a second input.")

    def _write_disturbed(self, output: str) -> None:
        """Calls again with noise on the weights that start as constants, which would hide a broken layer."""
        for name, tensors, basis in self.fresh.disturbances(self.benchmark, self.workload):
            if not tensors:
                self._write_output(None, f"{output}-{name}", basis=basis, is_as_first=True)
                continue
            # A benchmark may well refuse these weights, or one more call. Nothing is compared then.
            with contextlib.suppress(Exception), weights.with_noise(tensors):
                seed_everything()
                self._before_call()
                self._write_output(
                    self.finisher(self.workload.checked_call()), f"{output}-{name}", basis=basis
                )

    def _finish_result(self) -> float:
        """Does what the latest call only promised, as later calls then will. Returns the seconds of that work."""
        start = clock.now()
        self.result = self.finisher.first(self.result)
        if not self.finisher.is_needed:
            return 0.0
        self.workload.device.synchronize()
        return clock.now() - start

    def _choose_call(self) -> None:
        """With no wrapper that it does not need, as each is timed too."""
        call, finisher = self.workload.call, self.finisher
        self.call: Callable[[], Any] = (lambda: finisher(call())) if finisher.is_needed else call
        if self.times_steps:
            self.call = self.steps.timing(self.call, self.workload.phases)

    def _before_call(self) -> None:
        if self.prepares:
            self.workload.prepare_call()
            lazy_results.awaited(self.benchmark.before_call())
            self.workload.device.synchronize()

    def _sample(self, batch: int) -> float:
        """The mean seconds of a batch of calls."""
        self._before_call()
        # All is looked up before the clock starts.
        call = self.call
        device = self.workload.device
        now = clock.now
        calls = itertools.repeat(None, batch - 1)
        start = now()
        # The last result is freed on the clock, as in any loop: its finalizer may hold much of the work.
        self.result = None
        for _ in calls:
            call()
        self.result = call()
        device.synchronize()
        return max(now() - start, 1e-9) / batch

    def _time(self, call: Callable[[], Any]) -> float:
        self._before_call()
        with contention.Stopwatch() as calling:
            self.result = call()
            self.workload.device.synchronize()
        self.calls += 1
        self.had_helpers = calling.had_helpers
        return calling.seconds

    def _write_output(self, value: Any, path: str, **notes: Any) -> None:
        try:
            is_whole = outputs.write(
                value, path, self.workload.precision, self.workload.quantization, **notes
            )
        except Exception as error:
            raise BenchmarkError(
                f"Its output cannot be checked ({type(error).__name__}: {error}). "
                "Return plain data or arrays, or set `check_output = False`."
            ) from None
        if not is_whole:
            self.workload.warnings.append("The output is very large, so only part of it was checked.")

    def _energy(self) -> dict[str, float]:
        if self.prepares:
            # A meter is too coarse to leave `before_call` out.
            return {}
        joules = self.energy.from_turns()
        # Ranks must all make the same calls, and a fixed count is a promise to the benchmark.
        distributed = sys.modules.get("torch.distributed")
        is_rank = distributed and distributed.is_available() and distributed.is_initialized()
        if joules is None and self.measures_energy and self.benchmark.iterations is None and not is_rank:
            self.result = None
            joules = self.energy.from_window(self.call, self.workload.device.synchronize)
        return {"energy": joules} if joules else {}

    def _reset_peaks(self) -> None:
        memory.release_free_pages()
        self.memory.reset_peak()
        self.workload.device.reset_peak_memory()

    def _note_peaks(self) -> None:
        found = {"peak_memory": self.memory.peak(), "peak_device_memory": self.workload.device.peak_memory()}
        for name, value in found.items():
            if value:
                self.peaks[name] = max(value, self.peaks.get(name, 0))


def _prepare_to_count_only(generates_code: bool) -> None:
    torch = sys.modules.get("torch")
    # On a GPU, kernels are counted, and CUDA graphs need them.
    dynamo.generates_code = generates_code or bool(torch and torch.cuda.is_available())
    if torch:
        # The other side runs meanwhile, and a crowded thread pool is many times slower.
        torch.set_num_threads(max(1, min(torch.get_num_threads(), contention.usable_cores() // 2)))
