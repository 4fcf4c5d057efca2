"""Histories that are not clean: mixed runners, force pushes, reused names, cases that fail."""

import random

import pytest
from msgspec.structs import replace

from perfbot import history
from perfbot.measure.workspace import inputs
from perfbot.measure.workspace.sides import Side
from perfbot.protocol import CaseSpec
from perfbot.records import Change, Machine
from perfbot.report.trend import render
from perfbot.settings import Settings
from perfbot.store import Store
from tests.history.builders import commits, fill, noisy, only, paired, run, shown, store
from tests.history.test_blame import push_all


def day(number):
    return f"2026-01-{number:02}T12:00:00Z"


@pytest.mark.parametrize("has_pairs", [True, False])
def test_two_kinds_of_processor_do_not_bend_the_total(project, has_pairs):
    ids, dice, runs = commits(project, 60), random.Random(1), []
    for seed in range(6):
        for index, commit in enumerate(ids):
            # Without pairs, only the same processor at both ends can tell.
            kind = dice.randrange(2) if has_pairs or 0 < index < 59 else 0
            value = (1 + kind / 4) * (1.3 if index >= 30 else 1) * dice.gauss(1, 0.005)
            pair = paired(0.3, "regressed") if index == 30 else paired(dice.gauss(0, 0.003), "unchanged")
            link = {"base": ids[index - 1], "pair": pair} if has_pairs else {}
            runs.append(
                run(commit, value, name=f"s{seed}", machine=Machine(name="ci", cpu=f"cpu{kind}"), **link)
            )
    store(project, runs)
    totals = [one.drift.change for one in history.trend(project.root).series]
    assert totals == [pytest.approx(0.3, abs=0.03)] * 6


@pytest.mark.parametrize(("each", "total", "verdict"), [(0.0, 0.0, "unchanged"), (0.005, 0.215, "regressed")])
def test_pairs_say_whether_creep_is_the_codes_or_the_machines(project, each, total, verdict):
    values = [value * 1.005**index for index, value in enumerate(noisy((1, 40)))]
    drift = push_all(project, values, dict.fromkeys(range(40), paired(each, "unchanged"))).drift
    assert (drift.change, drift.verdict) == (pytest.approx(total, abs=0.005), verdict)


def test_a_small_step_that_an_unchanged_pair_did_not_see_blames_nobody(project):
    assert push_all(project, noisy((1, 15), (1.015, 15), noise=0.001), {}).changes == ()


USED, UNUSED = {"python": "3", "flash": "2"}, {"python": "3"}


@pytest.mark.parametrize(
    ("before", "after", "mark"),
    [
        (
            {"libraries": USED, "installed": ("a", "flash")},
            {"libraries": UNUSED, "installed": ("a",)},
            "flash 2 removed",
        ),
        (
            {"libraries": UNUSED, "installed": ("a",)},
            {"libraries": USED, "installed": ("a", "flash")},
            "flash 2 added",
        ),
        ({"libraries": USED, "installed": ("flash",)}, {"libraries": UNUSED, "installed": ("flash",)}, None),
        ({"libraries": UNUSED, "installed": ("flash",)}, {"libraries": USED, "installed": ("flash",)}, None),
        (
            {"machine": Machine(name="m", threads="default")},
            {"machine": Machine(name="m", threads="N=1")},
            "default to N=1",
        ),
        ({"machine": Machine(name="m")}, {"machine": Machine(name="m", threads="N=1")}, None),
    ],
)
def test_a_step_is_the_commits_unless_its_surroundings_changed(project, before, after, mark):
    ids = commits(project, 12)
    fill(project, ids[:6], [1] * 6, **before)
    fill(project, ids[6:], [2] * 6, **after)
    series = only(project)
    assert [one.detail for one in series.marks] == ([mark] if mark else [])
    assert [one.commit for one in series.changes] == ([] if mark else [ids[6]])


@pytest.mark.parametrize(
    ("fields", "is_own"),
    [
        ({"source": "push", "branch": "main", "committed_at": day(2)}, False),
        ({"source": "push", "branch": "main", "committed_at": day(9)}, True),
        ({"source": "local", "committed_at": day(9)}, False),
        ({"source": "import", "branch": "feature", "committed_at": day(2)}, False),
        ({"source": "import", "branch": "origin/main", "committed_at": day(2)}, True),
    ],
)
def test_a_commit_that_git_lacks(project, fields, is_own):
    ids = commits(project, 4)
    store(project, [run("f" * 40, 9, **fields), *(run(commit, 1) for commit in ids)])
    assert ("f" * 40 in shown(only(project))) == is_own


