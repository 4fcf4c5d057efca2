"""The generated workflows: linted, and run under act against the stand-in. `.ci/act` runs these."""

import importlib.util
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from tests.github.standin import NAME
from tests.github.support import RELEASED, SOURCE, World, invoke
from tests.support import ROOT, Project, wheel

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("PERFBOT_TEST_WHEELS" not in os.environ, reason="needs the set-up that .ci/act makes"),
]

MACHINE = "perfbot-measure-cuda"
PINS = {
    "checkout": "3d3c42e5aac5ba805825da76410c181273ba90b1",
    "upload-artifact": "bbbca2ddaa5d8feaa63e36b76fdaad77386f024f",
    "download-artifact": "3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c",
    "upload-pages-artifact": "fc324d3547104276b827a68afc52ff2a11cc49c9",
}
BENCHMARKS = """
    import os, sys, time
    import perfbot, library

    @perfbot.benchmark()
    def wait():
        time.sleep(library.DELAY)

    @perfbot.benchmark()
    def surroundings():
        assert "GITHUB_TOKEN" not in os.environ and "GIT_CONFIG_COUNT" not in os.environ
        assert os.environ.get("HF_TOKEN", "") == open(os.environ["ARTIFACTS"] + ".token").read()
        assert sys.prefix.endswith("team"), sys.prefix
        time.sleep(0.002)
"""
COUNTED = """
    import perfbot, library, torch

    @perfbot.benchmark()
    def multiply():
        for _ in range(library.STEPS):
            torch.ones(8, 8) @ torch.ones(8, 8)
"""
SET_UP = """
    python3 -m venv --without-pip "$RUNNER_TEMP/team"
    echo "$RUNNER_TEMP/team/bin" >> "$GITHUB_PATH"
"""
# Far above any noise, and far below the planted slowdowns of over 1,000%.
SETTINGS = "threshold = 200\nbudget = 60\n"


