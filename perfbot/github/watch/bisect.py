"""The watch's job that bisects, and what it hands to the job that writes: `<number>.json` for each lead.

The code that was measured could have written any of it, so it must agree with the plan and with git.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from perfbot.bisect import lineage
from perfbot.bisect.records import Bisection
from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github.jobs import measure
from perfbot.github.jobs.artifact import MAX_ERROR, Refused
from perfbot.github.jobs.plan import JobPlan, Lead
from perfbot.metrics import BUILT_IN

log = logging.getLogger(__name__)

MAX_BYTES = 4 * 2**20


class LeadResult(Struct, frozen=True, kw_only=True):
    bisection: Bisection | None = None
    error: str = ""


def run(plan: JobPlan, folder: Path, given: Mapping[str, Any]) -> None:
    """One lead that cannot be measured does not cost the others."""
    for number, lead in enumerate(plan.leads):
        # Or a lead that outlasts the job's time limit would be first in line for ever.
        write(folder, number, error="The job ended during this bisection.")
        try:
            result = measure.bisect(lead.base, lead.head, plan.machine, given, cases=lead.cases)
        except PerfbotError as error:
            log.warning("%s", error)
            write(folder, number, error=str(error))
        else:
            write(folder, number, result)


def write(folder: Path, number: int, bisection: Bisection | None = None, error: str = "") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "draft").write_bytes(
        msgspec.json.encode(LeadResult(bisection=bisection, error=error[:MAX_ERROR]))
    )
    (folder / "draft").replace(folder / f"{number}.json")


def read(folder: Path, number: int, lead: Lead, machine: str, repository: Repository) -> LeadResult | None:
    """None if the job never came to that lead."""
    path = folder / f"{number}.json"
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise Refused("it is not a plain file")
    if not path.exists():
        return None
    if path.stat().st_size > MAX_BYTES:
        raise Refused(f"it is over the limit of {MAX_BYTES >> 20} MB")
    try:
        entry = msgspec.json.decode(path.read_bytes(), type=LeadResult)
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        raise Refused("it is malformed") from None
    if entry.bisection:
        _check(entry.bisection, lead, machine, repository)
    return entry


def _check(result: Bisection, lead: Lead, machine: str, repository: Repository) -> None:
    if (result.good, result.bad, result.machine) != (lead.base, lead.head, machine):
        raise Refused("it claims other commits, or another machine")
    if not result.is_regression:
        return
    if result.case not in lead.cases or result.metric not in (*BUILT_IN, *(name for _, name in lead.series)):
        raise Refused("it claims another case")
    if not result.candidates or not set(result.candidates) <= set(
        lineage.between(repository, lead.base, lead.head)
    ):
        raise Refused("it blames a commit outside the range")
    is_found = result.outcome == "found"
    if (is_found and result.candidates != (result.commit,)) or (result.commit and not is_found):
        raise Refused("it contradicts itself")
    if not result.total or not result.total.interval or result.total.verdict != "regressed":
        raise Refused("it holds no confirmed regression")
