"""A day of 50 pull requests with three pushes each, a merge queue and one runner. Arguments choose among SCENARIOS.

The plan and report jobs are perfbot's own, against the tests' stand-in for GitHub. The clock, the runner, the
concurrency groups and the results are simulated: each comparison takes its whole budget, and every job its set-up.
"""

import heapq
import itertools
import os
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import msgspec

from perfbot import settings
from perfbot.git import Repository
from perfbot.github.comment import writer
from perfbot.github.jobs.plan import JobPlan, parse
from tests.github.standin import GitHub
from tests.github.support import World, case, invoke

RECIPE = '[github]\nmerge_queue = "reuse"\npush = "nightly"\ncomment = "changes"\n'
SCENARIOS = {
    "defaults": "",
    "newest": RECIPE.replace("nightly", "newest"),
    "recipe": RECIPE,
    "recipe-240": f"budget = 240\n{RECIPE}",
}
PULL_REQUESTS = 50
PUSHES = 3
# One pull request in this many is slower at its second push.
SLOW_EVERY = 10
# In minutes. Pull requests open at random during the working day, and the gaps between pushes are exponential.
WORKING_DAY = 10 * 60
MEAN_GAP = 45
REVIEW = 20
NIGHT = 18 * 60
SET_UP = 2
# GitHub bills each hosted job as at least a minute.
HOSTED_JOB = 1


@dataclass(eq=False)
class Job:
    """A workflow run's measure job."""

    run: dict
    plan: JobPlan
    started: float | None = None


