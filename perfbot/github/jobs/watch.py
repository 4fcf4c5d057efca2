"""The watch's last job: checks its bisections, tells the pull requests, and records what was looked into.

It holds the token that can write, so it runs nothing but the default branch's code.
"""

import shlex
from pathlib import Path

import msgspec

from perfbot.bisect import lineage
from perfbot.bisect.probe import reading
from perfbot.bisect.records import Bisection
from perfbot.errors import PerfbotError
from perfbot.github import actions
from perfbot.github.comment import findings, issue
from perfbot.github.jobs import artifact, leads
from perfbot.github.jobs.artifact import Refused
from perfbot.github.jobs.hosted import HostedJob
from perfbot.github.jobs.plan import JobPlan, Lead
from perfbot.metrics import BUILT_IN
from perfbot.text import escape, numbers

# Past these, the blame is too thin to bring to anyone's pull request.
MOST_CANDIDATES = 30
MOST_PULLS = 4
MOST_LISTED = 10
MAX_FILE_BYTES = 4 * 2**20


class WatchJob(HostedJob):
    def run(self, plan: JobPlan, folder: Path) -> None:
        # Deepens the checkout, so that a result's commits can be checked against the range.
        self.chain(self.default_branch)
        self.data.fetch()
        for number, lead in enumerate(plan.leads):
            where = f"{escape.code(lead.cases[0])}, {lead.base[:8]} to {lead.head[:8]}"
            try:
                news = self._settle(folder, number, lead)
            except PerfbotError as error:
                news = f"Its result was refused: {error}." if isinstance(error, Refused) else str(error)
                self.errors.append(f"{lead.base[:8]}..{lead.head[:8]}: {news}")
                paths = leads.paths(self.machine, lead, failed_run=actions.variable("GITHUB_RUN_ID"))
                self.data.publish(dict.fromkeys(paths, msgspec.json.encode({"error": news})))
                self.raise_issue(
                    lead, f"[The watch]({actions.run_url()}) failed for {where}: {escape.sentence(news)}"
                )
            actions.add_summary(f"{where}: {escape.sentence(news)}")
        self.finish()

    def _settle(self, folder: Path, number: int, lead: Lead) -> str:
        """Deal with the result of one lead, and return a sentence that says what became of it."""
        paths = leads.paths(self.machine, lead)
        if all(path in self.data.files for path in paths):
            return "An earlier run has dealt with it."
        artifact.check_files(folder, MAX_FILE_BYTES)
        path = folder / f"{number}.json"
        if not path.exists():
            runner = f"a runner with the labels {escape.code(self.labels)}"
            self.raise_issue("no result", f"[The watch]({actions.run_url()}) got no result from {runner}.")
            return "It was not measured, and waits for the next run."
        entry = artifact.load(path, artifact.Entry)
        result = entry.bisection
        if result is None or result.outcome == "failed":
            raise PerfbotError(f"It could not be measured. {entry.error or 'A benchmark failed.'}")
        self._check(result, lead)
        # It is told before it is recorded: a job that dies between the two finds its own comment next time.
        news = self._tell(result) if result.is_regression else "A paired comparison did not confirm it."
        record = {"outcome": result.outcome, "commit": result.commit, "run": actions.run_url()}
        self.data.publish(dict.fromkeys(paths, msgspec.json.encode(record)))
        return news

    def _check(self, result: Bisection, lead: Lead) -> None:
        """The code that was measured could have written the result, so it must agree with the plan and with git."""
        if (result.good, result.bad, result.machine) != (lead.base, lead.head, self.machine):
            raise Refused("it claims other commits, or another machine")
        if not result.is_regression:
            return
        if result.case not in lead.cases or result.metric not in (
            *BUILT_IN,
            *(name for _, name in lead.series),
        ):
            raise Refused("it claims another case")
        in_range = lineage.between(self.repository, lead.base, lead.head)
        if not result.candidates or set(result.candidates).difference(in_range):
            raise Refused("it blames a commit outside the range")
        # Only the outcome `found` names a commit, which is then the one candidate.
        is_found = result.outcome == "found"
        if (is_found and result.candidates != (result.commit,)) or (result.commit and not is_found):
            raise Refused("it contradicts itself")
        if not result.total or not result.total.interval or result.total.verdict != "regressed":
            raise Refused("it holds no confirmed regression")

    def _tell(self, result: Bisection) -> str:
        few = result.candidates if len(result.candidates) <= MOST_CANDIDATES else ()
        pulls = sorted({pull.number for commit in few for pull in self.client.pulls_of(commit)})
        told = [number for number in pulls if not self._was_accepted(number, result)]
        if told or not pulls:
            origin = ", ".join(f"#{number}" for number in told) or "a push"
            self.raise_issue(marker(result), body(result, origin))
        if not pulls or len(pulls) > MOST_PULLS:
            commit, context = result.candidates[-1], f"perfbot/{self.machine} (watch)"
            where = "From this commit" if result.commit else "From several commits up to this one"
            description = f"{where}: {change(result)}, in {result.case}"
            self.client.set_status(commit, context, "failure", description, actions.run_url())
            return f"Confirmed. With no pull request to tell, {commit[:8]} has a failed status."
        for number in told:
            issue.post_once(self.client, number, body(result))
        if not told:
            return "Confirmed, and accepted in its pull request."
        return f"Confirmed. Told pull request {', '.join(map(str, told))}."

    def _was_accepted(self, number: int, result: Bisection) -> bool:
        size = reading(result.total)
        assert size and result.case and result.metric
        accepted = findings.accepted(self.comment(number).read(), self.machine, self.data)
        slowdown = findings.CaseFinding(result.case, result.metric, size.low, size.high)
        return findings.covered([slowdown], (finding for _, finding in accepted))


def marker(result: Bisection) -> str:
    """The same for every case that leads to these commits, so that one commit is one comment."""
    return f"<!-- perfbot:watch {result.machine} {result.candidates[0]} {result.candidates[-1]} -->"


def change(result: Bisection) -> str:
    """The culprit's own change where there is one, and otherwise the whole range's."""
    own = next((shift.metric for shift in result.shifts if shift.head == result.commit), result.total)
    assert own and result.metric
    return f"{escape.prose(numbers.label(result.metric))} {numbers.change(own, result.metric)}"


def body(result: Bisection, origin: str = "this pull request") -> str:
    """The comment. It takes numbers and ids from a result, never its words."""
    assert result.case
    what = f"{escape.code(result.case)} on {escape.code(result.machine)}"
    if result.commit:
        verb, base, head = "made", f"{result.commit[:12]}^", result.commit[:12]
        evidence = (
            f"Bisecting a step in the default branch's history led to {result.commit}. "
            f"Against its parent: {change(result)}."
        )
    else:
        verb, base, head = "may have made", result.good[:12], result.bad[:12]
        how = (
            "is spread over several commits"
            if result.outcome == "spread"
            else "could only be narrowed to a range"
        )
        evidence = (
            f"A paired comparison confirms a step in the default branch's history: {change(result)}. It {how}, "
            f"and no single commit is blamed. The candidates: {numbers.some(result.candidates, str, MOST_LISTED)}."
        )
    words = ["perfbot", "explain", base, head]
    words += ["-k", result.case] if result.case.isprintable() and len(result.case) <= 300 else []
    return (
        f"{marker(result)}\n\n### perfbot: {origin} {verb} {what} worse\n\n{evidence}\n\n"
        f"To see where the time went:\n\n{escape.fence(shlex.join(words), 'sh')}\n\n"
        f"[The steps of the search]({actions.run_url()})"
    )
