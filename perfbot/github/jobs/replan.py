"""The plan of a run that has ended, from GitHub's word and never from the run's own.

The event leaves three things open: which of a branch's pull requests it was, what a push's history lacked, and a
merge group's base. The artifact's claim may choose only among answers that GitHub and git allow.
"""

from perfbot.errors import PerfbotError
from perfbot.github.events import WorkflowRun
from perfbot.github.jobs.artifact import Refused
from perfbot.github.jobs.plan import CommitPair, JobPlan, SkipReason
from perfbot.github.jobs.planner import Planner

MOVED = SkipReason(
    "moved", "The base moved while this commit was measured. Comment /perfbot run to measure again."
)


def plan_again(run: WorkflowRun, planner: Planner, claim: JobPlan | None) -> JobPlan:
    repository = planner.repository
    origin = run.head_repository.full_name if run.head_repository else ""
    branch = run.head_branch or ""
    head = repository.resolve(run.head_sha)
    claimed = claim.pairs if claim else ()

    def is_ancestor(base: str) -> bool:
        return base != head and repository.merge_base(repository.resolve(base), head) == base

    if run.event == "pull_request":
        # A closed pull request with another head is an earlier use of the same branch.
        pulls = planner.client.pulls_from(origin, branch) if origin else []
        pulls = [pull for pull in pulls if pull.state == "open" or pull.head.sha == head]
        if not pulls:
            raise PerfbotError(f"No pull request has {head[:8]} of {branch!r} any more: nothing to report.")
        number = claim.pull_request if claim else None
        pull = min(pulls, key=lambda pull: (pull.number != number, pull.state != "open", -pull.number))
        plan = planner.pull_request(pull, head)
        if claimed and claimed != plan.pairs and claimed[0].head == head and is_ancestor(claimed[0].base):
            plan.skip = plan.skip or MOVED
    elif origin.lower() != planner.client.name.lower():
        raise PerfbotError(f"A {run.event} event of another repository started this run: nothing to report.")
    elif run.event == "merge_group":
        base = claimed[0].base if claimed else repository.resolve(f"{head}^")
        if not is_ancestor(base):
            raise Refused("it claims another commit")
        plan = planner.merge_group(branch, CommitPair(base, head))
    elif run.event == "push":
        plan = planner.push(branch, head)
        chain = planner.chain_from(head, branch)
        heads = [pair.head for pair in claimed]
        if claim and heads and heads == chain[: len(heads)] and all(pair.base in chain for pair in claimed):
            plan.pairs = claimed
            plan.notices = claim.notices[:5]
    else:
        raise PerfbotError(f"perfbot does not report on a {run.event} event. Take it out of `on:`.")
    plan.started = run.run_started_at
    return plan
