"""Results made by hand, and the jobs of the workflows run in this process."""

import json
import os
import re
import subprocess
from itertools import count
from unittest import mock

import cmarkgfm
import msgspec
from click.testing import CliRunner

from perfbot import records
from perfbot.cli import main
from perfbot.github.jobs import artifact, plan
from tests.github.standin import NAME
from tests.support import ROOT, Project, Result

SOURCE = "acme/perfbot@" + "5" * 40
# The workflows that release 0.2.0 wrote, for the source "4" * 40.
RELEASED = ROOT / "tests/github/released"
_ids = count(1)


def case(name, change=0.0, outcome=None, reason=None):
    verdict = "regressed" if change > 0.02 else "improved" if change < -0.02 else "unchanged"
    latency = {"unit": "s", "base": 0.1, "head": 0.1 * (1 + change), "change": change, "verdict": verdict}
    metrics = {} if outcome else {"latency": {**latency, "interval": [change - 0.01, change + 0.01]}}
    return {
        "id": name,
        "benchmark": name,
        "outcome": outcome or verdict,
        "reason": reason,
        "metrics": metrics,
    }


def comparison(base, head, cases, machine="cuda", **fields):
    return {"format": 1, "base": base, "head": head, "machine": {"name": machine}, "cases": cases, **fields}


def run_record(commit, machine="cuda", **fields):
    cases = [
        {
            "id": "Sort",
            "benchmark": "Sort",
            "outcome": "ok",
            "metrics": {"latency": {"unit": "s", "value": 1}},
        }
    ]
    run = {"id": f"run-{os.getpid()}-{next(_ids)}", "commit": commit, "created_at": "2025-01-01T00:00:00Z"}
    return msgspec.convert({**run, "machine": {"name": machine}, "cases": cases, **fields}, records.Run)


def invoke(folder, *arguments, **env):
    """The perfbot command in this process, which saves its start-up time."""
    before = os.getcwd()
    os.chdir(folder)
    try:
        with mock.patch.dict(os.environ, {name: str(value) for name, value in env.items()}):
            done = CliRunner().invoke(main, [str(one) for one in arguments], catch_exceptions=False)
    finally:
        os.chdir(before)
    assert "perfbot has a bug" not in done.stderr, done.stderr
    return Result(done.exit_code, done.stdout, done.stderr)


def html(markdown):
    return cmarkgfm.github_flavored_markdown_to_html(markdown, cmarkgfm.Options.CMARK_OPT_UNSAFE)


def outside_code(markdown):
    """What GitHub searches for mentions."""
    return re.sub(r"<code.*?</code>|<!--.*?-->", "", html(markdown), flags=re.DOTALL)


