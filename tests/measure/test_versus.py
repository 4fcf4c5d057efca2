import pytest

import perfbot
from perfbot.errors import PerfbotError

WAIT = """
    import time, perfbot

    class Wait(perfbot.Benchmark):
        params = {"ms": [20, 200]}
        iterations = 5
        def run(self):
            time.sleep(self.ms / 1000)
            return 1
"""
OTHERS = """
    import time, perfbot

    @perfbot.benchmark(iterations=5)
    def quick():
        time.sleep(0.001)
        return 1

    @perfbot.benchmark
    def quick_and_wrong():
        return 2

    @perfbot.benchmark
    def broken():
        raise ValueError("no luck")
"""


@pytest.mark.long
def test_two_cases_are_paired_and_their_outputs_compared(project):
    project.commit({"benchmarks/wait.py": WAIT, "perfbot.toml": "[limits.Wait]\nlatency = 100"})
    project.write({"benchmarks/others.py": OTHERS})
    done = project.perfbot("versus", "Wait[ms=20]", "quick", "--threshold", 50)
    assert done.status == 0 and done.out.endswith("faster than Wait[ms=20]\n")
    assert "limits were not checked" not in done.out
    (wrong,) = perfbot.versus("quick", "wrong", root=project.root).cases
    assert wrong.outcome == "wrong_output" and "differs from quick" in wrong.reason
    (failed,) = perfbot.versus("broken", "quick", root=project.root).cases
    assert (failed.outcome, failed.side) == ("failed", "base") and "no luck" in failed.reason
    for name, cause in (("Wait", "2 cases"), ("quack", "Did you mean 'quick'")):
        with pytest.raises(PerfbotError, match=cause):
            perfbot.versus(name, "quick", root=project.root)
    assert not (project.root / ".perfbot").exists()
