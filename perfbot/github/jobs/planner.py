"""Turns an event into a plan. It fetches commits, and never checks one out."""

import hashlib
import itertools
import posixpath
import re
import shlex

from perfbot import api, settings
from perfbot.errors import PerfbotError
from perfbot.github import actions, machines
from perfbot.github.events import Pull
from perfbot.github.jobs.dispatch import DispatchInputs
from perfbot.github.jobs.hosted import HostedJob
from perfbot.github.jobs.plan import STACK_OPTIONS, CommitPair, JobPlan, SkipReason
from perfbot.history import backfill
from perfbot.measure.workspace.project import REQUIREMENT_FILES

# Whatever `paths` says: otherwise moving a pin would need nobody's acceptance.
ALWAYS_MEASURED = (
    "perfbot.toml",
    "pyproject.toml",
    "setup.*",
    "*.lock",
    "Pipfile",
    ".python-version",
    "uv.toml",
    "pip.conf",
    "pylock*.toml",
    "*environment*.y*ml",
    "conda*.y*ml",
    *REQUIREMENT_FILES,
)


def backfill_notice(cause: str, base: str, head: str) -> str:
    return f"{cause} Fill in the rest with: perfbot github dispatch --backfill {base[:12]}..{head[:12]}"


class Planner(HostedJob):
    def pull_request(self, pull: Pull, head: str) -> JobPlan:
        pair = self._against(pull.base.sha, head)
        plan = self._plan("pull_request", pair, pull)
        plan.skip = self._skip(pull, pair)
        return plan

    def merge_group(self, branch: str, pair: CommitPair) -> JobPlan:
        number = re.search(r"gh-readonly-queue/.+/pr-(\d+)-[0-9a-f]+\Z", branch)
        if not number:
            raise PerfbotError(f"{branch!r} is not a merge queue's branch, so its pull request is unknown.")
        pull = self.client.pull(int(number[1]))
        plan = self._plan("merge_group", pair, pull)
        plan.ref = f"refs/heads/{number[0]}"
        plan.group = f"queue-{pull.number}"
        skip = self.pull_request(pull, pull.head.sha).skip
        # Only someone with write access can put it in the queue, which approves it.
        if skip and skip.state == "success":
            plan.skip = skip
        own = self.client.status(pull.head.sha, self.context) if self.options.merge_queue == "reuse" else None
        if own and own.state in ("success", "failure"):
            plan.skip = SkipReason("reuse", f"As on the pull request: {own.description}", own.state)
        return plan

    def push(self, branch: str, after: str, before: str | None = None) -> JobPlan:
        """Plan what a branch's history lacks up to `after`: each commit, or one comparison across them all."""
        if branch not in self.branches():
            raise PerfbotError(
                f"{branch} has no history. Add it to `branches` under [github], or take it out of `on:`."
            )
        chain = self.chain_from(after, branch)
        earlier = chain[1:]
        self.data.fetch()
        stored = self.data.history(self.machine)
        pair = self._with_parent(after)
        plan = self._plan("push", pair)
        plan.branch = branch
        if self.options.push == "newest":
            plan.ref = f"refs/heads/{branch}"
            plan.group = f"push-{branch}"
        if self.options.push != "each":
            plan.pairs = (
                CommitPair(next((commit for commit in earlier if commit in stored), pair.base), after),
            )
            return plan
        # A push that was lost, or that started no run, has left a hole behind this one. Where a branch has no
        # history yet, it starts with this push's commits.
        before = before or pair.base
        covered = stored | self._other_pushes(branch, before)
        last = next((commit for commit in earlier if commit in covered), before)
        limit = self.settings.github.push_limit
        count = chain.index(last) if last in earlier else limit
        if count > limit:
            cause = f"Only the newest {limit} of {count} new commits were measured (push_limit)."
            plan.notices = (backfill_notice(cause, last, chain[limit]),)
        plan.pairs = tuple(map(self._with_parent, chain[: min(count, limit)]))
        return plan

    def nightly_push(self, branch: str) -> JobPlan:
        tip = self.chain(branch)[0]
        plan = self.push(branch, tip)
        if tip in self.data.history(self.machine):
            plan.pairs = ()
        return plan

    def nightly_with(self, branch: str) -> JobPlan:
        if not self.options.nightly_with:
            raise PerfbotError(f"{self.machine} has no `nightly_with`. Set it under [github].")
        return self.dispatch(DispatchInputs(revision=branch, head_with=shlex.join(self.options.nightly_with)))

    def dispatch(self, inputs: DispatchInputs) -> JobPlan:
        # An abbreviated id cannot be fetched, only found among what is here.
        branches = ("+refs/heads/*:refs/remotes/origin/*", f"^refs/heads/{self.data.name}")
        actions.fetch_whole(self.repository, "--tags", *branches)
        pull = self.client.pull(inputs.pull_request) if inputs.pull_request else None
        pair = None if inputs.backfill else self._asked_for(inputs, pull)
        plan = self._plan("dispatch" if pair else "backfill", pair, pull)
        plan.narrowed = inputs.narrows
        plan.options.update(inputs.changes(), budget=inputs.budget)
        if not pair:
            self._backfill(plan, inputs.backfill)
        elif inputs.base or not pull or pull.head.sha != pair.head:
            # A fork's commits can be named by their ids too.
            plan.trusted = plan.trusted and self._is_own(pair)
        if pull and plan.pairs[0].head != pull.head.sha:
            plan.ref = None
        if inputs.bisect:
            plan.bisect = True
            plan.shards = 1
            plan.options["subset"] = None
        if plan.is_check:
            plan.options["subset"] = self.options.subset_for("pull_request")
        if plan.narrowed or not plan.ref:
            # It is not the check of a pull request's head, so only the same request replaces it.
            plan.group = hashlib.sha256(repr((inputs, plan.pairs)).encode()).hexdigest()[:16]
        return plan

    def _asked_for(self, inputs: DispatchInputs, pull: Pull | None) -> CommitPair:
        resolve = self.repository.resolve
        tip = pull.base.sha if pull else f"refs/remotes/origin/{self.default_branch}"
        if inputs.bisect:
            good, bad = backfill.ends(inputs.bisect)
            return CommitPair(resolve(good), resolve(bad or tip))
        head = resolve(inputs.revision or (pull.head.sha if pull else tip))
        if STACK_OPTIONS & inputs.changes().keys() and not (pull or inputs.base):
            return CommitPair(head, head)
        pair = self._against(inputs.base or tip, head)
        if pair.base != head:
            return pair
        return CommitPair(resolve(inputs.base), head) if inputs.base else self._with_parent(head)

    def _plan(self, source: settings.Event, pair: CommitPair | None, pull: Pull | None = None) -> JobPlan:
        plan = JobPlan(
            machine=self.machine, source=source, pairs=(pair,) if pair else (), shards=self.options.shards
        )
        plan.options["subset"] = self.options.subset_for(source)
        if pull:
            plan.pull_request = pull.number
            # This is not the name of its branch, which on a fork may well be "main".
            plan.branch = f"pull/{pull.number}"
            plan.trusted = not pull.is_fork
            plan.ref = f"refs/pull/{pull.number}/head"
            plan.group = str(pull.number)
        return plan

    def _against(self, base: str, head: str) -> CommitPair:
        base, head = self.repository.resolve(base), self.repository.resolve(head)
        return CommitPair(self.repository.merge_base(base, head), head)

    def _is_own(self, pair: CommitPair) -> bool:
        """Whether both commits are on a fetched branch or a tag."""
        return not self.repository.git(
            "rev-list", "-1", pair.base, pair.head, "--not", "--remotes=origin", "--tags"
        )

    def _with_parent(self, commit: str) -> CommitPair:
        return CommitPair(self.repository.parent(commit) or commit, commit)

    def _other_pushes(self, branch: str, before: str) -> set[str]:
        """Return the heads of the pushes whose runs are under way or have succeeded."""
        try:
            runs = list(itertools.islice(self.client.runs(event="push", branch=branch), 300))
        except PerfbotError:
            # Without the permission to ask, filling holes would measure every waiting push again.
            return {before}
        own = (run for run in runs if machines.of_workflow(run.path) == self.machine)
        return {run.head_sha for run in own if run.conclusion in (None, "success")}

    def _backfill(self, plan: JobPlan, text: str) -> None:
        """Give the plan the commits of the range that the data branch lacks."""
        old, new = backfill.ends(text)
        tip = self.repository.resolve(new or f"refs/remotes/origin/{self.default_branch}")
        plan.branch = next((name for name in self.branches() if tip in self.chain(name)), self.default_branch)
        commits = backfill.between(self.repository, old, self.chain_from(tip, plan.branch)[0])
        self.receive(commits)
        plan.options["benchmarks_from"] = "HEAD"
        done = set(commits)
        for shard in range(1, plan.shards + 1):
            with api.open_job(self.repository.project, plan.options_of(shard)) as job:
                done &= backfill.stored(job, commits)
        left = [commit for commit in reversed(commits) if commit not in done]
        limit = self.settings.github.backfill_limit
        if len(left) > limit:
            raise PerfbotError(
                f"That range has {len(left)} commits to measure, and backfill_limit is {limit}. "
                f"Start with {left[limit][:12]}..{left[0][:12]}, or raise the limit under [github]."
            )
        plan.pairs = tuple(map(self._with_parent, left))
        if done:
            plan.notices = (
                f"Left out, as a backfill has measured them: {len(done)} of {len(commits)} commits.",
            )

    def _skip(self, pull: Pull, pair: CommitPair) -> SkipReason | None:
        options = self.options
        labels = {label.name.lower() for label in pull.labels}
        for label in options.skip_labels:
            if label.lower() in labels:
                return SkipReason(
                    "label", f"Skipped: the pull request has the label {label}.", "success", label
                )
        if options.labels and labels.isdisjoint(map(str.lower, options.labels)):
            reason = f"Skipped: the pull request lacks the label {' or '.join(options.labels)}."
            return SkipReason("no label", reason, "success")
        if (options.paths or options.ignore_paths) and not self._touches_measured_paths(pair):
            return SkipReason(
                "paths", "Skipped: the pull request changes none of the measured paths.", "success"
            )
        if pull.draft and not options.drafts and not options.labels:
            return SkipReason("draft", "Skipped for now: a draft is measured when it is ready for review.")
        if pull.is_fork and not machines.is_hosted(self.repository.root, self.machine):
            return SkipReason(
                "approval",
                "Waiting: a fork's commit runs here once someone with write access comments /perfbot run.",
            )
        return None

    def _touches_measured_paths(self, pair: CommitPair) -> bool:
        def pathspecs(magic: str, *paths: str) -> list[str]:
            """Git runs in the project's folder, and a path with a leading slash starts at the repository's root."""
            return [
                f":({magic},top){path[1:]}" if path.startswith("/") else f":({magic}){path}"
                # To git, a glob that ends in a slash matches no file.
                for path in map(posixpath.normpath, paths)
            ]

        measured = pathspecs("glob", *(self.options.paths or ["/**"]))
        measured += pathspecs("glob,exclude", *self.options.ignore_paths)
        own = pathspecs("literal", *self.settings.benchmark_paths, *self.settings.requirements)
        own += pathspecs("glob", *ALWAYS_MEASURED) + pathspecs("glob,top", *ALWAYS_MEASURED)
        diff = (
            "-C",
            str(self.repository.project),
            "diff-tree",
            "-r",
            "--name-only",
            pair.base,
            pair.head,
            "--",
        )
        return any(self.repository.git(*diff, *paths) for paths in (measured, own))
