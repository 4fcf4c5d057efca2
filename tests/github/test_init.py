"""`perfbot init`, and the rules that its workflows must keep."""

import json
import re
from itertools import permutations

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from perfbot import settings
from perfbot.github import machines
from perfbot.github.init import source
from perfbot.github.jobs.dispatch import DispatchInputs
from tests.github.support import RELEASED, SOURCE, invoke
from tests.support import ROOT

COMMIT = "5" * 40


def init(project, *options):
    return invoke(project.root, "init", *options)


def files(project):
    paths = (path for path in project.root.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(project.root)): path.read_text() for path in paths}


def load(path):
    found = yaml.safe_load(path.read_text())
    # YAML 1.1 reads the key `on` as true.
    return {**found, "on": found[True]}


def workflows(root):
    return {
        path.stem.removeprefix("perfbot-"): load(path) for path in (root / ".github/workflows").glob("*.yml")
    }


def called(job):
    """The reusable workflow that a job calls."""
    return load(ROOT / re.fullmatch(rf"acme/perfbot/(.+)@{COMMIT}", job["uses"])[1])


@pytest.fixture
def everything(project):
    done = init(project, "--runner", "cuda", "--runner", "mac", "--pages", "--watch", "--source", SOURCE)
    assert done.status == 0
    return workflows(project.root)


def test_the_first_benchmark_runs_with_the_written_settings(project):
    assert init(project, "--source", SOURCE).status == 0
    project.commit()
    done = project.perfbot("run", "--format", "json", "--budget", 20)
    assert done.status == 0 and {case["outcome"] for case in done.json["cases"]} == {"ok"}


def test_the_settings_examples_are_valid(project):
    init(project, "--source", SOURCE)
    text = (project.root / "perfbot.toml").read_text()
    project.write({"perfbot.toml": re.sub(r"^# (?=\[|\w+ = )", "", text, flags=re.MULTILINE)})
    assert settings.load(project.root).github.ignore_paths == ("docs/**", "**/*.md")


def test_two_machines_and_a_schedule_take_four_workflows_and_170_lines_in_all(project, everything):
    assert len(everything) == 4
    assert [name for name, workflow in everything.items() if "schedule" in workflow["on"]] == ["nightly"]
    assert sum(text.count("\n") for text in files(project).values()) <= 170


def test_each_machine_has_its_own_workflow_labels_and_device(project):
    runners = ("cuda", "mac", "hosted", "cuda:4090", "mac:m4", "cuda")
    init(project, *(word for runner in runners for word in ("--runner", runner)), "--source", SOURCE)
    found, names = workflows(project.root), ["4090", "cuda", "hosted", "m4", "mac"]
    measures = [found[f"measure-{name}"] for name in names]
    assert [one["jobs"]["plan"]["with"]["machine"] for one in measures] == names
    assert found["perfbot"]["on"]["workflow_run"]["workflows"] == [one["name"] for one in measures]
    assert set(measures[0]["on"]["workflow_dispatch"]["inputs"]) == set(DispatchInputs.__struct_fields__)
    jobs = [one["jobs"]["measure"] for one in measures]
    assert [job["steps"][-1]["with"].get("require-device") for job in jobs] == [
        "cuda",
        "cuda",
        None,
        "mps",
        "mps",
    ]
    assert [name for name in names if machines.is_hosted(project.root, name)] == ["hosted"]
    labels = [set(job["runs-on"]) for job in jobs if job["runs-on"] != "ubuntu-latest"]
    assert not any(one <= other for one, other in permutations(labels, 2)) and "$" not in str(labels)
    assert "pages" not in found["perfbot"]["jobs"] and "nightly" not in found


def test_each_caller_grants_just_what_its_nested_jobs_ask_for(everything):
    callers = [job for workflow in everything.values() for job in workflow["jobs"].values() if "uses" in job]
    assert len(callers) == 8
    for caller in callers:
        workflow = called(caller)
        nested, *_ = workflow["jobs"].values()
        # A job that names none takes the caller's, unless its workflow names some.
        assert nested.get("permissions", workflow.get("permissions")) in (caller["permissions"], None)
        assert "secrets" not in caller
        assert set(caller.get("with", ())) <= set((workflow["on"]["workflow_call"] or {}).get("inputs", ()))
    outputs = called(everything["measure-cuda"]["jobs"]["plan"])["on"]["workflow_call"]["outputs"]
    assert set(re.findall(r"needs\.plan\.outputs\.(\w+)", str(everything))) == set(outputs)


