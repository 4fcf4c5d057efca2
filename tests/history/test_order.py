"""Which runs make a series, and in what order."""

import pytest

from perfbot import history
from perfbot.errors import PerfbotError
from perfbot.records import CaseComparison, Comparison, Machine, MetricComparison
from tests.history.builders import commits, fill, noisy, only, run, shown, store
from tests.support import Project


def test_git_order_wins_over_dates(project):
    ids = commits(project, 4, days=[5, 1, 9, 2])
    fill(project, ids, [1, 2, 3, 4])
    assert shown(only(project)) == ids


def test_merged_and_unmerged_branches_stay_out(project):
    first = project.commit({"a": "1"})
    project.git("switch", "-qc", "feature")
    merged = project.commit({"b": "1"})
    project.git("switch", "-q", "main")
    project.git("merge", "--no-ff", "-m", "Merge", "feature")
    merge = project.git("rev-parse", "HEAD")
    project.git("switch", "-q", "feature")
    unmerged = project.commit({"c": "1"})
    project.git("switch", "-q", "main")
    fill(project, [first, merged, merge, unmerged], [1, 2, 3, 4])
    assert shown(only(project)) == [first, merge]
    assert history.trend(project.root).left_out == {"other_branch": 2}
    assert shown(only(project, branch="feature")) == [first, merged, unmerged]
    asides = {point.commit for point in only(project, include=["other_branch"]).points if point.aside}
    assert asides == {merged, unmerged}


def test_a_branch_behind_origin_and_a_detached_head_show_the_newest_results(project, tmp_path):
    ids = commits(project, 4)
    project.git("clone", "-q", ".", str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone", init=False)
    fill(clone, ids, [1, 2, 3, 4])
    clone.git("reset", "-q", "--hard", ids[1])
    assert shown(only(clone)) == ids
    clone.git("switch", "-q", "--detach", ids[0])
    assert shown(only(clone)) == ids


@pytest.mark.parametrize(
    ("word", "fields"),
    [
        ("dirty", {"dirty": True}),
        ("overridden", {"overrides": {"size": 1}}),
        *((source, {"source": source}) for source in ("pull_request", "merge_group", "dispatch")),
    ],
)
def test_runs_that_are_left_out_unless_asked_for(project, word, fields):
    ids = commits(project, 2)
    store(project, [run(ids[0], 1), run(ids[1], 9, **fields)])
    assert shown(only(project)) == ids[:1]
    assert history.trend(project.root).left_out == {word: 1}
    assert shown(only(project, include=[word])) == shown(only(project, include=["all"])) == ids


def test_runs_of_one_commit_make_one_point_but_a_dirty_tree_does_not_join(project):
    (commit,) = commits(project, 1)
    store(project, [run(commit, 50, dirty=True), *(run(commit, value) for value in (1, 2, 9))])
    clean, dirty = only(project, include=["dirty"]).points
    assert (clean.value, clean.low, clean.high, clean.runs) == (2, 1, 9, 3)
    assert (dirty.value, dirty.aside) == (50, "dirty")


def test_machines_and_units_are_never_mixed(project):
    ids = commits(project, 3)
    store(project, [run(ids[0], 1), run(ids[1], 2, machine=Machine(name="gpu")), run(ids[2], 3, unit="J")])
    found = {(one.machine, one.unit): shown(one) for one in history.trend(project.root).series}
    assert found == {("mac", "s"): ids[:1], ("gpu", "s"): ids[1:2], ("mac", "J"): ids[2:]}


def test_short_ids_are_expanded_and_unknown_commits_go_by_date(project):
    ids = commits(project, 3)
    foreign = [
        run("bbbbbbb", 2, source="import", committed_at="2026-01-02T12:00:00Z"),
        run("b" * 40, 2, source="import", created_at="2026-06-01T00:00:00Z"),
        run("ccccccc", 0, source="import", created_at="2025-01-01T00:00:00Z"),
    ]
    store(project, [*foreign, *(run(commit[:7], 1, source="import") for commit in ids), run(ids[0], 1)])
    assert shown(only(project)) == ["ccccccc", ids[0], ids[1], "b" * 40, ids[2]]


def test_commits_of_one_date_keep_the_order_of_their_runs(project):
    ids = ["ffff", "1111", "aaaa"]
    store(project, [run(commit, 1, source="import") for commit in ids])
    assert shown(only(project)) == ids


def rebased_feature(project):
    """Returns the fork point, the feature's commits before and after a rebase, and the commit in between."""
    fork = project.commit({"a": "1"}, "Start")
    project.git("switch", "-qc", "feature")
    old = [project.commit({f"file{number}": "1"}, "Work") for number in range(3)]
    project.git("switch", "-q", "main")
    between = project.commit({"a": "2"}, "Slow down")
    project.git("rebase", "-q", "main", "feature")
    new = project.git("rev-list", "--reverse", "main..feature").split()
    project.git("switch", "-q", "main")
    project.git("merge", "-q", "--ff-only", "feature")
    return fork, old, new, between


def test_a_rebase_loses_nothing(project):
    fork, old, new, _ = rebased_feature(project)
    fill(project, [fork, *old], [1, 1, 2, 2], source="local", branch="feature")
    series = only(project)
    assert shown(series) == [fork, *old]
    assert [point.rewritten_as for point in series.points] == [None, *new]
    assert [change.commit for change in series.changes] == [old[1]]


def test_results_from_before_a_rebase_do_not_undo_what_it_brought_in(project):
    fork, old, _, between = rebased_feature(project)
    later = [project.commit() for _ in range(3)]
    fill(project, [fork, between, *old, *later], [2, 2, 1, 1, 1, 2, 2, 2])
    series = only(project)
    assert [point.commit for point in series.points if point.aside == "old_base"] == old
    assert series.changes == ()


def test_an_amended_commit_stays_until_git_forgets_it(project):
    first, old = project.commit({"a": "1"}, "One"), project.commit({"a": "2"}, "Two")
    store(
        project,
        [run(first, 1), run(old, 2, source="local", branch="main", created_at="2100-01-01T00:00:00Z")],
    )
    project.git("commit", "-q", "--amend", "-m", "Better words")
    assert only(project).points[1].rewritten_as == project.git("rev-parse", "HEAD")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "-q", "--prune=now")
    assert shown(only(project)) == [first]


