"""Memory, energy and devices. The meters and the GPUs are fakes."""

import mmap
import os
import subprocess
import sys
import types
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import perfbot
from perfbot.protocol import TakeTurn
from perfbot.runtime import clock, devices, energy, memory, processes
from perfbot.worker.cases import Case
from perfbot.worker.session import Session

MB = 2**20
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def in_new_process(code):
    """Gives how far the peak rose, since the test's own process has a past."""
    start = "import subprocess, sys\nfrom perfbot.runtime import clock, memory\ntracker = memory.MemoryTracker()\n"
    before = "tracker.reset_peak()\nbefore = tracker.peak()\n"
    script = f"{start}{before}{code}\nprint(tracker.peak() - before)"
    return int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) / MB


def test_a_short_lived_peak_is_seen():
    assert 90 < in_new_process("b'x' * 100 * 2**20") < 110


def test_the_peak_of_a_child_that_has_ended_is_seen():
    assert in_new_process("subprocess.run([sys.executable, '-c', 'bytes([1]) * 100 * 2**20'])") > 60


@linux
def test_living_children_are_added():
    child = "[sys.executable, '-c', 'bytes([1]) * 100 * 2**20; print(flush=True); input()']"
    code = f"pool = [subprocess.Popen({child}, stdin=-1, stdout=-1) for _ in 'ab']\n"
    assert in_new_process(code + "for child in pool: child.stdout.readline()") > 200


@linux
def test_a_reset_forgets_earlier_peaks():
    child = "subprocess.run([sys.executable, '-c', 'bytes([1]) * 100 * 2**20'])"
    assert in_new_process(f"b'x' * 100 * 2**20\n{child}\ntracker.reset_peak()") < 10


@linux
def test_a_childs_mapped_weights_count_whole_while_a_stranger_maps_them_too(tmp_path):
    with (tmp_path / "weights").open("w+b") as file:
        file.write(b"x" * 100 * MB)
        os.fsync(file)
        child = f"import mmap; file = open({file.name!r}); weights = mmap.mmap(file.fileno(), 0, prot=1)"
        command = [sys.executable, "-c", f"{child}; weights.find(b'y'); print(flush=True); input()"]
        code = f"child = subprocess.Popen({command}, stdin=-1, stdout=-1)\nchild.stdout.readline()"
        alone = in_new_process(code)
        with mmap.mmap(file.fileno(), 0) as weights:
            weights.find(b"y")
            assert 90 < alone == pytest.approx(in_new_process(code), abs=5)


@linux
@pytest.mark.parametrize(("names", "megabytes"), [("aa", 100), ("ab", 200)])
def test_each_mapped_file_counts_once_even_if_it_was_just_written(tmp_path, names, megabytes):
    child = "import mmap, sys; file = open(sys.argv[1]); weights = mmap.mmap(file.fileno(), 0, prot=1)"
    child += "; weights.find(b'y'); print(flush=True); input()"
    code = "pool = []"
    for name in names:
        (tmp_path / name).write_bytes(b"x" * 100 * MB)
        command = [sys.executable, "-c", child, str(tmp_path / name)]
        code += f"\npool.append(subprocess.Popen({command}, stdin=-1, stdout=-1)); pool[-1].stdout.readline()"
    assert megabytes < in_new_process(code) < megabytes + 50


@linux
def test_pages_that_children_share_count_once():
    code = "import os\ntable = b'x' * 100 * 2**20\nends = os.pipe()\n"
    code += "for _ in 'abc':\n    if not os.fork(): os.close(ends[1]); os.read(ends[0], 1); os._exit(0)"
    assert 95 < in_new_process(code) < 130


def test_macos_gives_the_peak_since_the_reset_or_none(monkeypatch):
    footprint = {"now": 7, "peak": 900}

    def read(pid, version, usage):
        usage[35] = footprint["peak"]

    system = types.SimpleNamespace(proc_pid_rusage=read)
    monkeypatch.setattr(memory, "MACOS", True)
    monkeypatch.setattr(memory.ctypes, "CDLL", lambda name: system)
    tracker = memory.MemoryTracker()
    assert tracker.peak() is None
    system.proc_reset_footprint_interval = lambda pid: footprint.update(peak=footprint["now"])
    tracker.reset_peak()
    assert tracker.peak() == 7


