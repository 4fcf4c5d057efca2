"""What a measure job hands to the job that reports: `manifest.json`, and a file for each commit or bisection.

A pull request's code could have written any of it. So it is capped and validated, and must agree with the
plan, which also supplies everything that says where a run came from.
"""

import hashlib
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from perfbot.bisect.records import Bisection
from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github.comment.sections import MachineResults
from perfbot.github.jobs.plan import STACK_OPTIONS, JobPlan
from perfbot.records import FORMAT, Comparison, Run, timestamp
from perfbot.settings import Shards

MANIFEST = "manifest.json"
# Notes that a job leaves as files: it had nothing to do, or the machine was spared.
IDLE = "idle"
SKIPPED = "skipped"
# A file holds a comparison and both its runs.
MAX_FILE_BYTES = 192 * 2**20
MAX_TOTAL_BYTES = 512 * 2**20
MAX_FILES = 20_000
MAX_CASES = 20_000
MAX_ERROR = 1000


class Manifest(Struct):
    plan: JobPlan
    shard: Shards


class Entry(Struct):
    """The file of one commit or bisection: what was measured, or why nothing was."""

    comparison: Comparison | None = None
    # Base's, then head's.
    runs: tuple[Run, ...] = ()
    bisection: Bisection | None = None
    error: Annotated[str, Meta(max_length=MAX_ERROR)] = ""


class Refused(PerfbotError):
    """Nothing of the artifacts may be shown or stored."""


Content = TypeVar("Content", Manifest, Entry)


def write(path: Path, content: Manifest | Entry) -> None:
    """Write a file whole or not at all, so that a job that is cut off hands over what it has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name("draft").write_bytes(msgspec.json.encode(content))
    path.with_name("draft").replace(path)


def load(path: Path, kind: type[Content]) -> Content:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (msgspec.MsgspecError, RecursionError, UnicodeError, OSError) as error:
        raise Refused(f"it is malformed ({error})") from None


def check_files(folder: Path, file_limit: int) -> None:
    """Call it before `load`."""
    total = 0
    for count, path in enumerate(folder.rglob("*"), 1):
        size = path.lstat().st_size
        total += size
        if path.is_symlink() or not (path.is_file() or path.is_dir()):
            raise Refused("it holds something other than files and folders")
        if size > file_limit or total > MAX_TOTAL_BYTES or count > MAX_FILES:
            raise Refused(
                f"it is over the limit of {file_limit >> 20} MB a file, {MAX_TOTAL_BYTES >> 20} MB "
                f"in all or {MAX_FILES} files"
            )


def id_prefix(plan: JobPlan) -> str:
    return f"pull-{plan.pull_request}-" if plan.pull_request else f"{plan.source}-"


def manifests(folder: Path) -> dict[Path, Manifest]:
    """Return the manifest of each shard that was downloaded, by its folder."""
    check_files(folder, MAX_FILE_BYTES)
    return {path.parent: load(path, Manifest) for path in sorted(folder.rglob(MANIFEST))}


def read(
    shards: dict[Path, Manifest],
    plan: JobPlan,
    repository: Repository,
    ending: str,
    reports: list[MachineResults],
) -> None:
    """Fill in the report of each pair of the plan. `ending` says how the measure job ended, for what is missing."""
    # The settings may have changed since the run was planned.
    count = max((manifest.plan.shards for manifest in shards.values()), default=1)
    folders = {}
    for folder, manifest in shards.items():
        claim = manifest.plan
        if claim.shards != count or manifest.shard > count or manifest.shard in folders:
            raise Refused("its shards do not fit together")
        _require("machine", claim.machine == plan.machine)
        _require("event", claim.source == plan.source)
        _require("pull request", claim.pull_request == plan.pull_request)
        _require("commit", claim.pairs == plan.pairs)
        folders[manifest.shard] = folder
    for report in reports:
        for number in range(1, count + 1):
            path = folders[number] / f"{report.head}.json" if number in folders else None
            entry = load(path, Entry) if path and path.exists() else Entry()
            if entry.comparison:
                _require("shard", (entry.comparison.shard or (1, 1)) == (number, count))
                _add(report, entry.comparison, entry.runs, plan, repository)
            else:
                who = f"shard {number} of {count} on {plan.machine}" if count > 1 else plan.machine
                report.problems.append(f"No result from {who}: {entry.error or ending}")


def _add(
    report: MachineResults,
    comparison: Comparison,
    runs: tuple[Run, ...],
    plan: JobPlan,
    repository: Repository,
) -> None:
    base, head = comparison.base, comparison.head
    # A backfill takes an earlier commit in place of a parent that cannot run.
    bases = [pair.base for pair in plan.pairs] if plan.source == "backfill" else [report.base]
    _require("commit", head == report.head and base in bases)
    records: list[Comparison | Run] = [comparison, *runs]
    for record in records:
        _require("format", record.format == FORMAT)
        _require("machine", record.machine.name == plan.machine)
        _require("stack", record.stacks.keys() == STACK_OPTIONS & plan.options.keys())
        if record.dirty or record.overrides.keys() != set(plan.options.get("overrides", ())):
            raise Refused("it measured something other than the commit as it is")
        if len(record.cases) > MAX_CASES:
            raise Refused(f"it is over the limit of {MAX_CASES} cases for each shard")
    report.comparisons.append(comparison)
    if comparison.interrupted:
        return
    if len(runs) != 2:
        raise Refused("it lacks the run of a side")
    for side, commit, run in zip(("base", "head"), (base, head), runs, strict=True):
        _require("commit", run.commit == commit and run.base in (None, base) and run.head in (None, head))
        # The id is a digest, so that no artifact can take another run's, and reporting twice stores once.
        digest = hashlib.sha256(msgspec.json.encode((plan.source, plan.branch, side, run))).hexdigest()
        run = replace(
            run,
            id=f"{id_prefix(plan)}{digest[:24]}",
            source=plan.source,
            branch=plan.branch,
            committed_at=repository.committed_at(repository.resolve(commit)),
            # Other commits are judged by these.
            traces=run.traces if plan.source == "push" else {},
            created_at=min(run.created_at, timestamp()),
        )
        if run.cases:
            report.runs.append(run)


def _require(what: str, agrees: bool) -> None:
    if not agrees:
        raise Refused(f"it claims another {what}")
