"""The plan job: turns an event into a plan, on a hosted runner. It fetches commits, and never checks one out."""

import glob
import logging
import math
import posixpath
import re
from collections.abc import Iterator

from msgspec.structs import replace

from perfbot import api, settings
from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github import actions, machines
from perfbot.github.client import Client
from perfbot.github.comment.writer import PullComment
from perfbot.github.events import Event, Pull
from perfbot.github.jobs import artifact, measure
from perfbot.github.jobs.dispatch import DispatchInputs, parse_inputs
from perfbot.github.jobs.plan import BISECT_MINUTES, CommitPair, JobPlan, SkipReason, hand_over
from perfbot.history import backfill
from perfbot.settings import Settings
from perfbot.store import Store
from perfbot.store.branch import DataBranch

log = logging.getLogger(__name__)

# Beside the budget: the team's set-up, and each comparison's checkouts, builds and last round.
SET_UP_MINUTES = 60
MINUTES_BESIDE_BUDGET = 15


def queued_pull_request(branch: str) -> int:
    found = re.search(r"gh-readonly-queue/.+/pr-(\d+)-[0-9a-f]+\Z", branch)
    if not found:
        raise PerfbotError(f"{branch!r} is not a merge queue's branch, so its pull request is unknown.")
    return int(found[1])