def test_a_pull_requests_code_gets_no_writing_token_no_cache_and_from_a_fork_no_secret(everything):
    for workflow in everything.values():
        assert workflow["permissions"] == {} and "pull_request_target" not in workflow["on"]
        for name, given in workflow["jobs"].items():
            job, *_ = called(given)["jobs"].values() if "uses" in given else [given]
            uses = [step["uses"] for step in job["steps"] if "uses" in step]
            assert all(re.search(r"@[0-9a-f]{40}\Z|\A\$/", one) for one in uses)
            assert not any("${{" in step.get("run", "") for step in job["steps"])
            (checkout,) = (step["with"] for step in job["steps"] if "checkout@" in step.get("uses", ""))
            assert checkout["persist-credentials"] is False and "cache-mode" not in job
            if name == "measure":
                assert job["permissions"] == {"contents": "read"} and workflow["cache-mode"] == "none"
                assert re.findall(r"\{\{ ([^}]*)secrets\.", yaml.dump(job, width=999).replace("''", "'")) == [
                    "needs.plan.outputs.trusted == 'true' && "
                ]
            else:
                assert checkout["ref"] == "${{ github.event.repository.default_branch }}"
                assert "inputs.runs-on" in job["runs-on"] and "secrets." not in str(job)


def test_the_lock_holds_every_dependency_by_hash():
    entries = (ROOT / ".github/actions/install/requirements.txt").read_text().replace("\\\n", "").splitlines()
    entries = [line.partition("--hash=sha256:") for line in entries if not line.startswith("#")]
    assert all(hashes for _, _, hashes in entries)
    locked = [Requirement(text) for text, _, _ in entries]
    project = settings.tomllib.loads((ROOT / "pyproject.toml").read_text())
    for wanted in map(Requirement, project["project"]["dependencies"] + project["build-system"]["requires"]):
        pins = [
            pin.version
            for one in locked
            if one.name == canonicalize_name(wanted.name)
            for pin in one.specifier
        ]
        assert pins and all(pin in wanted.specifier for pin in pins), f"Run .ci/lock for {wanted}."


@pytest.mark.parametrize("layout", ["as written", "with CRLF", "reformatted"])
def test_running_it_again_adds_what_is_asked_for_and_keeps_edits(project, layout):
    init(project, "--runner", "cuda", "--source", SOURCE)
    for path in (project.root / ".github/workflows").iterdir():
        text = path.read_text().replace("permissions: {}", "permissions: {}\nrun-name: mine")
        if layout == "reformatted":
            text = yaml.dump(yaml.safe_load(text), indent=4, sort_keys=False).replace("\ntrue:", "\n'on':")
        path.write_text(
            f"{text}# mine\n".replace("'on':", "on:"), newline="\r\n" if "CRLF" in layout else None
        )
    before = files(project)
    assert "wrote" not in init(project).out and files(project) == before
    for _ in range(2):
        done = init(
            project, "--runner", "cuda:cuda-2", "--pages", "--watch", "--source", SOURCE.replace("5", "6")
        )
        assert done.status == 0, done.err
    assert "updated" not in done.out
    found = workflows(project.root)
    assert set(found["perfbot"]["on"]["workflow_run"]["workflows"]) == {
        "perfbot measure cuda",
        "perfbot measure cuda-2",
    }
    assert set(found["perfbot"]["jobs"]) == {"report", "command", "pages"}
    assert "schedule" in found["nightly"]["on"]
    assert found["perfbot"]["run-name"] == found["measure-cuda"]["run-name"] == "mine"
    assert str(files(project)).count("# mine") == 2 and COMMIT not in str(found)