def test_a_commit_that_was_force_pushed_or_amended_away_is_not_blamed(project):
    ids = [project.commit({"a": str(number)}, f"Step {number}") for number in range(4)]
    dropped = project.commit({"a": "slow"}, "Experiment")
    project.git("reset", "-q", "--hard", "HEAD~1")
    amended = project.commit({"b": "slow"}, "Work")
    project.write({"b": "quick"})
    project.git("commit", "-qa", "--amend", "--no-edit", "--date=1 hour ago")
    fill(project, ids, [1] * 4)
    store(project, [run(one, 2, base=ids[-1], pair=paired(1, "regressed")) for one in (dropped, amended)])
    assert only(project).changes == ()


def test_a_base_under_another_branchs_benchmarks_stays_out(project):
    ids = commits(project, 2)
    store(project, [run(ids[0], 1), run(ids[1], 9, head="f" * 40, edited_benchmarks=True)])
    assert shown(only(project)) == ids[:1]


def as_case(one, case_id, **params):
    return replace(one, cases=(replace(one.cases[0], id=case_id, params=params),))


def values(project):
    return {one.id: [point.value for point in one.points] for one in history.trend(project.root).series}


def test_a_reused_name_is_a_series_of_its_own(project):
    ids = commits(project, 4)
    fill(project, ids, [1, 2, 30, 40], name="Generate")
    fill(project, ids[2:], [3, 4], name="Chat")
    project.write({"perfbot.toml": "[renames]\nGenerate = 'Chat'"})
    assert values(project) == {"Chat[size=1]": [1, 2, 3, 4], "Generate[size=1]": [30, 40]}


@pytest.mark.parametrize(
    "rename", ['"decode[size=1]" = "decode[size=1,beams=1]"', 'decode = "decode[beams=1]"']
)
def test_a_series_is_carried_across_a_new_parameter_in_any_order(project, rename):
    ids = commits(project, 3)
    later = [
        as_case(run(ids[1], 2), "decode[beams=1,size=1]", beams=1, size=1),
        as_case(run(ids[2], 3), "decode[size=1,beams=1]", size=1, beams=1),
        as_case(run(ids[2], 9), "decode[size=1,beams=4]", size=1, beams=4),
    ]
    store(project, [run(ids[0], 1), *later])
    project.write({"perfbot.toml": f"[renames]\n{rename}"})
    assert values(project) == {"decode[size=1,beams=1]": [1, 2, 3], "decode[size=1,beams=4]": [9]}


@pytest.mark.parametrize("key", ["decode", "decode[size=1]", "decode:value", "value", "%"])
def test_a_setting_corrects_a_stored_direction(project, key):
    fill(project, commits(project, 12), [50] * 6 + [25] * 6, metric="value", unit="%")
    project.write({"perfbot.toml": f"[directions]\n'{key}' = 'higher'"})
    assert [one.verdict for one in only(project).changes] == ["regressed"]


def failed(commit, name):
    one = run(commit, 0, name=name)
    return replace(
        one, cases=(replace(one.cases[0], outcome="failed", reason="Traceback\nKeyError: 0", metrics={}),)
    )


def test_failed_stopped_and_short_series_get_no_all_clear(project):
    ids = commits(project, 12)
    fill(project, ids[:11], [1] * 11, name="broken")
    fill(project, ids[:8], [1] * 8, name="gone")
    fill(project, [*ids[:10], ids[11]], [1] * 11, name="mended")
    fill(project, ids[10:], [1, 1], name="young")
    store(project, [failed(ids[11], "broken"), failed(ids[11], "never"), failed(ids[10], "mended")])
    found = history.trend(project.root)
    states = [(one.benchmark, one.latest.state, one.latest.behind, one.drift.too_few) for one in found.series]
    assert states == [
        ("broken", "failed", 1, False),
        ("gone", "stopped", 4, False),
        ("mended", "ok", 0, False),
        ("young", "ok", 0, True),
    ]
    assert [one.id for one in found.failing] == ["broken[size=1]", "never[size=1]"]
    text = render(found, "text")
    assert all(words in text for words in ("now fails", "KeyError: 0", "4 commits ago", "too few results"))
    assert history.trend(project.root, until=ids[10], keyword="broken").failing == ()


@pytest.mark.parametrize(
    ("levels", "undone"),
    [((1, 2, 1), True), ((1, 2, 0.8), True), ((1, 2, 1.2), False), ((1, 2, 1, 2), False)],
)
def test_undone_means_back_where_it_was(project, levels, undone):
    fill(project, commits(project, 10 * len(levels)), noisy(*((level, 10) for level in levels)))
    assert only(project).changes[0].undone == undone