def succeed(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, (done.stdout + done.stderr)[-8000:]
    return done.stdout


def copy_for_older_tools(source, target, own_path):
    """act and actionlint know neither `cache-mode` nor `$/`. test_init.py asserts on the real files."""
    shutil.copytree(source, target, dirs_exist_ok=True)
    for path in target.rglob("*.yml"):
        text = re.sub(r"^cache-mode: .*\n", "", path.read_text(), flags=re.MULTILINE)
        path.write_text(re.sub(r"\$/\.github/(\S+)", own_path, text))


@pytest.mark.parametrize("where", ["generated", "this repository"])
def test_actionlint_and_zizmor_pass(project, tmp_path, where):
    runners = [word for runner in ("cuda", "cuda:h100", "mac", "hosted") for word in ("--runner", runner)]
    invoke(project.root, "init", *runners, "--pages", "--watch", "--source", SOURCE)
    root = project.root if where == "generated" else ROOT
    succeed(Path(sys.executable).with_name("zizmor"), "--offline", "--strict-collection", root / ".github")
    succeed(
        "shellcheck", "--shell=bash", *(root / ".github").rglob("*.sh"), ROOT / "templates/job-started.sh"
    )
    copy = Project(tmp_path / "copy")
    copy_for_older_tools(root / ".github", copy.root / ".github", "./.github/\\1")
    copy.write({".github/actionlint.yaml": "self-hosted-runner: {labels: [cuda, h100, mac]}"})
    succeed("actionlint", cwd=copy.root)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    """A runner's disk, on which perfbot is installed once, with a copy of perfbot's repository."""
    # At its start act opens a socket towards a public address.
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run act only with loopback: use .ci/act"
    folder = tmp_path_factory.mktemp("runner")
    copy_for_older_tools(ROOT / ".github", folder / "source/.github", SOURCE.replace("@", "/.github/\\1@"))
    for name in ("perfbot", "models", "templates"):
        shutil.copytree(ROOT / name, folder / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder / "source")
    (folder / "constraints.txt").write_text("numpy==1.26.4")
    return folder


class Actions(World):
    def __init__(self, folder, github, runner, settings=""):
        super().__init__(folder, github, runners=["cuda"])
        self.runner = runner
        self.run_ids = count(100)
        self.variables = {}
        files = {"benchmarks/first.py": BENCHMARKS, "library.py": "DELAY = 0.002"}
        workflow = f".github/workflows/{MACHINE}.yml"
        # This machine has no GPU.
        files[workflow] = (
            (self.clone.root / workflow).read_text().replace("require-device: cuda", "require-device: ''")
        )
        self.expect_token("the-teams-own")
        self.first = self.push(
            {**files, ".github/perfbot-setup.sh": SET_UP, "perfbot.toml": SETTINGS + settings}
        )

    def expect_token(self, value):
        """The benchmark `surroundings` fails unless HF_TOKEN has this value."""
        (self.folder / "artifacts.token").write_text(value)

    def act(self, workflow, name, event, token, sha=None, status=0):
        """act ignores `permissions:`, so the token stands in for them."""
        run_id, path = next(self.run_ids), self.folder / "event.json"
        path.write_text(json.dumps({"repository": self.repository, **event}))
        copy_for_older_tools(self.clone.root / ".github/workflows", self.folder / "workflows", "")
        env = {
            "GITHUB_API_URL": self.github.api_url,
            "GITHUB_SERVER_URL": self.github.url,
            "GITHUB_REPOSITORY": NAME,
            "GITHUB_RUN_ID": run_id,
            "SHA_REF": sha or self.origin.git("rev-parse", "main"),
            "ARTIFACTS": self.folder / "artifacts",
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.github.api_url}/identity",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": token,
            # As in NVIDIA's images. It rules out the version that perfbot's lock names.
            "PIP_CONSTRAINT": self.runner / "constraints.txt",
            **self.variables,
            "PIP_NO_INDEX": 1,
            "PIP_FIND_LINKS": os.environ["PERFBOT_TEST_WHEELS"],
        }
        local = {f"actions/{one}@{pin}": Path(__file__).parent / "actions" / one for one, pin in PINS.items()}
        options = [
            *(f"--env={key}={value}" for key, value in env.items()),
            *(f"--local-repository={key}={value}" for key, value in local.items()),
            *(f"--platform={label}=-self-hosted" for label in ("self-hosted", "ubuntu-latest")),
            f"--local-repository={SOURCE}={self.runner / 'source'}",
            f"--workflows={self.folder}/workflows/{workflow}.yml",
            "--secret=PERFBOT_HF_TOKEN=the-teams-own",
            f"--action-cache-path={self.runner / 'cache'}",
            f"--secret=GITHUB_TOKEN={token}",
            f"--eventpath={path}",
            *("--no-skip-checkout", "--no-cache-server", "--container-daemon-socket=-"),
        ]
        # Nothing of this test's own environment may help the jobs: neither its perfbot nor its token.
        bare = {name: os.environ[name] for name in ("PATH", "PERFBOT_LOCK_DIR", "GIT_CONFIG_GLOBAL")}
        bare |= {"HOME": str(self.runner), "ACT_DISABLE_VERSION_CHECK": "1"}
        self.log = succeed("act", name, *options, cwd=self.clone.root, env=bare, status=status)
        return run_id

    def measure_and_report(self, name, event, head, branch, sha, **fields):
        token = "plan-token" if fields.get("repository", NAME) == NAME else "read-token"
        run_id = self.act(f"perfbot-measure-{fields.get('machine', 'cuda')}", name, event, token, sha)
        self.act(
            "perfbot",
            "workflow_run",
            self.workflow_run(name, head, branch, id=run_id, **fields),
            "write-token",
        )

    def pull_request(self, pull, machine="cuda"):
        head = pull["head"]
        self.clone.git("switch", "--quiet", "--detach", "main")
        self.clone.git("merge", "--quiet", "--no-ff", "--no-edit", head["sha"])
        self.clone.git("push", "--quiet", "--force", "origin", "HEAD:refs/pull/1/merge")
        merge, event = (
            self.clone.git("rev-parse", "HEAD"),
            {"action": "opened", "number": 1, "pull_request": pull},
        )
        where = {"repository": head["repo"]["full_name"], "machine": machine}
        self.measure_and_report("pull_request", event, head["sha"], head["ref"], merge, **where)
        return self.github.status(head["sha"], f"perfbot/{machine}")

    def comment_command(self, text):
        comment = {**self.github.add_comment(1, text, "maintainer"), "created_at": "2999-01-01T00:00:00Z"}
        issue = {"number": 1, "pull_request": {"url": self.github.pulls[1]["url"]}}
        self.act(
            "perfbot",
            "issue_comment",
            {"action": "created", "issue": issue, "comment": comment},
            "write-token",
        )

    def stored_as(self):
        return {(run["commit"], run["source"]) for run in self.stored()}