class Day:
    def __init__(self, folder: Path, text: str) -> None:
        self.github = GitHub()
        os.environ.update(
            GITHUB_API_URL=self.github.api_url, GITHUB_SERVER_URL=self.github.url, no_proxy="127.0.0.1"
        )
        self.world = World(folder, self.github, ["cuda"])
        self.world.clone.write({"perfbot.toml": text})
        invoke(self.world.clone.root, "init")
        self.main = self.world.push()
        self.comparison = settings.load(self.world.clone.root).budget / 60
        # All hosted jobs share this checkout, which saves cloning.
        self.world.job("workflow_dispatch", {}, "hook")
        self.now = 0.0
        self.agenda = []
        self.order = itertools.count()
        self.line = []
        self.running = None
        self.groups = defaultdict(list)
        # The merge queue's entries, and by commit when its status was asked for and when it came.
        self.queue = []
        self.asked = {}
        self.answered = {}
        self.final_heads = {}
        self.group_heads = []
        self.busy = 0.0
        self.last_busy = 0.0
        self.hosted = 0

    def after(self, minutes, action, *arguments):
        heapq.heappush(self.agenda, (self.now + minutes, next(self.order), action, arguments))

    def live(self):
        chance = random.Random(1)
        for number in range(1, PULL_REQUESTS + 1):
            moment = chance.uniform(0, WORKING_DAY)
            for push in range(1, PUSHES + 1):
                self.after(moment, self.push_to_pull, number, push)
                moment += chance.expovariate(1 / MEAN_GAP)
        self.after(NIGHT, self.night)
        while self.agenda:
            self.now, _, action, arguments = heapq.heappop(self.agenda)
            action(*arguments)
        self.github.close()

    def hosted_job(self, name, event, *arguments):
        self.hosted += HOSTED_JOB
        (self.world.checkout.root.parent / "output").write_text("")
        done = self.world.step(name, event, *arguments, token="write-token")
        assert done.status == 0, done.err
        return self.world.outputs

    # What people and GitHub do.

    def push_to_pull(self, number, push):
        pull = self.world.propose(number=number, branch=f"change-{number}")
        head = pull["head"]["sha"]
        if push == PUSHES:
            self.final_heads[head] = pull
        event = {"action": "synchronize" if push > 1 else "opened", "pull_request": pull}
        self.trigger(
            "pull_request", event, head, pull["head"]["ref"], is_slow=push == 2 and not number % SLOW_EVERY
        )

    def enqueue(self, pull):
        base = self.queue[-1][0] if self.queue else self.main
        head = self.world.clone.git(
            "commit-tree", "-p", base, "-m", f"Merge {pull['number']}", f"{base}^{{tree}}"
        )
        branch = f"gh-readonly-queue/main/pr-{pull['number']}-{base}"
        self.world.clone.git("push", "--quiet", "origin", f"{head}:refs/heads/{branch}")
        self.queue.append((head, pull))
        self.group_heads.append(head)
        group = {"head_sha": head, "base_sha": base, "head_ref": f"refs/heads/{branch}"}
        self.trigger("merge_group", {"merge_group": group}, head, branch)

    def merge(self):
        while self.queue and self.queue[0][0] in self.answered:
            head, pull = self.queue.pop(0)
            self.world.clone.git("push", "--quiet", "origin", f"{head}:refs/heads/main")
            pull["state"] = "closed"
            self.trigger("push", {"ref": "refs/heads/main", "before": self.main, "after": head}, head, "main")
            self.trigger(
                "pull_request",
                {"action": "closed", "pull_request": pull},
                pull["head"]["sha"],
                pull["head"]["ref"],
            )
            self.main = head

    def night(self):
        if (self.world.checkout.root / ".github/workflows/perfbot-nightly.yml").exists():
            self.hosted_job("schedule", {}, "nightly")
            self.start_dispatched()

    def start_dispatched(self):
        while self.github.dispatches:
            self.trigger("workflow_dispatch", self.github.dispatches.pop(0), self.main, "main")

    # The workflows.

    def trigger(self, name, event, head, branch, **fields):
        run = self.world.workflow_run(name, head, branch, conclusion=None, **fields)["workflow_run"]
        self.github.runs.insert(0, run)
        self.asked.setdefault(head, self.now)
        self.after(HOSTED_JOB, self.plan, run, event)

    def plan(self, run, event):
        outputs = self.hosted_job(run["event"], event, "plan", "--machine", "cuda")
        if outputs.get("stop"):
            self.hosted += HOSTED_JOB
            for job in self.groups[outputs["stop"]][:]:
                self.end(job, "cancelled")
        if outputs["measure"] != "true":
            return self.complete(run, None, "success", self.note(outputs["note"]))
        job = Job(run, parse(outputs["plan"]))
        group = self.groups[job.plan.group] if job.plan.group else []
        # A push replaces only the job that is waiting for the group, and any other the group's holder too.
        for older in group[run["event"] == "push" :]:
            self.end(older, "cancelled")
        group.append(job)
        if len(group) == 1:
            self.line.append(job)
        self.take()

    def take(self):
        if self.running or not self.line:
            return
        job = self.running = self.line.pop(0)
        job.started = self.now
        if job.plan.is_overtaken(Repository(self.world.checkout.root)):
            self.after(SET_UP, self.end, job, "overtaken")
        else:
            self.after(SET_UP + self.comparison * len(job.plan.pairs), self.end, job, "success")

    def end(self, job, ending):
        if job.run["conclusion"]:
            return
        if job is self.running:
            self.busy += self.now - job.started
            self.last_busy = self.now
            self.running = None
        if job in self.line:
            self.line.remove(job)
        group = self.groups[job.plan.group]
        if job in group:
            if job is group[0]:
                self.line += group[1:]
            group.remove(job)
        cases = [case("Sort", 0.12 if job.run.get("is_slow") else 0)] if ending == "success" else None
        folder = self.note("idle") if ending == "overtaken" else self.world.artifacts(job.plan, cases)
        self.complete(job.run, job.plan, "cancelled" if ending == "cancelled" else "success", folder)
        self.take()

    def note(self, name):
        folder = self.world.folder / f"note-{name}"
        folder.mkdir(exist_ok=True)
        (folder / (name or "none")).touch()
        return folder

    def complete(self, run, plan, conclusion, folder):
        run["conclusion"] = conclusion
        self.after(HOSTED_JOB, self.report, run, plan, folder)

    def report(self, run, plan, folder):
        if run["event"] != "workflow_dispatch":
            self.hosted_job("workflow_run", {"workflow_run": run}, "report", "--folder", folder)
        elif plan:
            own = ("--plan", msgspec.json.encode(plan).decode(), "--result", run["conclusion"])
            self.hosted_job("workflow_dispatch", {}, "report", *own, "--folder", folder)
        head = run["head_sha"]
        if head not in self.answered and (self.github.status(head) or ["pending"])[0] == "success":
            self.answered[head] = self.now
            if head in self.final_heads:
                self.after(REVIEW, self.enqueue, self.final_heads[head])
            self.merge()

    def row(self):
        pulls = [self.answered[head] - self.asked[head] for head in self.final_heads]
        groups = [self.answered[head] - self.asked[head] for head in self.group_heads]
        errors = sum(status["state"] == "error" for status in self.github.statuses)
        comments = sum(
            method == "POST" and path.endswith("/comments") for method, path in self.github.requests
        )
        return (
            f"{self.busy / 60:.1f} | {self.last_busy / 60:.1f} | {statistics.median(pulls):.0f}, {max(pulls):.0f} | "
            f"{max(groups):.0f} | {len(groups)} | {self.hosted} | {comments} | {errors}"
        )


def main():
    writer.SETTLE_SECONDS = 0
    for role in ("AUTHOR", "COMMITTER"):
        os.environ.update({f"GIT_{role}_NAME": "perfbot", f"GIT_{role}_EMAIL": "perfbot@example.com"})
    print(
        "| Settings | Runner's hours | Idle again after | Minutes to a last push's status: median, most "
        "| Most minutes to a merge group's | Merged | Hosted minutes | New comments | Errors |"
    )
    for name in sys.argv[1:] or SCENARIOS:
        with tempfile.TemporaryDirectory() as folder:
            day = Day(Path(folder), SCENARIOS[name])
            day.live()
            print(f"| {name} | {day.row()} |", flush=True)


if __name__ == "__main__":
    main()
