"""The plan job: says what the machine is to measure, for how long at most, and which older job is to end."""

import contextlib
import logging
import math
from collections.abc import Iterator

from perfbot.errors import PerfbotError
from perfbot.github import actions, machines
from perfbot.github.events import Pull
from perfbot.github.jobs import artifact, leads
from perfbot.github.jobs.dispatch import parse_inputs
from perfbot.github.jobs.plan import CommitPair, JobPlan
from perfbot.github.jobs.planner import Planner

log = logging.getLogger(__name__)

# A comparison ends by itself, so the job's time limit only has to be ample. Beside the budgets it allows for the
# team's set-up, and for each comparison's checkouts, installs and cold compiles.
SET_UP_MINUTES = 60
MINUTES_BESIDE_BUDGET = 120
BISECT_MINUTES = 360


class PlanJob(Planner):
    def run(self) -> None:
        name = actions.variable("GITHUB_EVENT_NAME")
        # Before its workflow is merged, a machine has none on the default branch.
        machines.require(self.repository.root, *self.settings.github.machines.keys() - {self.machine})
        for sentence in machines.missing_triggers(self.repository.root, self.machine, self.options):
            log.warning("%s", sentence)
            actions.add_summary(sentence)
        # GitHub reads the shards and the time limit even for a job that it skips.
        self.outputs: dict[str, object] = {"measure": False, "note": artifact.IDLE, "minutes": 1}
        plan = self._plan_of_event(name)
        # A merge group that has been rebuilt, or an older push, must not cancel its successor's job.
        if plan and (plan.source not in ("merge_group", "push") or not plan.is_overtaken(self.repository)):
            self._hand_over(plan, name in ("workflow_dispatch", "schedule"))
        else:
            log.info("This event changes nothing for %s, or a newer one has overtaken it.", self.machine)
        actions.set_outputs(**self.outputs, shards=list(range(1, (plan or self.options).shards + 1)))

    def _plan_of_event(self, name: str) -> JobPlan | None:
        event = self.event
        if name == "pull_request" and event.pull_request:
            return self._plan_of_pull(event.pull_request)
        if group := event.merge_group:
            return self.merge_group(group.head_ref, CommitPair(group.base_sha, group.head_sha))
        if name == "push":
            # A deleted branch has a head of zeros.
            if self.options.push == "nightly" or not event.after.strip("0"):
                return None
            return self.push(event.ref.removeprefix("refs/heads/"), event.after, event.before)
        inputs = parse_inputs(event.inputs or {})
        if name == "schedule" or inputs.nightly == "watch":
            return leads.plan(self)
        if inputs.nightly == "push":
            return self.nightly(inputs.revision or self.default_branch)
        if name == "workflow_dispatch":
            return self.dispatch(inputs)
        raise PerfbotError(
            f"perfbot does not measure on this {name} event. Under `on:`, keep to pull_request, merge_group, "
            "push and workflow_dispatch."
        )

    def _plan_of_pull(self, seen: Pull) -> JobPlan | None:
        """Plan for the pull request as it is now: measuring an overtaken commit would end the newer one's job."""
        action, label = self.event.action, self.event.label
        watched = self.options.labels + self.options.skip_labels
        if label and label.name.lower() not in map(str.lower, watched):
            return None
        if action == "dequeued":
            # It may be back in the queue by now.
            if not self.repository.git(
                "ls-remote", "origin", f"refs/heads/gh-readonly-queue/*/pr-{seen.number}-*"
            ):
                self.outputs.update(stop=f"queue-{seen.number}")
            return None
        pull = self.client.pull(seen.number)
        if pull.state != "open":
            self.outputs.update(stop=pull.number)
        if pull.state != "open" or pull.head.sha != seen.head.sha:
            return None
        plan = self.pull_request(pull, pull.head.sha)
        # A commit that has been approved stays so, until the next push.
        if plan.skip and action != "opened" and (plan.skip.kind != "approval" or action == "synchronize"):
            self.outputs.update(stop=pull.number)
        return plan

    def _hand_over(self, plan: JobPlan, is_dispatch: bool) -> None:
        due = bool(plan.pairs) and not plan.skip
        minutes = (plan.options.get("budget") or self.settings.budget) / 60 + MINUTES_BESIDE_BUDGET
        if due:
            if plan.is_check or plan.source == "merge_group":
                # A fork's run cannot write. The report job then does this.
                with _optional("The status is not yet pending."):
                    self.set_pending(plan.pairs[0].head, actions.run_url())
            with _optional("Measuring as if no change of output had been accepted."):
                plan.accepted_outputs = tuple(self._accepted_outputs(plan))
        self.outputs.update(
            plan=plan,
            measure=due,
            note=artifact.SKIPPED if plan.skip else "",
            minutes=BISECT_MINUTES if plan.bisect else SET_UP_MINUTES + math.ceil(minutes * len(plan.pairs)),
            trusted=plan.trusted,
            group=plan.group,
            # No `workflow_run` follows a run that a workflow dispatched.
            report=is_dispatch and due and (bool(plan.leads) or not plan.bisect),
        )
        pairs = ", ".join(f"{pair.head[:8]} against {pair.base[:8]}" for pair in plan.pairs) or "nothing"
        summary = plan.skip.reason if plan.skip else f"To measure on {self.machine}: {pairs}."
        log.info("%s", "\n".join([summary, *plan.notices]))

    def _accepted_outputs(self, plan: JobPlan) -> Iterator[str]:
        """`/perfbot accept-output` holds for one commit, and for what merging that commit makes of it."""
        for pair in plan.pairs if plan.pull_request or plan.source == "push" else ():
            for pull in (
                [self.client.pull(plan.pull_request)] if plan.pull_request else self.merged_pulls(pair)
            ):
                seen = pull.head.sha if plan.source in ("push", "merge_group") else pair.head
                if self.comment(pull.number).read().output_accepted_by(self.machine, seen):
                    yield pair.head


@contextlib.contextmanager
def _optional(consequence: str) -> Iterator[None]:
    try:
        yield
    except PerfbotError as error:
        log.warning("%s %s", consequence, error)
