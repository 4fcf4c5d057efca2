"""What a report says of a case besides its row. What several cases have in common is said once."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote

from perfbot.metrics import COUNTS, FIRST_CALL, GATING_COUNTS, GRAPH_BREAKS, GRAPHS, percentile_of
from perfbot.records import FAILURES, CaseComparison, Cause, Comparison, CountPlace
from perfbot.report.comparison import wording
from perfbot.report.comparison.merge import CHANGED, is_call_time, telling
from perfbot.report.comparison.sweeps import AnyCase
from perfbot.text import escape, numbers

PLACES_SHOWN = 3
# Its command is too long for a row, so it is always a note.
NO_CAUSE = "No cause for"
# The kinds of cause that a count tells of as well.
COUNTED_CAUSES = {"graph_break": GRAPH_BREAKS, "recompile": GRAPHS}


class Remark(NamedTuple):
    """In Markdown. Remarks with the same label and text are about the same thing."""

    # What comes before the cases' ids, such as "Cause in". Without one, a remark stays with its row.
    label: str
    text: str
    # A number that comes before the text and may differ from case to case, and its value.
    amount: str = ""
    size: float = 0
    details: Iterable[str] = ()


def arrange(
    cases: Iterable[AnyCase], remarks_on: Callable[[Any], Iterable[Remark]], visible: Container[str] = ()
) -> tuple[dict[str, list[str]], list[str]]:
    """Return the lines under each case's row, and notes for those that are shared or have no visible row.

    A case's warnings are among them.
    """
    groups: dict[tuple[str, ...], dict[str, Remark]] = defaultdict(dict)
    for case in cases:
        warnings = (Remark("Warning for", escape.sentence(warning)) for warning in case.warnings)
        for remark in (*remarks_on(case), *warnings):
            groups[remark.label, remark.text, "" if remark.label else case.id][case.id] = remark
    under = defaultdict(list)
    notes = []
    for (label, text, _), group in groups.items():
        first, *others = group
        alike = sorted(group.values(), key=lambda remark: remark.size)
        amounts = " to ".join(dict.fromkeys((alike[0].amount, alike[-1].amount)))
        common = ", ".join(
            detail for detail in alike[0].details if all(detail in other.details for other in alike)
        )
        line = f"{amounts} {text}: {escape.prose(common)}".strip(": ")
        if label and (others or first not in visible or label == NO_CAUSE):
            notes.append(f"**{label}** {numbers.some(list(group), escape.code)}: {line}")
        else:
            under[first].append(f"{label.rpartition(' ')[0]}: {line}".lstrip(": "))
    return under, notes


def place(where: Cause | CountPlace) -> str:
    return f"{where.file}:{where.line}" if where.file and where.line else where.file or ""


def details(cause: Cause) -> Iterator[str]:
    if cause.kind != "function":
        yield cause.kind.replace("_", " ")
    if cause.touched:
        yield "changed in this diff"
    base, head = cause.base_calls, cause.head_calls
    if base is not None and head is not None and base != head:
        yield f"{round(base, 1):,g} → {round(head, 1):,g} calls"
    if cause.detail:
        yield cause.detail


@dataclass
class Remarks:
    """Words the remarks on a comparison's cases, which it must be given worst first."""

    result: Comparison
    repository_url: str | None
    # The ids of the cases whose rows are not folded.
    visible: Container[str]
    # For each reason to have no cause, the command for the worst case that has it.
    commands: dict[str, str] = field(default_factory=dict)

    def on(self, case: CaseComparison) -> Iterator[Remark]:
        if case.output_change and self.result.accept_output:
            yield Remark("Accepted change of output in", escape.sentence(case.output_change, 1500))
        if case.outcome in FAILURES:
            return
        if case.reason and case.outcome not in ("over_limit", "unaffected"):
            yield Remark("Reason for" if case.id in self.visible else "", escape.sentence(case.reason, 1500))
        yield from self._counts(case)
        for cause in case.causes:
            count = case.metrics.get(COUNTED_CAUSES.get(cause.kind, ""))
            if not (count and count.places):
                which = "saved" if cause.saved else "added"
                text = f"of the {which} time is in {escape.code(cause.name)}{self._at(cause)}"
                yield Remark(
                    "Cause in", text, numbers.percent(cause.share, 0), cause.share, [*details(cause)]
                )
        worse = [name for name, metric in case.metrics.items() if metric.verdict == "regressed"]
        has_no_profile = self.result.versus or "command" in case.proof
        if case.outcome == "regressed" and not (case.causes or has_no_profile or {*worse} & {*COUNTS}):
            why, verb = "A profile covers only the time of warm calls. To try a fix, run", "compare"
            if any(is_call_time(name, case.metrics[name]) for name in worse):
                why, verb = f"{case.unexplained or 'It was not profiled.'} To look for one, run", "explain"
            command = self.commands.setdefault(why, wording.command(self.result, case, 10, verb))
            yield Remark(NO_CAUSE, f"{escape.sentence(why)} {escape.code(command, 1000)}")
        for effect in _side_effects(case, worse):
            yield Remark("Also worse in", escape.prose(effect))

    def _counts(self, case: CaseComparison) -> Iterator[Remark]:
        """The counts that can decide come first. The others are told only for a line that has not been named."""
        counts = {name: case.metrics[name] for name in COUNTS if name in case.metrics}
        changed = {name: metric for name, metric in counts.items() if metric.verdict in CHANGED}
        named = set()
        for name, metric in changed.items():
            decides = name in GATING_COUNTS or metric.decides
            label = (
                "Counted in" if case.id in self.visible or (decides and metric.verdict == "regressed") else ""
            )
            lines = metric.places[: PLACES_SHOWN if decides else 1]
            for line in lines:
                if decides or place(line) not in named:
                    function = f", in {escape.code(line.function)}" if line.function else ""
                    yield _count(label, name, line.change, self._at(line) + function, line.reason)
                named.add(place(line))
            total = numbers.added(metric)
            rest = total - sum(line.change for line in lines)
            # A break splits a graph in two, which is no news of its own.
            follows_breaks = name == GRAPHS and GRAPH_BREAKS in changed
            if rest * total > 0 and (decides or not lines) and not follows_breaks:
                yield _count(label, name, rest, " elsewhere" if lines else "")
        if unsteady := [numbers.label(name) for name, metric in counts.items() if metric.unsteady]:
            yield Remark("", f"unsteady from call to call, so without a verdict: {', '.join(unsteady)}")

    def _at(self, where: Cause | CountPlace) -> str:
        """Return " at file:line", with a link if the line is in a commit. A count that fell has base's line."""
        if not where.file:
            return ""
        fell = where.change < 0 if isinstance(where, CountPlace) else where.saved
        commit = self.result.base if fell else not self.result.dirty and self.result.head
        # A path that climbs out of the tree would link to someone else's page.
        is_inside = where.in_repository and ".." not in where.file.split("/") and len(where.file) < 500
        path = (
            f"/blob/{commit}/{quote(where.file, errors='replace')}{f'#L{where.line}' if where.line else ''}"
        )
        url = self.repository_url + path if self.repository_url and commit and is_inside else None
        return f" at {escape.link(escape.code(place(where)), url)}"


def _count(label: str, name: str, change: float, where: str, reason: str | None = None) -> Remark:
    amount, _, noun = wording.amount(name, change).partition(" ")
    return Remark(label, noun + where, amount, abs(change), [reason] if reason else [])


def _side_effects(case: CaseComparison, worse: list[str]) -> Iterator[str]:
    """Yield what got worse, other than what the case's row says."""
    in_row, metric = telling(case)
    is_slower = in_row in worse and is_call_time(in_row, metric)
    for name in worse:
        metric = case.metrics[name]
        # In a slower case these only say the same again.
        repeats = is_slower and (is_call_time(name, metric) or name in (FIRST_CALL, "energy"))
        whole, _ = percentile_of(name) or (None, None)
        if name not in (in_row, *COUNTS) and not repeats and whole not in worse:
            yield f"{numbers.label(name)}: {numbers.change(metric, name)}"
    # The proof has graph breaks even where nothing could be counted.
    before, after = case.base_proof.get(GRAPH_BREAKS), case.proof.get(GRAPH_BREAKS)
    if (
        GRAPH_BREAKS not in case.metrics
        and isinstance(before, int)
        and isinstance(after, int)
        and after > before
    ):
        yield f"graph breaks: {before} → {after}"
