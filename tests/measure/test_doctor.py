import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from perfbot.doctor import checks, sensitivity
from perfbot.measure.process import placement
from perfbot.worker import faults
from tests.measure.plain import BENCHMARKS, sleeper
from tests.measure.simulation import Case, compare


def problems(found):
    found = list(found)
    assert all(check.ok == (check.remedy is None) for check in found)
    return {check.name: not check.ok for check in found}


def test_load():
    assert problems(checks.load(SimpleNamespace(idle=98))) == {"load": False}
    assert problems(checks.load(SimpleNamespace(idle=40, steal=10))) == {"load": True, "stolen time": True}


def test_governor_and_throttling(project):
    assert problems(checks.governor(project.root)) == {}
    assert problems(checks.thermal(project.root)) == {}
    project.write(
        {"cpu0/cpufreq/scaling_governor": "performance\n", "cpu0/thermal_throttle/core_throttle_count": "3"}
    )
    assert problems(checks.governor(project.root)) == {"frequency governor": False}
    project.write({"cpu1/cpufreq/scaling_governor": "powersave\n"})
    assert problems(checks.governor(project.root)) == {"frequency governor": True}
    assert problems(checks.thermal(project.root)) == {"thermal throttling": True}
    project.write({"cpu0/thermal_throttle/core_throttle_count": "0"})
    assert problems(checks.thermal(project.root)) == {"thermal throttling": False}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can fix addresses")
@pytest.mark.parametrize("is_refused", [False, True])
def test_a_container_that_refuses_fixed_addresses(monkeypatch, is_refused):
    def personality(flags):
        return -1 if is_refused and flags == placement.ADDR_NO_RANDOMIZE else 0

    monkeypatch.setattr(placement.ctypes, "CDLL", lambda name: SimpleNamespace(personality=personality))
    assert problems(checks.addresses()) == {"address randomisation": is_refused}


@pytest.mark.parametrize("has_header", [False, True])
def test_a_compile_that_lacks_pythons_header_says_so(monkeypatch, tmp_path, has_header):
    monkeypatch.setattr(faults.sysconfig, "get_path", lambda *_: str(tmp_path))
    if has_header:
        (tmp_path / "Python.h").touch()
    # All that Triton raises. What the compiler said goes to standard error.
    failed = faults.describe(subprocess.CalledProcessError(1, ["gcc", "cuda_utils.c", f"-I{tmp_path}"]))
    assert (failed.kind, "python3-dev" in failed.message) == (
        ("error", False) if has_header else ("unavailable", True)
    )


def test_gpus():
    nvml = SimpleNamespace(
        NVMLError=KeyError,
        nvmlDeviceGetComputeRunningProcesses=lambda gpu: [SimpleNamespace(pid=pid) for pid in gpu["pids"]],
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda gpu: gpu["reasons"],
    )
    idle, hot, unsupported = {"pids": [], "reasons": 0x01}, {"pids": [42], "reasons": 0x40}, {}
    assert list(problems(checks.gpus(nvml, [idle, hot, unsupported])).values()) == [False, False, True, True]


def test_a_mac():
    def pmset(source, mode):
        outputs = {
            "batt": f"Now drawing from '{source}'",
            "therm": "",
            None: f" standby 1\n lowpowermode   {mode}",
        }
        return lambda what=None: outputs[what]

    assert problems(checks.mac(pmset("Battery Power", 1))) == {"power": True, "low-power mode": True}
    assert problems(checks.mac(pmset("AC Power", 0))) == {"power": False, "low-power mode": False}


@pytest.mark.parametrize("offset", [0.002, 0.05])
def test_the_smallest_change_is_one_that_the_same_budget_then_catches(offset):
    same = Case(call=0.4, offset=offset)
    found = sensitivity.of(compare(same, budget=60, threshold=sensitivity.THRESHOLD))
    assert offset / 2 < found.smallest_change < 5 * offset
    slower = replace(same, change=2 * found.smallest_change)
    outcomes = [compare(slower, budget=60, threshold=0.01, seed=seed).outcome for seed in range(10)]
    assert outcomes.count("regressed") >= 8


@pytest.mark.long
def test_the_command_measures_a_commit_against_itself_and_stores_nothing(project):
    project.commit({"benchmarks/bench.py": BENCHMARKS, "lib.py": sleeper(0.001)})
    result = project.perfbot("doctor", "--budget", "0.001", "-k", "target", "--format", "json")
    assert (result.status, list(result.cases)) == (0, ["target"])
    assert "covered 0 of the 4 rounds" in result.cases["target"]["reason"]
    assert "python_loop" in project.perfbot("doctor", "--budget", "1").out
    assert not (project.root / ".perfbot").exists()