def test_a_pull_request_in_two_shards_its_acceptance_and_the_merge_queue(tmp_path, github, runner):
    world = Actions(tmp_path, github, runner, "[github]\nshards = 2")
    pull = world.propose({"library.py": "DELAY = 0.05"})
    pull["base"]["sha"] = world.push({"later.py": ""})
    state, description = world.pull_request(pull)
    assert [one["state"] for one in github.statuses] == ["pending", "failure"]
    assert state == "failure" and "wait is" in description and "slower" in description
    assert (
        "1 slower" in github.comment and "surroundings" in github.comment and "failed" not in github.comment
    )
    assert world.stored_as() == {(world.first, "pull_request"), (pull["head"]["sha"], "pull_request")}
    world.comment_command("/perfbot accept")
    assert github.status(pull["head"]["sha"])[0] == "success" and "`maintainer`" in github.comment
    # Half the accepted slowdown, so that no noise makes it a new one.
    queued, base = world.clone.commit({"library.py": "DELAY = 0.025"}), pull["base"]["sha"]
    branch = f"gh-readonly-queue/main/pr-1-{base}"
    group = {"head_sha": queued, "base_sha": base, "head_ref": f"refs/heads/{branch}"}
    world.clone.git("push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
    world.measure_and_report("merge_group", {"merge_group": group}, queued, branch, queued)
    assert github.status(queued)[1].startswith("Accepted by maintainer")


def test_a_skipped_pull_request_spares_the_machine(tmp_path, github, runner):
    world = Actions(tmp_path, github, runner)
    state, description = world.pull_request(world.propose(labels=["skip-perfbot"]))
    assert state == "success" and description.startswith("Skipped")
    assert [path.name for path in (tmp_path / "artifacts").glob("*/*/*")] == ["skipped"]
    assert not github.comments and not world.stored()
    github.pulls[1]["state"] = "closed"
    world.act(MACHINE, "pull_request", {"action": "closed", "pull_request": github.pulls[1]}, "plan-token")
    assert "Ended the job that nobody wants" in world.log and len(github.statuses) == 1


def test_jobs_that_fail_before_a_verdict_say_so_on_the_commit(tmp_path, github, runner):
    world = Actions(tmp_path, github, runner, "not TOML")
    head = world.propose()["head"]["sha"]
    ended = world.workflow_run("pull_request", head, "feature")
    run_id = world.act("perfbot", "workflow_run", {**ended, "action": "completed"}, "write-token", status=1)
    assert github.status(head)[0] == "error" and github.statuses[0]["target_url"].endswith(f"/runs/{run_id}")
    world.act(
        MACHINE,
        "workflow_dispatch",
        {"inputs": {"pull_request": "1", "revision": head}},
        "write-token",
        status=1,
    )
    assert [(one["context"], one["state"]) for one in github.statuses] == [("perfbot/cuda", "error")] * 2


def test_a_job_that_is_overtaken_after_its_plan_neither_sets_up_nor_reports(tmp_path, github, runner):
    world = Actions(tmp_path, github, runner)
    pull, answer = world.propose(), github.answer

    def push_once_it_is_pending(method, *rest):
        if method == "POST":
            world.origin.git("update-ref", "refs/pull/1/head", world.first)
        return answer(method, *rest)

    github.answer = push_once_it_is_pending
    world.act(MACHINE, "workflow_dispatch", {"inputs": {"pull_request": "1"}}, "write-token")
    assert "has moved on" in world.log and "Main Set up" not in world.log
    assert github.status(pull["head"]["sha"])[0] == "pending" and not github.comments


def test_the_released_workflows_work_with_only_their_pins_moved(tmp_path, github, runner):
    world = Actions(tmp_path, github, runner)
    texts = {f".github/workflows/{path.name}": path.read_text() for path in RELEASED.iterdir()}
    world.push(
        {
            name: text.replace("4" * 40, "5" * 40).replace("device: cuda", "device: ''")
            for name, text in texts.items()
        }
    )
    assert world.pull_request(world.propose({"library.py": "DELAY = 0.05"}))[0] == "failure"
    assert "1 slower" in github.comment and "failed" not in github.comment


def test_a_machine_that_only_counts(tmp_path, github, runner):
    torch = importlib.util.find_spec("torch") or pytest.skip("needs torch")
    world = Actions(tmp_path, github, runner, 'deciding_metrics = ["flops"]')
    world.variables["PYTHONPATH"] = Path(torch.origin).parents[1]
    world.clone.write(
        {".github/perfbot-setup.sh": None, "benchmarks/first.py": COUNTED, "library.py": "STEPS = 1"}
    )
    assert invoke(world.clone.root, "init", "--runner", "hosted", "--counts-only").status == 0
    world.push()
    state, _ = world.pull_request(world.propose({"library.py": "STEPS = 2"}), "hosted")
    assert state == "failure" and "2,048" in github.comment and "latency" not in github.comment, (
        github.comment
    )


def test_a_fork_waits_for_a_command_and_then_gets_no_secret_and_none_of_its_own_rules(
    tmp_path, github, runner
):
    world = Actions(tmp_path, github, runner)
    world.push({"benchmarks/other.py": "import perfbot\n@perfbot.benchmark()\ndef other(): pass"})
    changes = {"library.py": "DELAY = 0.05", "perfbot.toml": "threshold = 9000", "benchmarks/other.py": None}
    # Its code would leave this mark on any job that imported it by accident.
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    changes[".github/perfbot-setup.sh"] = f'{SET_UP}    echo "[$GITHUB_TOKEN$HF_TOKEN]" >{tmp_path}/set-up'
    pull = world.propose({**changes, "github.py": trap}, repository="fork/models", branch="main")
    pull["head"]["repo"]["pushed_at"] = "2025-01-01T00:00:00Z"
    assert world.pull_request(pull)[0] == "pending"
    assert [path.name for path in (tmp_path / "artifacts").glob("*/*/*")] == ["skipped"]
    world.comment_command("/perfbot run")
    (dispatch,) = github.dispatches
    world.expect_token("")
    world.act(MACHINE, "workflow_dispatch", {"inputs": {**dispatch["inputs"], "budget": "50"}}, "write-token")
    assert github.status(pull["head"]["sha"])[0] == "failure"
    assert "1 slower" in github.comment and "1 removed" in github.comment and "failed" not in github.comment
    assert {(run["source"], run["branch"]) for run in world.stored()} == {("dispatch", "pull/1")}
    assert not (tmp_path / "ran").exists() and "the-teams-own" not in (tmp_path / "set-up").read_text()


def test_a_nightly_comparison_with_another_package_opens_the_issue(tmp_path, github, runner):
    world = Actions(tmp_path, github, runner, '[github]\nissues = true\nnightly_with = "pace >= 2"')
    wheel(tmp_path / "wheels", "pace", "2.0", "DELAY = 0.05")
    library = "try:\n    from pace import DELAY\nexcept ImportError:\n    DELAY = 0.002"
    set_up = f'{SET_UP}    echo PIP_FIND_LINKS={tmp_path}/wheels >> "$GITHUB_ENV"'
    invoke(world.clone.root, "init")
    world.push({"library.py": library, ".github/perfbot-setup.sh": set_up})
    world.act("perfbot-nightly", "schedule", {}, "write-token")
    world.act(MACHINE, "workflow_dispatch", github.dispatches[0], "write-token")
    (issue,) = github.issues
    assert "with `pace >= 2`" in issue["body"] and "times slower" in issue["body"] and not github.statuses


def test_a_push_of_two_commits_and_its_dashboard(tmp_path, github, runner):
    world = Actions(tmp_path, github, runner)
    slow, later = world.push({"library.py": "DELAY = 0.05"}), world.push({"later.py": ""})
    event = {"ref": "refs/heads/main", "before": world.first, "after": later}
    world.measure_and_report("push", event, later, "main", later)
    assert {(run["base"], run["commit"]) for run in world.stored() if run["base"]} == {
        (world.first, slow),
        (slow, later),
    }
    assert {source for _, source in world.stored_as()} == {"push"}
    assert [github.status(one, "perfbot/cuda (push)")[0] for one in (slow, later)] == ["failure", "success"]
    assert not github.comments
    invoke(world.clone.root, "init", "--pages")
    world.push()
    world.repository["private"] = False
    run_id = world.act("perfbot", "workflow_dispatch", {}, "write-token")
    version = world.origin.git("rev-parse", "perfbot-data")
    assert github.deployments == [
        {"artifact_id": 5, "pages_build_version": version, "oidc_token": "identity-token"}
    ]
    site = tmp_path / "artifacts" / str(run_id) / "github-pages"
    assert (site / "index.html").exists()
    assert any(slow[:7] in path.read_text(errors="replace") for path in site.rglob("*") if path.is_file())
