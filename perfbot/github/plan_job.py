"""The plan job: decides on a hosted runner whether the measuring machine is needed at all."""

import logging
import math

import msgspec

from perfbot import settings
from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github import actions, artifact, dispatch, machines
from perfbot.github.api import Api
from perfbot.github.events import Event
from perfbot.github.plan import Pair, Plan
from perfbot.github.planner import Planner, queued_pull_request

log = logging.getLogger(__name__)

# Beside the budget: the team's set-up, and each comparison's checkouts, builds and last round.
SET_UP_MINUTES = 60
MINUTES_BESIDE_BUDGET = 15


def run(machine: str) -> None:
    repository, event = Repository.find(), actions.event(Event)
    planner = Planner(repository, settings.load(repository.root), machine, event.repository.default_branch)
    # Before its workflow is merged, a machine has none on the default branch.
    for name in planner.settings.github.machines.keys() - {machine}:
        machines.require(repository.root, name)
    with actions.git_credentials():
        plan = _plan(planner, event, actions.variable("GITHUB_EVENT_NAME"))
    if plan is None:
        log.info("This event changes nothing for %s, or a newer one has overtaken it.", machine)
        actions.set_outputs(measure=False, note=artifact.IDLE, shards=[1], minutes=1)
        return
    minutes = (plan.budget or planner.settings.budget) / 60 + MINUTES_BESIDE_BUDGET
    actions.set_outputs(
        measure=bool(plan.pairs) and not plan.skip,
        note=artifact.SKIPPED if plan.skip else "",
        shards=list(range(1, plan.shards + 1)),
        minutes=SET_UP_MINUTES + math.ceil(minutes * len(plan.pairs)),
        plan=msgspec.to_builtins(plan),
    )
    pairs = ", ".join(f"{pair.head[:8]} against {pair.base[:8]}" for pair in plan.pairs)
    for line in (plan.skip.reason if plan.skip else f"To measure on {machine}: {pairs}.", *plan.notices):
        log.info("%s", actions.one_line(line))


def _plan(planner: Planner, event: Event, name: str) -> Plan | None:
    repository = event.repository.full_name
    if name == "pull_request" and event.pull_request:
        if event.label and not planner.watches_label(event.label.name):
            return None
        # As it is now: measuring an overtaken commit would cancel the newer commit's job.
        pull = Api(repository).pull(event.pull_request.number)
        is_current = pull.state == "open" and pull.head.sha == event.pull_request.head.sha
        return planner.pull_request(pull, pull.head.sha) if is_current else None
    if name == "merge_group" and (group := event.merge_group):
        pull = Api(repository).pull(queued_pull_request(group.head_ref))
        return planner.merge_group(pull, Pair(group.base_sha, group.head_sha))
    if name == "push" and event.after and event.ref == f"refs/heads/{planner.default_branch}":
        return planner.push(event.before, event.after)
    if name == "workflow_dispatch":
        inputs = dispatch.parse_inputs(event.inputs or {})
        number = inputs.pull_request
        return planner.dispatch(inputs, Api(repository).pull(number) if number else None)
    raise PerfbotError(
        f"perfbot does not measure on this {name} event. Under `on:`, keep to pull_request, merge_group, "
        f"workflow_dispatch and pushes to {planner.default_branch}."
    )
