"""The plan job: says what the machine is to measure, for how long at most, and which older job is to end."""

import logging
import math
from collections.abc import Iterator

from perfbot.errors import PerfbotError
from perfbot.github import actions, machines
from perfbot.github.comment.document import OUTPUT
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
        for sentence in self.missing_triggers:
            log.warning("%s", sentence)
            actions.add_summary(sentence)
        plan = self._plan_of_event(name)
        # A merge group that has been rebuilt, or an older push, must not cancel its successor's job.
        if plan and (plan.source not in ("merge_group", "push") or not plan.is_overtaken(self.repository)):
            self._hand_over(plan, name in ("workflow_dispatch", "schedule"))
        else:
            log.info("This event changes nothing for %s, or a newer one has overtaken it.", self.machine)
            # GitHub reads the time limit and the shards even for a job that it skips.
            actions.set_outputs(measure=False, note=artifact.IDLE, minutes=1)
        actions.set_outputs(shards=list(range(1, (plan or self.options).shards + 1)))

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
        if inputs.nightly:
            task = self.nightly_push if inputs.nightly == "push" else self.nightly_with
            plan = task(inputs.revision or self.default_branch)
            plan.nightly = inputs.nightly
            return plan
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
                actions.set_outputs(stop=f"queue-{seen.number}")
            return None
        pull = self.client.pull(seen.number)
        if pull.state != "open":
            actions.set_outputs(stop=pull.number)
            return None
        if pull.head.sha != seen.head.sha:
            return None
        plan = self.pull_request(pull, pull.head.sha)
        # A commit that has been approved stays so, until the next push.
        if plan.skip and action != "opened" and (plan.skip.kind != "approval" or action == "synchronize"):
            actions.set_outputs(stop=pull.number)
        return plan

    def _hand_over(self, plan: JobPlan, is_dispatch: bool) -> None:
        due = bool(plan.pairs) and not plan.skip
        minutes = (plan.options.get("budget") or self.settings.budget) / 60 + MINUTES_BESIDE_BUDGET
        if due:
            if plan.is_check or plan.source == "merge_group":
                # A fork's run cannot write. The report job then does this.
                with actions.optional("The status is not yet pending."):
                    self.set_pending(plan.pairs[0].head, actions.run_url())
            with actions.optional("Measuring as if no change of output had been accepted."):
                plan.accepted_outputs = tuple(self._accepted_outputs(plan))
        actions.set_outputs(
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
        for pair in plan.pairs:
            pulls = [self.client.pull(plan.pull_request)] if plan.pull_request else []
            for pull in self.merged_pulls(pair) if plan.source == "push" else pulls:
                seen = pull.head.sha if plan.source in ("push", "merge_group") else pair.head
                if self.comment(pull.number).read().accepted_by(self.machine, seen, OUTPUT):
                    yield pair.head
