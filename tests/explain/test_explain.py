import json
import re
import textwrap
from pathlib import Path

import pytest

import perfbot
from perfbot.explain import causes as profiling
from perfbot.report.explain import render

APP = """\
import time


def helper():
    time.sleep(0.002)


def inner():
    time.sleep(0.002)


def outer():
    inner()
    for _ in range(1):
        helper()
"""
BENCHMARK = "import perfbot, app\n\n@perfbot.benchmark()\ndef case():\n    return app.outer()\n"
SLOWER_INNER = APP.replace("inner():\n    time.sleep(0.002)", "inner():\n    time.sleep(0.05)")


def change(project, before, after, **files):
    project.commit({"app.py": before, "benchmarks/case.py": BENCHMARK, **files})
    project.commit({"app.py": f"# Every line moves.\n{after}"})


def explain(project, *arguments):
    return project.perfbot("explain", "HEAD~1", "--format", "json", *arguments)


def places(case):
    return [(cause["name"], cause["file"], cause["line"]) for cause in case["causes"]]


@pytest.mark.long
def test_the_callee_is_blamed_and_the_profile_holds_it(project):
    change(project, APP, SLOWER_INNER)
    result = explain(project)
    case = result.cases["case"]
    assert (result.status, case["outcome"], places(case)) == (0, "slower", [("inner", "app.py", 9)])
    assert case["causes"][0]["share"] > 0.9 and case["causes"][0]["touched"]
    profile = json.loads(Path(result.json["profile"]).read_text())
    head = next(one for one in profile["profiles"] if one["name"] == "case: head, functions")
    _, heaviest = max(zip(head["weights"], head["samples"], strict=True))
    assert [profile["shared"]["frames"][number]["name"] for number in heaviest[1:]] == [
        "case",
        "outer",
        "inner",
    ]
    assert project.git("status", "--porcelain") == ""


@pytest.mark.long
def test_a_helper_called_more_is_named_with_its_caller(project):
    change(project, APP, APP.replace("range(1)", "range(8)"))
    helper, caller = explain(project).cases["case"]["causes"]
    assert (helper["name"], helper["base_calls"], helper["head_calls"], helper["touched"]) == (
        "helper",
        1,
        8,
        False,
    )
    assert (caller["name"], caller["line"], caller["touched"]) == ("outer", 13, True)


@pytest.mark.long
def test_a_caller_is_named_although_the_edit_lies_elsewhere(project):
    app = APP.replace("range(1)", "range(Config.repeats)") + "\n\nclass Config:\n    repeats = 1\n"
    change(project, app, app.replace("repeats = 1", "repeats = 8"))
    assert [name for name, *_ in places(explain(project).cases["case"])] == ["helper", "outer"]


@pytest.mark.long
def test_work_that_only_moved_is_no_cause(project):
    moved = SLOWER_INNER.replace("helper", "renamed").replace("0.002", "0.02")
    change(project, APP.replace("0.002", "0.02", 1), moved)
    assert [name for name, *_ in places(explain(project).cases["case"])] == ["inner"]


def test_unchanged_code_says_so(project, tmp_path):
    change(project, APP, APP)
    options = ("--threshold", "30", "--format", "markdown", "--profile", tmp_path / "out.json")
    result = project.perfbot("explain", "HEAD~1", *options)
    assert "not measurably slower" in result.out and "share" not in result.out
    assert (tmp_path / "out.json").exists()


def test_a_failure_on_head_is_reported(project):
    change(project, APP, APP.replace("    inner()\n", "    1 / 0\n"))
    result = explain(project)
    assert (result.status, result.cases["case"]["outcome"]) == (3, "failed")
    assert "ZeroDivisionError" in result.cases["case"]["reason"]


def test_compare_attaches_causes(project):
    change(project, APP, SLOWER_INNER)
    assert places(project.compare().cases["case"])[0] == ("inner", "app.py", 9)


@pytest.mark.long
def test_a_speed_up_has_causes_too(project):
    change(project, APP.replace("range(1)", "range(8)"), APP)
    for result in (project.compare(), explain(project)):
        helper, caller = result.cases["case"]["causes"]
        assert (helper["saved"], helper["base_calls"], helper["head_calls"]) == (True, 8, 1)
        assert (helper["detail"], caller["name"], caller["touched"]) == (
            "called less by outer",
            "outer",
            True,
        )


