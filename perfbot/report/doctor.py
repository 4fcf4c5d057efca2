"""The report of `perfbot doctor`."""

from collections.abc import Sequence

from perfbot.doctor.checks import Check
from perfbot.doctor.sensitivity import Sensitivity
from perfbot.records import FORMAT, Machine, to_json
from perfbot.report import tables


def render(
    machine: Machine, checks: Sequence[Check], cases: Sequence[Sensitivity], budget: float, output_format: str
) -> str:
    if output_format == "json":
        return to_json(
            {"format": FORMAT, "machine": machine, "checks": checks, "budget": budget, "cases": cases}
        )
    rows = []
    for check in checks:
        rows.append((check.name, "ok" if check.ok else "warning", check.found))
        rows += [("", "", check.remedy)] if check.remedy else []
    seen = [(tables.Code(case.id), case.rounds, *_figures(case)) for case in cases]
    problems = sum(not check.ok for check in checks)
    parts = [
        tables.render(("Check", "State", f"On {machine.name}"), rows, output_format),
        tables.render(("Against itself", "Rounds", "Measured", "Smallest change seen"), seen, output_format),
        f"A change that large is caught 8 times in 10 within {budget:g} s; four times the budget about halves it.\n"
        + (
            f"{problems} of {len(checks)} checks found a problem."
            if problems
            else "No check found a problem."
        ),
    ]
    return "\n\n".join(parts)


def _figures(case: Sensitivity) -> tuple[str, str | None]:
    if case.smallest_change is None:
        return "", case.reason
    return f"{case.measured_change:+.1%}", f"{case.smallest_change:.1%}"
