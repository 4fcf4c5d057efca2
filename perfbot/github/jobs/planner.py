"""Turns an event into a plan. It fetches commits, and never checks one out."""

import glob
import hashlib
import itertools
import posixpath
import re

from msgspec.structs import replace

from perfbot import api, settings
from perfbot.errors import PerfbotError
from perfbot.github import actions, machines
from perfbot.github.events import Pull
from perfbot.github.jobs import measure
from perfbot.github.jobs.dispatch import DispatchInputs
from perfbot.github.jobs.hosted import HostedJob
from perfbot.github.jobs.plan import CommitPair, JobPlan, SkipReason
from perfbot.history import backfill
from perfbot.measure.workspace.project import REQUIREMENT_FILES
from perfbot.store import Store

# Whatever `paths` says: otherwise moving a pin would need nobody's acceptance.
ALWAYS_MEASURED = (
    *(
        "perfbot.toml",
        "pyproject.toml",
        "setup.*",
        "*.lock",
        "Pipfile",
        ".python-version",
        "uv.toml",
        "pip.conf",
    ),
    *("pylock*.toml", "*environment*.y*ml", "conda*.y*ml", *REQUIREMENT_FILES),
)


def backfill_notice(cause: str, base: str, head: str) -> str:
    return f"{cause} Fill in the rest with: perfbot github dispatch --backfill {base[:12]}..{head[:12]}"