def test_an_abandoned_experiment_stays_out(project):
    first = project.commit({"a": "1"})
    project.git("switch", "-qc", "experiment")
    tried = project.commit({"a": "2"}, "Try")
    project.git("switch", "-q", "main")
    project.git("branch", "-D", "experiment")
    fill(project, [first, tried], [1, 9], source="local", branch="experiment")
    assert shown(only(project)) == [first]


def test_a_renamed_benchmark_keeps_its_history(project):
    ids = commits(project, 3)
    store(project, [run(one, 1, name=name, definition=name) for one, name in zip(ids, "abc", strict=True)])
    project.write({"perfbot.toml": "[renames]\na = 'b'\nb = 'c'"})
    series = only(project)
    assert (series.id, series.benchmark, shown(series)) == ("c[size=1]", "c", ids)
    assert [(mark.kind, mark.detail) for mark in series.marks] == [("rename", "a to b"), ("rename", "b to c")]
    project.write({"perfbot.toml": "[renames]\na = 'b'\nb = 'a'"})
    with pytest.raises(PerfbotError, match="circle"):
        history.trend(project.root)


def test_a_mistyped_rename_is_pointed_out(project):
    store(project, [run("aaaa", 1, name="old"), run("bbbb", 1, name="Chat")])
    project.write({"perfbot.toml": "[renames]\nold = 'chat.'"})
    assert "Did you mean 'Chat'?" in project.perfbot("trend").err
    project.write({"perfbot.toml": "[renames]\nold = ''"})
    with pytest.raises(PerfbotError, match="empty new name"):
        history.trend(project.root)


def test_windows_by_tag_commit_and_date(project):
    ids = commits(project, 10)
    project.git("tag", "-a", "-m", "One", "v1", ids[3])
    dates = [f"2026-01-{day:02}T08:00:00Z" for day in range(1, 11)]
    store(project, [run(one, 1, committed_at=date) for one, date in zip(ids, dates, strict=True)])
    assert shown(only(project, since="v1", until=ids[6][:8])) == ids[3:7]
    assert shown(only(project, since="2026-01-02", until="2026-01-04")) == ids[1:4]
    assert shown(only(project, since="2026-01-09T10:00+01:00")) == ids[9:]
    assert history.trend(project.root, since="2030-01-01").series == ()


def test_a_wrong_clock_does_not_move_the_start(project):
    ids = commits(project, 20)
    dates = [f"{2001 if day == 15 else 2026}-01-{day + 1:02}T08:00:00Z" for day in range(20)]
    store(project, [run(ids[at], 1 + (at >= 8), committed_at=dates[at]) for at in range(20)])
    assert [change.commit for change in only(project, since="2026-01-03").changes] == [ids[8]]


def comparison(verdict):
    latency = MetricComparison(unit="s", verdict=verdict)
    case = CaseComparison(
        id="decode[size=1]", benchmark="decode", outcome=verdict, metrics={"latency": latency}
    )
    return Comparison(base="a" * 40, head="b" * 40, machine=Machine(name="mac"), cases=(case,))


def test_recent_follows_the_default_branch_from_any_other(project):
    ids, values = commits(project, 30), noisy((1, 30))
    project.git("switch", "-qc", "feature")
    fill(project, [*ids, project.commit()], [*values, 9])
    found = history.recent(project.root, [comparison("regressed")])
    assert found == {("mac", "decode[size=1]", "latency"): values}
    assert history.recent(project.root, [comparison("unchanged")]) == {}


def test_asking_creates_nothing(project):
    assert history.recent(project.root, [comparison("regressed")]) == {}
    assert history.trend(project.root).series == ()
    assert [path.name for path in project.root.iterdir()] == [".git"]