def test_a_run_records_what_history_needs(project, tmp_path, monkeypatch):
    packages = tmp_path / "packages"
    for name, module in (("pillow", "Imaging"), ("unused", "unused"), ("own_project", "lib")):
        (packages / f"{name}-1.5.dist-info").mkdir(parents=True)
        (packages / f"{name}-1.5.dist-info" / "RECORD").write_text(f"{module}.py,,\n")
        (packages / f"{module}.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(packages))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    source = "import perfbot, lib\nclass B(perfbot.Benchmark):\n  iterations = 1\n  def run(self): import Imaging\n"
    project.commit({"lib.py": "", "benchmarks/b.py": source})
    measured = project.perfbot("run", "--format", "json").json
    assert measured["libraries"]["pillow"] == "1.5"
    assert not {"unused", "own-project"} & measured["libraries"].keys()
    assert "unused" in measured["installed"] and "OMP_NUM_THREADS=1" in measured["machine"]["threads"]
    project.write({"benchmarks/b.py": f"{source}SIZE = 2\n"})
    base, _ = project.perfbot("compare", "HEAD", "--budget", "0.1", "--format", "json").json["runs"]
    assert Store(project.root).files.read(base).dirty


def test_a_time_and_its_rate_have_the_same_total(project):
    """Two gains. The second, at the newest commit, is too noisy for a verdict on a metric that does not decide."""
    ids = commits(project, 12)
    speeds = [1] * 6 + [1.45] * 5 + [3.2]
    runs = []
    for index, commit in enumerate(ids):
        gain = speeds[index] / speeds[max(index - 1, 0)]
        doubt = 1.3 if index == 11 else 1.005
        for metric, power in (("latency", -1), ("throughput", 1)):
            low, high = gain**power / doubt - 1, gain**power * doubt - 1
            verdict = (
                "unchanged" if gain == 1 else "inconclusive" if (index, power) == (11, 1) else "improved"
            )
            pair = Change(change=gain**power - 1, interval=(low, high), verdict=verdict)
            runs.append(run(commit, speeds[index] ** power, metric=metric, base=ids[index - 1], pair=pair))
    store(project, runs)
    totals = [(series.drift.change, series.drift.verdict) for series in history.trend(project.root).series]
    assert totals == [(pytest.approx(1 / 3.2 - 1), "improved"), (pytest.approx(2.2), "improved")]


BENCHMARK = "import perfbot\nROWS = 4\n@perfbot.benchmark\ndef parse(): pass\n"


@pytest.mark.parametrize(
    ("edit", "is_marked"),
    [
        ({"benchmarks/_sizes.py": "SIZE = 2"}, True),
        ({"benchmarks/rows.csv": "1,2"}, True),
        ({"benchmarks/b.py": BENCHMARK.replace("4", "8")}, True),
        ({"benchmarks/_sizes.py": "SIZE = 1  # Rows."}, False),
        ({"benchmarks/b.py": f"import os\n{BENCHMARK}@perfbot.benchmark\ndef load(): pass"}, False),
        ({"benchmarks/c.py": BENCHMARK.replace("parse", "other"), "lib.py": "x = 2"}, False),
    ],
)
def test_a_definition_covers_helpers_and_data_but_not_other_benchmarks(project, edit, is_marked):
    def definition():
        side = Side("head", "", False, project.root, project.root, (".",))
        homes = {"parse": "benchmarks/b.py", "load": "benchmarks/b.py"}
        homes |= {"other": "benchmarks/c.py"} if (project.root / "benchmarks/c.py").exists() else {}
        specs = [CaseSpec(id=name, benchmark=name, file=file) for name, file in homes.items()]
        return inputs.with_digests(specs, side, Settings())[0].definition

    project.write(
        {"benchmarks/b.py": BENCHMARK, "benchmarks/_sizes.py": "SIZE = 1", "benchmarks/rows.csv": "1"}
    )
    before = definition()
    project.write(edit)
    assert (definition() != before) == is_marked


def test_runs_that_did_not_digest_their_inputs_make_no_mark(project):
    definitions = zip(commits(project, 3), ("source", "source inputs", "source others"), strict=True)
    store(project, [run(commit, 1, definition=definition) for commit, definition in definitions])
    assert [(mark.kind, mark.index) for mark in only(project).marks] == [("definition", 2)]