def test_a_profile_of_one_commit_ranks_functions_by_their_own_time(project):
    project.commit({"app.py": SLOWER_INNER.replace("range(1)", "range(3)"), "benchmarks/case.py": BENCHMARK})
    result = perfbot.profile(root=project.root)
    inner, helper, *_ = result.cases[0].functions
    assert (inner.name, inner.file, inner.line, inner.calls) == ("inner", "app.py", 8, 1)
    assert (helper.name, helper.calls) == ("helper", 3) and inner.share > 0.6 > helper.share > 0
    assert json.loads(Path(result.profile).read_text())["profiles"][0]["name"] == "case: head, functions"
    assert re.search(r"\d+% +inner +app.py:8 +1\n", render(result, "text"))


@pytest.mark.parametrize("is_on", [True, False])
@pytest.mark.long
def test_a_crash_while_profiling_leaves_the_verdict(project, is_on):
    crash = "    import os, sys\n    sys.gettrace() and os._exit(1)\n    inner()\n"
    change(
        project,
        APP,
        SLOWER_INNER.replace("    inner()\n", crash),
        **{"perfbot.toml": f"explain = {json.dumps(is_on)}"},
    )
    result = project.compare()
    assert (result.status, result.cases["case"]["outcome"], result.cases["case"]["causes"]) == (
        1,
        "regressed",
        [],
    )
    assert ("Could not profile" in result.err) == is_on


@pytest.mark.long
def test_an_expensive_variant_gets_eagers_cause_unless_it_lost_far_more(project, monkeypatch):
    benchmark = """
        import app, perfbot, torch

        class Layer(torch.nn.Linear):
            def forward(self, x):
                app.inner()
                return super().forward(x)

        class Same(perfbot.Variant):
            name = "same"
            def apply(self, model):
                return model

        class Worse(perfbot.Variant):
            name = "worse"
            def apply(self, model):
                model.register_forward_pre_hook(lambda *_: app.helper())
                return model

        class Net(perfbot.ModelBenchmark):
            variants = ["eager", Same, Worse]
            def model(self):
                return Layer(2, 2)
            def inputs(self):
                return torch.ones(2)
    """
    slower = SLOWER_INNER.replace("sleep(0.002)", "sleep(0.12)")
    change(project, APP, slower, **{"benchmarks/case.py": benchmark})
    monkeypatch.setattr(profiling, "EXPENSIVE_SECONDS", 0)
    monkeypatch.setattr(profiling, "LEAST_SECONDS", 600)
    causes = {case.variant: case.causes[0] for case in perfbot.compare("HEAD~1", root=project.root).cases}
    assert (causes["same"].name, causes["same"].detail) == ("inner", "profiled in eager")
    assert (causes["worse"].name, causes["worse"].detail) == ("helper", None)


@pytest.mark.long
def test_an_operator_and_a_graph_break_get_their_lines(project):
    pytest.importorskip("torch")
    model = textwrap.dedent("""\
        import torch
        TABLE = torch.ones(2000, 2000)

        def embed():
            row = TABLE[0]
            return row * 2

        @torch.compile(backend="eager")
        def activate(x):
            x = x.sin()
            return x.cos()

        def outer():
            return activate(embed())
    """)
    slower = model.replace("TABLE[0]", "TABLE.clone()[0]").replace("x.sin()", "x.sin()\n    print(end='')")
    change(project, model, slower)
    causes = explain(project).cases["case"]["causes"]
    found = {(cause["kind"], cause["name"], cause["line"]) for cause in causes}
    assert {
        ("function", "embed", 5),
        ("operator", "aten::clone", 6),
        ("graph_break", "activate", 12),
    } <= found
    assert causes[0]["name"] == "embed"
    operator = project.perfbot("profile", "--format", "json").cases["case"]["operators"][0]
    assert (operator["name"], operator["file"], operator["line"], operator["calls"]) == (
        "aten::clone",
        "app.py",
        6,
        1,
    )