class Planner:
    def __init__(self, repository: Repository, chosen: Settings, machine: str, default_branch: str) -> None:
        self.repository = repository
        self.settings = chosen
        self.options = chosen.github.for_machine(machine)
        self.machine = machine
        self.default_branch = default_branch

    def pull_request(self, pull: Pull, head: str) -> JobPlan:
        pair = self._against(pull.base.sha, head)
        return replace(self._of_pull("pull_request", pull, pair), skip=self._skip(pull, pair))

    def merge_group(self, pull: Pull, pair: CommitPair) -> JobPlan:
        skip = self.pull_request(pull, pull.head.sha).skip
        # Only someone with write access can put it in the queue, which approves it.
        return replace(
            self._of_pull("merge_group", pull, pair), skip=skip if skip and skip.state == "success" else None
        )

    def push(self, before: str | None, after: str) -> JobPlan:
        chain = self.chain_from(after)
        # After a force push, or on a new branch, nothing says which commits are new: take the newest.
        known = before in chain
        commits = chain[: chain.index(before)] if before and known else self._rewritten(before, chain)
        limit, notices = self.options.push_limit, []
        if len(commits) > limit:
            fill = f"{chain[min(len(commits), len(chain) - 1)][:12]}..{commits[limit][:12]}"
            notices.append(
                f"Only the newest {limit} of this push's {len(commits)} commits were measured (push_limit). "
                f"Fill in the rest with: perfbot github dispatch --backfill {fill}"
            )
        return replace(self.history("push", commits[:limit]), notices=tuple(notices))

    def history(self, source: settings.Event, commits: list[str]) -> JobPlan:
        pairs = tuple(self._with_parent(commit) for commit in commits)
        return replace(self._plan(source), pairs=pairs, branch=self.default_branch)

    def dispatch(self, inputs: DispatchInputs, pull: Pull | None) -> JobPlan:
        if inputs.backfill:
            plan = self.history("backfill", [])
        elif inputs.bisect:
            good, bad = inputs.bisect.split("..")
            pair = CommitPair(self._typed(good), self._typed(bad) if bad else self._default_chain()[0])
            plan = replace(self._plan("dispatch"), pairs=(pair,), bisect=True, shards=1, subset=None)
        else:
            tip = pull.base.sha if pull else self._default_chain()[0]
            usual = self.repository.resolve(pull.head.sha if pull else tip)
            head = self._typed(inputs.revision) if inputs.revision else usual
            base = self._typed(inputs.base) if inputs.base else tip
            pair = self._against(base, head)
            if pair.base == head:
                pair = CommitPair(base, head) if inputs.base else self._with_parent(head)
            plan = (
                self._of_pull("dispatch", pull, pair)
                if pull
                else replace(self._plan("dispatch"), pairs=(pair,))
            )
            if pull and not inputs.narrows:
                plan = replace(plan, subset=self.options.subset.of("pull_request"))
        plan = replace(
            plan,
            narrowed=inputs.narrows,
            keyword=inputs.filter,
            overrides=inputs.overrides(),
            trusted=plan.trusted
            and (plan.is_history or self._is_own(plan.pairs[0], None if inputs.base else pull)),
            variants=inputs.variants,
            budget=inputs.budget,
        )
        return self._backfill(plan, inputs.backfill) if inputs.backfill else plan

    def watches_label(self, name: str) -> bool:
        watched = (*(self.options.labels or ()), *(self.options.skip_labels or ()))
        return name.lower() in map(str.lower, watched)

    def chain_from(self, commit: str) -> list[str]:
        """A commit of the default branch and its first parents, newest first."""
        chain = self._default_chain()
        if commit not in chain:
            raise PerfbotError(
                f"{commit[:8]} is not on the first-parent chain of {self.default_branch}, so it has no "
                f"place in its history. `git log --first-parent {self.default_branch}` lists those that have."
            )
        return chain[chain.index(commit) :]

    def _plan(self, source: settings.Event) -> JobPlan:
        subset = self.options.subset.of(source)
        return JobPlan(machine=self.machine, source=source, shards=self.options.shards or 1, subset=subset)

    def _of_pull(self, source: settings.Event, pull: Pull, pair: CommitPair) -> JobPlan:
        # Not the name of its branch, which on a fork may well be "main".
        branch = f"pull/{pull.number}"
        return replace(
            self._plan(source),
            pairs=(pair,),
            branch=branch,
            pull_request=pull.number,
            trusted=not pull.is_fork,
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

    def _is_own(self, pair: CommitPair, pull: Pull | None) -> bool:
        """Whether both commits are on a branch or a tag. A fork's can be named by their ids too."""
        if pull and pull.head.sha == pair.head:
            return not pull.is_fork
        self._fetch_branches()
        return not self.repository.git(
            "rev-list", "-1", pair.base, pair.head, "--not", "--remotes=origin", "--tags"
        )

    def _fetch_branches(self) -> None:
        shallow = self.repository.git("rev-parse", "--is-shallow-repository") == "true"
        branches = ("+refs/heads/*:refs/remotes/origin/*", f"^refs/heads/{self.options.data_branch}")
        self.repository.call(
            "fetch", "--quiet", "--tags", *(["--unshallow"] if shallow else []), "origin", *branches
        )

    def _with_parent(self, commit: str) -> CommitPair:
        return CommitPair(self.repository.parent(commit) or commit, commit)

    def _default_chain(self) -> list[str]:
        tracking = f"refs/remotes/origin/{self.default_branch}"
        shallow = self.repository.git("rev-parse", "--is-shallow-repository") == "true"
        options = ["--quiet", "--no-tags", *(["--unshallow"] if shallow else [])]
        self.repository.git("fetch", *options, "origin", f"+refs/heads/{self.default_branch}:{tracking}")
        return self.repository.git("rev-list", "--first-parent", tracking).split()

    def _rewritten(self, before: str | None, chain: list[str]) -> list[str]:
        try:
            old = self.repository.resolve(before) if before and before.strip("0") else None
        except PerfbotError:
            old = None
        new = self.repository.git("rev-list", "--first-parent", chain[0], f"^{old}").split() if old else None
        return new or chain[: self.options.push_limit if new is None else 1]

    def _backfill(self, plan: JobPlan, text: str) -> JobPlan:
        """With the commits of the range that the data branch lacks."""
        old, new = backfill.ends(text)
        tip = self._default_chain()[0]
        commits = backfill.between(
            self.repository, old, self.chain_from(self.repository.resolve(new or tip))[0]
        )
        branch = DataBranch(self.repository, self.options.data_branch)
        branch.fetch()
        branch.receive(Store(self.repository.project), commits=set(commits))
        done = set(commits)
        for shard in range(1, plan.shards + 1):
            options = {**measure.options(plan, shard), "machine": self.machine, "benchmarks_from": "HEAD"}
            with api.open_job(self.repository.project, options) as job:
                done &= backfill.stored(job, commits)
        left, limit = (
            [commit for commit in reversed(commits) if commit not in done],
            self.options.backfill_limit,
        )
        if len(left) > limit:
            raise PerfbotError(
                f"That range has {len(left)} commits to measure, and backfill_limit is {limit}. "
                f"Start with {left[limit][:12]}..{left[0][:12]}, or raise the limit under [github]."
            )
        notices = (
            (f"Left out, as a backfill has measured them: {len(done)} of {len(commits)} commits.",)
            if done
            else ()
        )
        return replace(plan, pairs=tuple(map(self._with_parent, left)), notices=notices)

    def _skip(self, pull: Pull, pair: CommitPair) -> SkipReason | None:
        options, labels = self.options, {label.name.lower() for label in pull.labels}
        for label in options.skip_labels or ():
            if label.lower() in labels:
                return SkipReason("label", f"Skipped: the pull request has the label {label}.", label)
        if options.labels and labels.isdisjoint(map(str.lower, options.labels)):
            return SkipReason(
                "no label", f"Skipped: the pull request lacks the label {' or '.join(options.labels)}."
            )
        if (options.paths or options.ignore_paths) and not self._touches_measured_paths(pair):
            return SkipReason("paths", "Skipped: the pull request changes none of the measured paths.")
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
        # Whatever the paths say: otherwise deleting a benchmark or moving a pin would need nobody's acceptance.
        own = placed("literal", *self.settings.benchmark_paths, *self.settings.requirements)
        for name in (
            "perfbot.toml",
            "pyproject.toml",
            "setup.*",
            "*.lock",
            "*requirements*",
            "*constraints*",
        ):
            own += placed("glob", name, f"/{name}")
        diff = ("diff-tree", "-r", "--name-only", pair.base, pair.head, "--")
        return any(self.repository.git(*diff, *paths) for paths in (measured, own))


def run(machine: str) -> None:
    repository, event = machines.project_of(machine), actions.event(Event)
    planner = Planner(repository, settings.load(repository.project), machine, event.repository.default_branch)
    # Before its workflow is merged, a machine has none on the default branch.
    for name in planner.settings.github.machines.keys() - {machine}:
        machines.require(repository.root, name)
    with actions.git_credentials():
        plan = _plan(planner, event, actions.variable("GITHUB_EVENT_NAME"))
    if plan is None:
        log.info("This event changes nothing for %s, or a newer one has overtaken it.", machine)
        actions.set_outputs(measure=False, note=artifact.IDLE, shards=[1], minutes=1)
        return
    if not plan.skip:
        try:
            plan = replace(plan, accepted_outputs=tuple(_accepted_outputs(plan, event.repository.full_name)))
        except PerfbotError as error:
            log.warning("Measuring as if no change of output had been accepted. %s", error)
    minutes = (plan.budget or planner.settings.budget) / 60 + MINUTES_BESIDE_BUDGET
    hand_over(
        plan,
        measure=bool(plan.pairs) and not plan.skip,
        minutes=BISECT_MINUTES if plan.bisect else SET_UP_MINUTES + math.ceil(minutes * len(plan.pairs)),
        shards=plan.shards,
        trusted=plan.trusted,
        report=plan.source in ("dispatch", "backfill") and not plan.bisect,
    )
    actions.set_outputs(note=artifact.SKIPPED if plan.skip else "")
    pairs = ", ".join(f"{pair.head[:8]} against {pair.base[:8]}" for pair in plan.pairs) or "nothing"
    for line in (plan.skip.reason if plan.skip else f"To measure on {machine}: {pairs}.", *plan.notices):
        log.info("%s", line)


def _accepted_outputs(plan: JobPlan, repository: str) -> Iterator[str]:
    """`/perfbot accept-output` holds for one commit, and for what merging that commit makes of it."""
    client = Client(repository)
    for pair in plan.pairs if plan.pull_request or plan.source == "push" else ():
        is_merged = plan.source in ("push", "merge_group")
        for number in [plan.pull_request] if plan.pull_request else client.pulls_of(pair.head):
            seen = client.pull(number).head.sha if is_merged else pair.head
            if PullComment(client, number).read().output_accepted_by(plan.machine, seen):
                yield pair.head


def _plan(planner: Planner, event: Event, name: str) -> JobPlan | None:
    repository = event.repository.full_name
    if name == "pull_request" and event.pull_request:
        if event.label and not planner.watches_label(event.label.name):
            return None
        # As it is now: measuring an overtaken commit would cancel the newer commit's job.
        pull = Client(repository).pull(event.pull_request.number)
        is_current = pull.state == "open" and pull.head.sha == event.pull_request.head.sha
        return planner.pull_request(pull, pull.head.sha) if is_current else None
    if name == "merge_group" and (group := event.merge_group):
        pull = Client(repository).pull(queued_pull_request(group.head_ref))
        return planner.merge_group(pull, CommitPair(group.base_sha, group.head_sha))
    if name == "push" and event.after and event.ref == f"refs/heads/{planner.default_branch}":
        return planner.push(event.before, event.after)
    if name == "workflow_dispatch":
        inputs = parse_inputs(event.inputs or {})
        number = inputs.pull_request
        return planner.dispatch(inputs, Client(repository).pull(number) if number else None)
    raise PerfbotError(
        f"perfbot does not measure on this {name} event. Under `on:`, keep to pull_request, merge_group, "
        f"workflow_dispatch, schedule and pushes to {planner.default_branch}."
    )