def test_existing_settings_and_the_default_branch_are_respected(project):
    project.git("switch", "--quiet", "--create", "release+1")
    project.commit({"pyproject.toml": '[tool.perfbot]\nbenchmarks = ["speed"]'})
    init(project, "--source", SOURCE)
    assert "perfbot.toml" not in files(project) and "speed/first.py" in files(project)
    assert workflows(project.root)["measure-hosted"]["on"]["push"]["branches"] == [r"release\+1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--source", "acme/perfbot@main"], "full id"),
        (["--source", f"a/b: {{x}}@{COMMIT}"], "not OWNER/REPO@SHA"),
        (["--runner", "cude"], "Did you mean 'cuda'?"),
        (["--runner", "mac:arm64"], "other runners have that label"),
        (["--runner", "mac:box", "--runner", "cuda:box"], "the same name"),
        (["--runner", "cuda:../x"], "cannot name a machine"),
    ],
)
def test_bad_options_write_nothing(project, options, message):
    done = init(project, *options)
    assert done.status == 2 and message in done.err and not files(project)


def test_the_source_is_where_perfbot_was_installed_from(project, monkeypatch):
    git = {"url": "ssh://git@example.com/acme/perfbot.git", "vcs_info": {"commit_id": COMMIT}}
    assert source.from_record(json.dumps(git)) == SOURCE
    assert (
        source.from_record(json.dumps({"url": f"https://example.com/acme/perfbot/archive/{COMMIT}.zip"}))
        == SOURCE
    )
    commit, folder = project.commit(), json.dumps({"url": project.root.as_uri(), "dir_info": {}})
    assert source.from_record(folder) is source.from_record("{}") is None
    project.git("remote", "add", "origin", "git@example.com:acme/perfbot.git")
    assert source.from_record(folder) == f"acme/perfbot@{commit}"
    monkeypatch.setattr(source, "installed_from", lambda: None)
    assert "--source OWNER/REPO@SHA" in init(project).err
    assert set(files(project)) == {"perfbot.toml", "benchmarks/first.py"}


def test_the_released_workflows_are_named_as_outdated_and_only_a_new_source_changes_them(project):
    released = {f".github/workflows/{path.name}": path.read_text() for path in RELEASED.iterdir()}
    # As Dependabot leaves them.
    project.write({name: text.replace("report.yml@444", "report.yml@333") for name, text in released.items()})
    before = files(project)
    assert "perfbot-measure-cuda.yml is from an earlier perfbot" in init(project, "--runner", "mac").err
    assert {name: text for name, text in files(project).items() if name.startswith(".github")} == before
    done = init(project, "--source", SOURCE)
    assert done.status == 0 and "earlier perfbot" in done.err
    assert {name: files(project)[name] for name in released} == {
        name: text.replace("4" * 40, COMMIT) for name, text in released.items()
    }


def test_the_triggers_that_the_settings_need_are_written_once(project):
    init(project, "--runner", "cuda", "--runner", "mac", "--source", SOURCE)
    project.write(
        {"perfbot.toml": '[github.machines.cuda]\nbranches = ["release/*", "v1"]\npush = "nightly"'}
    )
    options = settings.load(project.root).github.for_machine("cuda")
    assert len(machines.missing_triggers(project.root, "cuda", options)) == 3
    init(project)
    assert "updated" not in init(project).out and not machines.missing_triggers(project.root, "cuda", options)
    found = workflows(project.root)
    assert set(found["measure-cuda"]["on"]["push"]["branches"]) == {"main", "release/*", "v1"}
    assert found["measure-mac"]["on"]["push"]["branches"] == ["main"] and "nightly" in found


@pytest.mark.parametrize("site", ["gh-pages", "docs.yaml"])
def test_pages_never_replace_the_projects_own_site(project, site):
    deploys = (
        "      - uses: actions/deploy-pages@v4"
        if site == "docs.yaml"
        else "# - uses: actions/deploy-pages@v4"
    )
    project.commit({".github/workflows/docs.yaml": deploys})
    project.git("branch", site)
    done = init(project, "--pages", "--source", SOURCE)
    assert done.status == 2 and site in done.err and "perfbot site" in done.err and len(files(project)) == 1


def test_this_repository_uses_the_workflows_that_init_writes(project):
    init(project, "--source", ".")
    generated = {name: text for name, text in files(project).items() if name.endswith(".yml")}
    assert len(generated) == 2
    assert {name: (ROOT / name).read_text() for name in generated} == generated
