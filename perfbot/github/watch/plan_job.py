"""The watch's first job: decides on a hosted runner whether the measuring machine is needed at all."""

import logging
from datetime import datetime, timedelta, timezone

import msgspec

from perfbot import history, settings
from perfbot.git import Repository
from perfbot.github import actions, machines
from perfbot.github.events import Event
from perfbot.github.planner import Planner
from perfbot.github.watch import leads
from perfbot.store import Store
from perfbot.store.branch import DataBranch

log = logging.getLogger(__name__)

# Turning the watch on must not stir up pull requests that everyone has forgotten.
RECENT_DAYS = 30


def run(machine: str) -> None:
    repository, name = Repository.find(), actions.event(Event).repository.default_branch
    machines.require(repository.root, machine)
    chosen = settings.load(repository.root)
    branch = DataBranch(repository, chosen.github.data_branch)
    with actions.git_credentials():
        chain = Planner(repository, chosen, machine, name).chain_from(repository.resolve("HEAD"))[::-1]
        branch.fetch()
    branch.receive(Store(repository.root), commits=set(chain))
    since = datetime.now(timezone.utc).date() - timedelta(days=RECENT_DAYS)
    series = history.trend(repository.root, branch=chain[-1], since=since).series
    plan = leads.choose(machine, series, chain, branch.files, chosen)
    actions.set_outputs(measure=bool(plan.leads), plan=msgspec.to_builtins(plan))
    for lead in plan.leads:
        log.info("To confirm: %s..%s for %s.", lead.good[:8], lead.bad[:8], actions.one_line(lead.cases[0]))
    if not plan.leads:
        log.info("The history of %s has no new change point.", machine)
