"""A change cannot let itself through by editing its benchmarks or its settings."""

from dataclasses import replace

import pytest

from perfbot import settings
from perfbot.git import Repository
from perfbot.measure.workspace import base_options
from perfbot.protocol import CaseSpec
from perfbot.settings import Settings
from tests.measure.plain import BENCHMARKS, sleeper


@pytest.mark.long
def test_a_renamed_and_moved_function_is_compared_through_bases_own_benchmark(project):
    project.commit(
        {"benchmarks/old.py": BENCHMARKS, "code/lib.py": sleeper(0.001), "perfbot.toml": "paths = 'code'"}
    )
    renamed = {"benchmarks/new.py": BENCHMARKS, "lib/lib.py": sleeper(0.02)}
    renamed = {name: text.replace("work", "encode") for name, text in renamed.items()}
    project.commit(
        {**renamed, "benchmarks/old.py": None, "code/lib.py": None, "perfbot.toml": "paths = 'lib'"}
    )
    case = project.compare("-k", "target").cases["target"]
    assert (case["outcome"], "base ran its own" in case["warnings"][-1]) == ("regressed", True)


@pytest.mark.parametrize(
    ("key", "base", "head", "decides"),
    [
        ("threshold", None, 900, None),
        ("threshold", None, 1, 1),
        ("threshold", 1, None, 1),
        ("threshold", 10, None, None),
        ("tolerance", None, 10, None),
        ("tolerance", 0.1, 0.01, 0.01),
        ("tolerance", 0, None, 0),
        ("check_output", True, False, True),
        ("check_output", False, True, True),
        ("iterations", None, 1, None),
        ("iterations", 1000, None, 1000),
        ("iterations", 10, 20, 20),
        ("min_duration", 5, None, 5),
        ("warmup", None, 500, None),
    ],
)
def test_head_may_only_tighten_a_class(key, base, head, decides):
    before, after = (replace(CaseSpec(id="B", benchmark="B"), **{key: value}) for value in (base, head))
    spec, notes = base_options.for_case(before, after, Settings())
    assert (getattr(spec, key), bool(notes)) == (decides, decides != head)


def judged_by(project, base, head, checked_out=None, edited=None):
    commits = [project.commit({"perfbot.toml": text}) for text in (base, head)]
    project.commit({"perfbot.toml": checked_out or head})
    project.write({"perfbot.toml": edited or checked_out or head})
    return base_options.for_settings(Repository(project.root), settings.load(project.root), *commits, ())


def test_head_may_only_tighten_the_settings(project):
    base = "budget = 900\nrequired_variants = 'mlx'\ndeciding_metrics = 'energy'\nthreshold = 5\ntimeout = 5"
    found, notes = judged_by(
        project, base, "budget = 1\ninconclusive_limit = 900\nthreshold = 3\ntimeout = 9"
    )
    assert (found.budget, found.inconclusive_limit, found.threshold, found.timeout) == (900, 10, 3, 9)
    assert (found.required_variants, found.deciding_metrics, len(notes)) == (("mlx",), ("energy",), 4)


def test_base_decides_also_in_the_merge_that_github_checks_out(project):
    found, _ = judged_by(
        project, "", "thresholds = {latency = 900}", "thresholds = {latency = 900, energy = 3}"
    )
    assert found.thresholds == {"latency": 2, "energy": 3}


def test_an_uncommitted_setting_is_the_users_own_choice(project):
    found, notes = judged_by(project, "", "threshold = 900", edited="threshold = 50")
    assert (found.threshold, notes) == (50, [])