class Planner(HostedJob):
    def pull_request(self, pull: Pull, head: str) -> JobPlan:
        pair = self._against(pull.base.sha, head)
        return replace(self._of_pull("pull_request", pull, pair), skip=self._skip(pull, pair))

    def merge_group(self, branch: str, pair: CommitPair) -> JobPlan:
        number = re.search(r"gh-readonly-queue/.+/pr-(\d+)-[0-9a-f]+\Z", branch)
        if not number:
            raise PerfbotError(f"{branch!r} is not a merge queue's branch, so its pull request is unknown.")
        pull = self.client.pull(int(number[1]))
        skip = self.pull_request(pull, pull.head.sha).skip
        # Only someone with write access can put it in the queue, which approves it.
        if skip and skip.state != "success":
            skip = None
        own = self.client.status(pull.head.sha, self.context) if self.options.merge_queue == "reuse" else None
        if own and own.state in ("success", "failure"):
            skip = SkipReason("reuse", f"As on the pull request: {own.description}", own.state)
        plan = self._of_pull("merge_group", pull, pair)
        return replace(plan, skip=skip, ref=f"refs/heads/{number[0]}", group=f"queue-{pull.number}")

    def push(self, branch: str, before: str, after: str) -> JobPlan:
        """Plan what a branch's history lacks up to `after`: each commit, or one comparison across them all."""
        if branch not in self.branches():
            raise PerfbotError(
                f"{branch} has no history. Add it to `branches` under [github], or take it out of `on:`."
            )
        chain = self.chain_from(after, branch)
        self.data.fetch()
        stored = self.data.history(self.machine)
        plan = replace(self._plan("push"), branch=branch)
        if self.options.push in ("newest", "nightly"):
            base = next((commit for commit in chain[1:] if commit in stored), None)
            plan = replace(plan, pairs=(CommitPair(base, after) if base else self._with_parent(after),))
            if self.options.push == "newest":
                plan = replace(plan, ref=f"refs/heads/{branch}", group=f"push-{branch}")
            return plan
        covered = stored.keys() | self._other_pushes(branch, before)
        # A push that was lost, or that started no run, has left a hole behind this one.
        count = next((index for index, commit in enumerate(chain) if index and commit in covered), None)
        count = count or self._pushed(before, after) or len(chain[: self.options.push_limit])
        limit = self.options.push_limit
        if count > limit:
            cause = f"Only the newest {limit} of {count} new commits were measured (push_limit)."
            plan = replace(plan, notices=(backfill_notice(cause, chain[: count + 1][-1], chain[limit]),))
        return replace(plan, pairs=tuple(map(self._with_parent, chain[: min(count, limit)])))

    def nightly(self, branch: str) -> JobPlan:
        tip = self.chain(branch)[0]
        plan = self.push(branch, f"{tip}^", tip)
        return replace(plan, nightly=True, pairs=() if tip in self.data.history(self.machine) else plan.pairs)

    def dispatch(self, inputs: DispatchInputs) -> JobPlan:
        pull = self.client.pull(inputs.pull_request) if inputs.pull_request else None
        plan = self._plan("backfill" if inputs.backfill else "dispatch")
        if not inputs.backfill:
            pair = self._asked_for(inputs, pull)
            plan = self._of_pull("dispatch", pull, pair) if pull else replace(plan, pairs=(pair,))
            if not pull or pull.head.sha != pair.head:
                plan = replace(plan, ref=None)
            # A fork's commits can be named by their ids too.
            if inputs.base or not plan.ref:
                plan = replace(plan, trusted=plan.trusted and self._is_own(pair))
        if inputs.bisect:
            plan = replace(plan, bisect=True, shards=1, subset=None)
        if pull and not inputs.narrows:
            plan = replace(plan, subset=self.options.subset.of("pull_request"))
        if inputs.narrows or not plan.ref:
            # It is not the check of a pull request's head, so only the same request replaces it.
            plan = replace(plan, group=hashlib.sha256(repr((inputs, plan.pairs)).encode()).hexdigest()[:16])
        plan = replace(
            plan,
            narrowed=inputs.narrows,
            keyword=inputs.filter,
            overrides=inputs.overrides(),
            variants=inputs.variants,
            budget=inputs.budget,
        )
        return self._backfill(plan, inputs.backfill) if inputs.backfill else plan

    def _asked_for(self, inputs: DispatchInputs, pull: Pull | None) -> CommitPair:
        tip = pull.base.sha if pull else self.chain(self.default_branch)[0]
        if inputs.bisect:
            good, bad = inputs.bisect.split("..")
            return CommitPair(self._typed(good), self._typed(bad or tip))
        head = self._typed(inputs.revision or (pull.head.sha if pull else tip))
        base = self._typed(inputs.base or tip)
        pair = self._against(base, head)
        if pair.base != head:
            return pair
        return CommitPair(base, head) if inputs.base else self._with_parent(head)

    def _plan(self, source: settings.Event) -> JobPlan:
        subset = self.options.subset.of(source)
        return JobPlan(machine=self.machine, source=source, shards=self.options.shards or 1, subset=subset)

    def _of_pull(self, source: settings.Event, pull: Pull, pair: CommitPair) -> JobPlan:
        return replace(
            self._plan(source),
            pairs=(pair,),
            # Not the name of its branch, which on a fork may well be "main".
            branch=f"pull/{pull.number}",
            pull_request=pull.number,
            trusted=not pull.is_fork,
            ref=f"refs/pull/{pull.number}/head",
            group=str(pull.number),
        )

    def _against(self, base: str, head: str) -> CommitPair:
        base, head = self.repository.resolve(base), self.repository.resolve(head)
        return CommitPair(self.repository.merge_base(base, head), head)

    def _typed(self, revision: str) -> str:
        try:
            return self.repository.resolve(revision)
        except PerfbotError:
            # An abbreviated id cannot be fetched, only found among what is here.
            self._fetch_branches()
            return self.repository.resolve(revision)

    def _is_own(self, pair: CommitPair) -> bool:
        """Whether both commits are on a branch or a tag."""
        self._fetch_branches()
        return not self.repository.git(
            "rev-list", "-1", pair.base, pair.head, "--not", "--remotes=origin", "--tags"
        )

    def _fetch_branches(self) -> None:
        branches = ("+refs/heads/*:refs/remotes/origin/*", f"^refs/heads/{self.data.name}")
        actions.fetch_whole(self.repository, "--tags", *branches)

    def _with_parent(self, commit: str) -> CommitPair:
        return CommitPair(self.repository.parent(commit) or commit, commit)

    def _pushed(self, before: str, after: str) -> int:
        """Return how many commits the push brought, or 0 on a new branch, where nothing says."""
        try:
            old = self.repository.resolve(before)
        except PerfbotError:
            return 0
        return int(self.repository.git("rev-list", "--first-parent", "--count", after, f"^{old}")) or 1

    def _other_pushes(self, branch: str, before: str) -> set[str]:
        """Return the heads of the pushes whose runs are under way or have succeeded."""
        try:
            runs = list(itertools.islice(self.client.runs(event="push", branch=branch), 300))
        except PerfbotError:
            # Without the permission to ask, filling holes would measure every waiting push again.
            return {before}
        own = (run for run in runs if machines.of_workflow(run.path) == self.machine)
        return {run.head_sha for run in own if run.conclusion in (None, "success")}

    def _backfill(self, plan: JobPlan, text: str) -> JobPlan:
        """With the commits of the range that the data branch lacks."""
        old, new = backfill.ends(text)
        chains = {branch: self.chain(branch) for branch in self.branches()}
        tip = self.repository.resolve(new or chains[self.default_branch][0])
        branch = next((name for name in chains if tip in chains[name]), self.default_branch)
        commits = backfill.between(self.repository, old, self.chain_from(tip, branch)[0])
        self.data.fetch()
        self.data.receive(Store(self.repository.project), commits=set(commits))
        done = set(commits)
        for shard in range(1, plan.shards + 1):
            options = {**measure.options(plan, shard), "machine": self.machine, "benchmarks_from": "HEAD"}
            with api.open_job(self.repository.project, options) as job:
                done &= backfill.stored(job, commits)
        left = [commit for commit in reversed(commits) if commit not in done]
        limit = self.options.backfill_limit
        if len(left) > limit:
            raise PerfbotError(
                f"That range has {len(left)} commits to measure, and backfill_limit is {limit}. "
                f"Start with {left[limit][:12]}..{left[0][:12]}, or raise the limit under [github]."
            )
        notice = f"Left out, as a backfill has measured them: {len(done)} of {len(commits)} commits."
        pairs = tuple(map(self._with_parent, left))
        return replace(plan, branch=branch, pairs=pairs, notices=(notice,) if done else ())

    def _skip(self, pull: Pull, pair: CommitPair) -> SkipReason | None:
        options, labels = self.options, {label.name.lower() for label in pull.labels}
        for label in options.skip_labels or ():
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
        def placed(magic: str, *paths: str) -> list[str]:
            prefix = str(self.repository.prefix)
            prefix = glob.escape(prefix) if "glob" in magic else prefix
            return [
                f":({magic}){posixpath.normpath(posixpath.join(prefix, one)).lstrip('/')}" for one in paths
            ]

        measured = placed("glob", *(self.options.paths or ["/**"]))
        measured += placed("glob,exclude", *(self.options.ignore_paths or ()))
        own = placed("literal", *self.settings.benchmark_paths, *self.settings.requirements)
        own += placed("glob", *ALWAYS_MEASURED, *(f"/{name}" for name in ALWAYS_MEASURED))
        diff = ("diff-tree", "-r", "--name-only", pair.base, pair.head, "--")
        return any(self.repository.git(*diff, *paths) for paths in (measured, own))
