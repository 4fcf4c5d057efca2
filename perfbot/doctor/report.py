"""The report of `perfbot doctor`."""

from collections.abc import Sequence

from msgspec.structs import asdict

from perfbot import __version__
from perfbot.doctor.checks import Check
from perfbot.doctor.selftest import Selftest
from perfbot.doctor.sensitivity import Sensitivity
from perfbot.records import FORMAT, Machine, to_json
from perfbot.report import tables
from perfbot.report.comparison.wording import hardware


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
    seen = []
    for case in cases:
        changes = ("", case.reason)
        if case.smallest_change is not None:
            changes = (f"{case.measured_change:+.1%}", f"{case.smallest_change:.1%}")
        seen.append((tables.Code(case.id), case.rounds, *changes))
    problems = sum(not check.ok for check in checks)
    parts = [
        tables.render(("Check", "State", f"On {machine.name}"), rows, output_format),
        tables.render(("Against itself", "Rounds", "Measured", "Smallest change seen"), seen, output_format),
        f"A change that large is caught 8 times in 10 within {budget:g} s; four times the budget about halves it.\n"
        f"{problems or 'None'} of the {len(checks)} checks found a problem.",
    ]
    return "\n\n".join(parts)


def render_selftest(result: Selftest, output_format: str) -> str:
    """All that a bug report needs."""
    if output_format == "json":
        return to_json({"format": FORMAT, "perfbot": __version__, **asdict(result)})
    machine, states = result.machine, [answer.state for answer in result.checks]
    libraries = ", ".join(f"{name} {version}" for name, version in result.libraries.items())
    facts = [
        ("Machine", hardware(machine)),
        ("Ran on", ", ".join(result.devices) or "cpu"),
        ("Libraries", libraries),
    ]
    rows = [(answer.check, answer.state, answer.found) for answer in result.checks]
    counts = ", ".join(f"{states.count(state)} {state}" for state in ("wrong", "ok", "skipped"))
    advice = " Do not rely on this machine's verdicts yet, and paste these tables into a bug report."
    parts = [
        tables.render(("perfbot", __version__), facts, output_format),
        tables.render(("Check", "State", "What perfbot said"), rows, output_format),
        f"{counts}, in {result.seconds:g} s.{advice if 'wrong' in states else ''}",
    ]
    return "\n\n".join(parts)
