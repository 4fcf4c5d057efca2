"""What a finished measure run was about, from GitHub's word and never from the run's own."""

from collections.abc import Sequence

from msgspec.structs import replace

from perfbot.errors import PerfbotError
from perfbot.github.api import Api
from perfbot.github.artifact import Refused
from perfbot.github.events import Pull, WorkflowRun
from perfbot.github.plan import Pair, Plan
from perfbot.github.planner import Planner, queued_pull_request


def plan_of(run: WorkflowRun, planner: Planner, api: Api, claim: Plan | None) -> Plan:
    """The run's plan, worked out again.

    The event leaves three things open: which of a branch's pull requests it was, how many commits a push had,
    and a merge group's base. The artifact's `claim` may choose only among answers that GitHub and git allow.
    """
    origin = run.head_repository.full_name if run.head_repository else ""
    if run.event == "pull_request":
        pulls = api.pulls_from(origin, run.head_branch or "") if origin else []
        plan = planner.pull_request(_choose(pulls, run, claim), run.head_sha)
    elif origin.lower() != api.name.lower():
        raise PerfbotError(f"A {run.event} event of another repository started this run: nothing to report.")
    elif run.event == "merge_group":
        pull = api.pull(queued_pull_request(run.head_branch or ""))
        head = planner.repository.resolve(run.head_sha)
        base = planner.repository.resolve(claim.pairs[0].base if claim and claim.pairs else f"{head}^")
        if base == head or planner.repository.merge_base(base, head) != base:
            raise Refused("it claims another commit")
        plan = planner.merge_group(pull, Pair(base, head))
    elif run.event == "push" and run.head_branch == planner.default_branch:
        count = max(len(claim.pairs), 1) if claim else 1
        plan = planner.history("push", planner.chain_from(run.head_sha)[:count])
        plan = replace(plan, notices=claim.notices[:5] if claim else ())
    else:
        raise PerfbotError(
            f"perfbot does not report on a {run.event} event of {run.head_branch!r}. Take it out of `on:`."
        )
    return replace(plan, started=run.run_started_at)


def _choose(pulls: Sequence[Pull], run: WorkflowRun, claim: Plan | None) -> Pull:
    # A closed pull request with another head is an earlier use of the same branch.
    possible = [pull for pull in pulls if pull.state == "open" or pull.head.sha == run.head_sha]
    if not possible:
        raise PerfbotError(
            f"No pull request has {run.head_sha[:8]} of {run.head_branch!r} any more: nothing to report."
        )
    claimed = claim.pull_request if claim else None
    return min(possible, key=lambda pull: (pull.number != claimed, pull.state != "open", -pull.number))