class World:
    """A private repository on the stand-in, with perfbot's workflows, and a maintainer's clone of it."""

    # Slower, but then git needs the job's token.
    over_http = False
    # Slower, but then hosted jobs lack the files that they have not asked for, as in the workflows.
    partial = False

    def __init__(self, folder, github, runners=("cuda", "mac")):
        self.folder, self.github = folder, github
        github.git_root = folder / "server"
        self.origin = Project(github.git_root / NAME, init=False)
        self.origin.git("init", "--quiet", "--bare", "--initial-branch=main")
        self.origin.git("config", "uploadpack.allowFilter", "true")
        self.clone = Project(folder / "maintainer")
        self.clone.git("remote", "add", "origin", str(self.origin.root))
        options = [word for runner in runners for word in ("--runner", runner)]
        assert invoke(self.clone.root, "init", *options, "--source", SOURCE).status == 0
        self.repository = {"full_name": NAME, "default_branch": "main"}
        self.first = self.push({"code.py": "FIRST = 1\n"})

    def push(self, files=None):
        if self.github.pulls:
            self.clone.git("switch", "--quiet", "main")
        commit = self.clone.commit(files, f"Change {next(_ids)}")
        self.clone.git("push", "--quiet", "origin", "main")
        return commit

    def propose(self, files=None, number=1, **fields):
        """Opens a pull request, or pushes to it. Its commits are on no branch, like a fork's."""
        old = self.github.pulls.get(number)
        self.clone.git("switch", "--quiet", "--detach", old["head"]["sha"] if old else "main")
        head = self.clone.commit(files or {"code.py": f"CHANGE = {next(_ids)}\n"})
        self.clone.git("push", "--quiet", "origin", f"HEAD:refs/pull/{number}/head")
        return self.github.open_pull(number, head, self.clone.git("rev-parse", "main"), **fields)

    def data_files(self):
        listed = subprocess.run(
            ["git", "ls-tree", "-r", "--name-only", "perfbot-data"], cwd=self.origin.root, capture_output=True
        )
        return listed.stdout.decode().split()

    def stored(self):
        """The runs on the data branch."""
        paths = [path for path in self.data_files() if path.startswith("results/")]
        return [json.loads(self.origin.git("show", f"perfbot-data:{path}")) for path in paths]

    def job(self, name, event, *arguments, token="write-token"):
        """Runs a step in a checkout of depth 1 that keeps no credentials. Sets `outputs` and `summary`."""
        checkout = self.checkout = Project(self.folder / f"job-{next(_ids)}" / "workspace", init=False)
        partial = ["--filter=blob:none"] * (self.partial and arguments[0] != "fetch")
        checkout.git("clone", "--quiet", "--depth=1", *partial, self.origin.root.as_uri(), ".")
        if self.over_http:
            checkout.git("remote", "set-url", "origin", f"{self.github.url}/{NAME}")
        return self.step(name, event, *arguments, token=token)

    def step(self, name, event, *arguments, token):
        """Another step of the last job."""
        checkout, temp = self.checkout, self.checkout.root.parent
        (temp / "event.json").write_text(json.dumps({"repository": self.repository, **event}))
        (temp / "output").touch()
        (temp / "summary").touch()
        result = invoke(
            checkout.root,
            "github",
            *arguments,
            GITHUB_ACTIONS="true",
            GITHUB_TOKEN=token,
            GITHUB_REPOSITORY=NAME,
            GITHUB_RUN_ID="77",
            GITHUB_EVENT_NAME=name,
            GITHUB_EVENT_PATH=temp / "event.json",
            GITHUB_OUTPUT=temp / "output",
            GITHUB_STEP_SUMMARY=temp / "summary",
        )
        self.outputs = dict(line.split("=", 1) for line in (temp / "output").read_text().splitlines())
        self.summary = (temp / "summary").read_text()
        return result

    def plan(self, name, event, machine="cuda", token="read-token"):
        """The plan, or None if the event changes nothing. By default the token is a fork's, and sets no status."""
        done = self.job(name, event, "plan", "--machine", machine, token=token)
        assert done.status == 0, done.err
        return plan.parse(self.outputs["plan"]) if "plan" in self.outputs else None

    def configure(self, settings, *options):
        """Pushes these settings under [github], with the triggers that `init` writes for them."""
        self.clone.git("switch", "--quiet", "main")
        self.clone.write({"perfbot.toml": f"[github]\n{settings}"})
        assert invoke(self.clone.root, "init", *options).status == 0
        return self.push()

    def enqueue(self, pull, files=None):
        """Puts a pull request in the merge queue. Returns the event, and the branch."""
        base = self.clone.git("rev-parse", "main")
        self.clone.git("switch", "--quiet", "--detach", base)
        head, branch = self.clone.commit(files, "Merge"), f"gh-readonly-queue/main/pr-{pull['number']}-{base}"
        self.clone.git("push", "--quiet", "--force", "origin", f"HEAD:refs/heads/{branch}")
        return {
            "merge_group": {"head_sha": head, "base_sha": base, "head_ref": f"refs/heads/{branch}"}
        }, branch

    def pushed(self, before, after, cases=None, branch="main", **fields):
        """A push's plan. With results, its whole run."""
        planned = self.plan("push", {"ref": f"refs/heads/{branch}", "before": before, "after": after})
        if cases or fields:
            event = self.workflow_run("push", after, branch, **fields)
            self.done = self.job("workflow_run", event, "report", "--folder", self.artifacts(planned, cases))
        return planned

    def artifacts(self, planned, /, *shards, **fields):
        """What measure jobs would upload: a list of cases for each shard, or None for one that crashed."""
        folder = self.folder / f"artifacts-{next(_ids)}"
        stacks = {name: planned.options[name] for name in plan.STACK_OPTIONS & planned.options.keys()}
        changes = {"overrides": planned.options.get("overrides", {}), "stacks": stacks}
        for number, cases in enumerate(shards, 1):
            if cases is None:
                continue
            own = folder / f"perfbot-shard-{number}"
            artifact.write(own / artifact.MANIFEST, artifact.Manifest(planned, number))
            shard = {"shard": [number, planned.shards]} if planned.shards > 1 else {}
            for pair in planned.pairs:
                runs = [
                    run_record(commit, planned.machine, **changes, **fields)
                    for commit in (pair.base, pair.head)
                ]
                result = comparison(pair.base, pair.head, cases, planned.machine, **shard, **changes)
                entry = artifact.Entry(msgspec.convert(result, records.Comparison), runs)
                artifact.write(own / f"{pair.head}.json", entry)
        return folder

    def workflow_run(self, event, head, branch, *, repository=NAME, machine="cuda", **fields):
        run = {
            "id": 7,
            "event": event,
            "path": f".github/workflows/perfbot-measure-{machine}.yml",
            "head_sha": head,
            "head_branch": branch,
            "head_repository": {"full_name": repository},
            "conclusion": "success",
            "run_started_at": f"{records.timestamp()[:-1]}.{next(_ids):06}Z",
            "html_url": f"{self.github.url}/{NAME}/actions/runs/7",
        }
        return {"workflow_run": {**run, **fields}}

    def report(self, pull, folder, token="write-token", **fields):
        head = pull["head"]
        where = {"repository": head["repo"]["full_name"], **fields}
        event = self.workflow_run("pull_request", head["sha"], head["ref"], **where)
        return self.job("workflow_run", event, "report", "--folder", folder, token=token)

    def check(self, pull, *shards, machine="cuda", **fields):
        """A pull request's whole check, with these results. Returns its status."""
        planned = self.plan("pull_request", {"pull_request": pull}, machine)
        self.done = self.report(pull, self.artifacts(planned, *shards), machine=machine, **fields)
        return self.github.status(pull["head"]["sha"], f"perfbot/{machine}")

    def dispatch(self, cases, **inputs):
        """A whole run on request, with these results. Returns its plan."""
        planned = self.plan("workflow_dispatch", {"inputs": inputs})
        self.report_dispatch(planned, cases)
        return planned

    def report_dispatch(self, planned, cases, result="success"):
        options = ("--plan", msgspec.json.encode(planned).decode(), "--result", result)
        done = self.job(
            "workflow_dispatch", {}, "report", *options, "--folder", self.artifacts(planned, cases)
        )
        assert done.status == 0, done.err

    def say(self, text, login="maintainer", at="2999-01-01T00:00:00Z"):
        comment = {**self.github.add_comment(1, text, login), "created_at": at}
        event = {"action": "created", "issue": {"number": 1, "pull_request": {}}, "comment": comment}
        return self.job("issue_comment", event, "obey")