def test_freed_pages_can_be_released_anywhere():
    memory.release_free_pages()
    assert memory.MemoryTracker().peak() > MB


class Machine(energy.Meter):
    """A clock, and a counter that shows the energy used up to its latest tick."""

    tick = 0.1

    def __init__(self):
        self.now = self.used = self.shown = 0.0
        self.calls = self.readings = 0

    def spend(self, seconds, watts):
        if (edge := (self.now + seconds) // self.tick * self.tick) > self.now:
            self.shown = self.used + (edge - self.now) * watts
        self.now += seconds
        self.used += seconds * watts
        self.calls += 1

    def joules(self):
        self.readings += 1
        return self.shown

    def tracker(self, call_seconds):
        return energy.EnergyTracker(self, call_seconds)

    def as_clock(self):
        fake = types.SimpleNamespace(now=lambda: self.now, sleep=lambda seconds: self.spend(seconds, 20))
        return mock.patch.object(energy, "clock", fake)


@settings(max_examples=30)
@given(st.floats(0.001, 0.9), st.floats(0.0, 0.3))
def test_short_calls_get_their_own_energy_and_not_their_rivals(seconds, rival_seconds):
    machine = Machine()
    tracker = machine.tracker(seconds)
    tracker.start_turn(2)
    tracker.end_turn(2, 2 * seconds)
    assert (tracker.from_turns(), machine.readings) == (None, 0)
    machine.spend(rival_seconds, 5000)
    with machine.as_clock():
        joules = tracker.from_window(lambda: machine.spend(seconds, 50), lambda: None)
    assert joules == pytest.approx(50 * seconds, rel=0.01)


def test_long_turns_are_metered_for_each_side():
    machine = Machine()
    sides = {100: machine.tracker(1.53), 200: machine.tracker(1.53)}
    for watts in (100, 200, 200, 100):
        sides[watts].start_turn(2)
        machine.spend(3.06, watts)
        sides[watts].end_turn(2, 3.06)
    assert [side.from_turns() for side in sides.values()] == pytest.approx([153, 306], rel=0.03)


def test_a_counter_that_stands_still_gives_no_energy():
    machine = Machine()
    machine.joules = lambda: 5.0
    with machine.as_clock():
        assert machine.tracker(0.01).from_window(lambda: machine.spend(0.01, 0), lambda: None) is None
    assert machine.now < 1.1


@pytest.fixture
def rapl(tmp_path, monkeypatch):
    zones = {"0": "package-0", "0:0": "core", "0:1": "dram", "1": "psys"}

    def write(microjoules):
        for number, name in zones.items():
            zone = tmp_path / f"intel-rapl:{number}"
            zone.mkdir(exist_ok=True)
            for file, value in {"name": name, "max_energy_range_uj": 10**7, "energy_uj": microjoules}.items():
                (zone / file).write_text(f"{value}\n")

    write(0)
    monkeypatch.setattr(energy, "POWERCAP", tmp_path)
    return write


def test_rapl_adds_packages_and_memory_across_a_wrap(rapl):
    rapl(9_000_000)
    meter = energy.find_meter(devices.Device())
    rapl(500_000)
    assert meter.joules() == 2 * 1.5


def test_there_is_no_meter_without_permission(rapl, monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(energy.Rapl, "_read", refuse)
    assert type(energy.find_meter(devices.Device())) is energy.Meter


def test_a_cpus_meter_says_nothing_about_a_gpu(rapl):
    assert type(energy.find_meter(devices.Mps(None))) is energy.Meter


def values_of(run, **options):
    kind = type("Plain", (perfbot.Benchmark,), {"run": lambda _: run(), **options})
    session = Session(Case("Plain", kind, kind, None, {}))
    session.set_up()
    session.first_call(None)
    session.take_turn(TakeTurn(1, 1))
    return session.finish(None).values


def test_a_session_reports_joules_for_each_call(rapl, monkeypatch):
    monkeypatch.setattr(energy.Rapl, "tick", 1e-9)
    calls = []

    def run():
        calls.append(None)
        rapl(len(calls) * 250_000 % 10**7)

    assert values_of(run)["energy"] == pytest.approx(2 * 0.25)


def test_energy_is_absent_without_a_meter(tmp_path, monkeypatch):
    monkeypatch.setattr(energy, "POWERCAP", tmp_path)
    assert list(values_of(lambda: None)) == ["peak_memory"]


def test_a_fixed_number_of_iterations_is_not_exceeded_for_energy(rapl, monkeypatch):
    monkeypatch.setattr(energy.Rapl, "tick", 60)
    calls = []
    assert "energy" not in values_of(lambda: calls.append(None), iterations=1)
    assert len(calls) == 2


class FakeCuda:
    """Work is queued, and its events have a time only once something has waited for it."""

    def __init__(self):
        self.queued_ms, self.waits, self.peaks = 0.0, [], {0: 1, 1: 500}

    def Event(self, enable_timing):
        event = types.SimpleNamespace(synchronize=lambda: vars(event).update(done=event.due))
        event.record = lambda stream: vars(event).update(due=self.queued_ms, stream=stream)
        event.elapsed_time = lambda end: end.done - event.due
        return event

    def device_count(self):
        return 3

    def memory_reserved(self, index):
        return self.peaks.get(index, 0)

    def mem_get_info(self, index):
        return 300, 1000

    def current_stream(self, index):
        return index

    def synchronize(self, index):
        self.waits.append(index)

    def reset_peak_memory_stats(self, index):
        self.peaks[index] = 0

    def max_memory_allocated(self, index):
        return self.peaks[index]

    def memory_snapshot(self):
        sizes = {"total_size": 90, "allocated_size": 20}
        return [{"device": card, "segment_pool_id": (0, pool), **sizes} for card in (0, 1) for pool in (0, 1)]

    def get_device_properties(self, index):
        return types.SimpleNamespace(uuid=f"card-{index}")


def test_cuda_is_timed_by_events_that_do_not_stall_it(monkeypatch):
    cuda = FakeCuda()
    device = devices.Cuda(cuda, 1)
    start = device.mark()
    cuda.queued_ms += 250
    monkeypatch.setattr(clock, "paused", clock.paused + 0.05)
    end = device.mark()
    assert (cuda.waits, end[0].stream, device.seconds(start, end)) == ([], 1, pytest.approx(0.2))


def test_cuda_covers_every_card_in_use_with_the_pools_of_its_graphs():
    cuda = FakeCuda()
    device = devices.Cuda(cuda, 1)
    device.synchronize()
    assert (cuda.waits, device.peak_memory(), device.memory_share()) == ([0, 1], 501 + 2 * 70, 500 / 800)
    device.reset_peak_memory()
    assert cuda.peaks == {0: 0, 1: 0}


def test_mps_gives_the_peak_of_its_tensors_or_none_but_never_its_pool():
    torch = types.SimpleNamespace(
        mps=types.SimpleNamespace(driver_allocated_memory=lambda: 700, recommended_max_memory=lambda: 1000)
    )
    device = devices.Mps(torch)
    device.reset_peak_memory()
    assert (device.peak_memory(), device.memory_share()) == (None, 0.7)
    torch.accelerator = types.SimpleNamespace(max_memory_allocated=lambda: 100)
    assert device.peak_memory() == 100


@pytest.mark.parametrize(("status", "has_started"), [(0, True), (3, False)])
def test_a_started_cuda_driver_is_seen_without_torch(monkeypatch, status, has_started):
    driver = types.SimpleNamespace(cuDeviceGetCount=lambda count: status)
    monkeypatch.setattr(processes.ctypes, "CDLL", lambda name, mode: driver)
    assert processes._has_started_cuda() == has_started


@pytest.mark.parametrize(("status", "joules"), [(0, 7.5), (3, None)], ids=["counter", "unsupported"])
def test_nvml_reads_the_card_that_torch_uses(monkeypatch, status, joules):
    def get_handle(uuid, handle):
        handle.contents.value = {b"GPU-card-0": 10, b"GPU-card-1": 11}[uuid]
        return 0

    def get_energy(handle, millijoules):
        millijoules.contents.value = {10: 1, 11: 7500}[handle.value]
        return status

    library = types.SimpleNamespace(
        nvmlInit_v2=lambda: 0,
        nvmlDeviceGetHandleByUUID=get_handle,
        nvmlDeviceGetTotalEnergyConsumption=get_energy,
    )
    monkeypatch.setattr(energy.ctypes, "CDLL", lambda name: library)
    meter = energy.find_meter(devices.Cuda(FakeCuda(), 1))
    assert (meter.joules() if isinstance(meter, energy.Nvml) else None) == joules
