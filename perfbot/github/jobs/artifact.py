"""What a measure job hands to the report job.

    manifest.json
    <head>/comparison.json, base.json, head.json

A pull request's code could have written any of it. So it is capped and validated, and must agree with the
plan, which also supplies everything that says where a run came from.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from perfbot import records
from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github.jobs.plan import CommitPair, JobPlan
from perfbot.records import CommitId, Comparison, Run, timestamp
from perfbot.settings import Shards

MANIFEST = "manifest.json"
# Notes that a job leaves as files: it had nothing to do, or the machine was spared.
IDLE = "idle"
SKIPPED = "skipped"
MAX_FILE_BYTES = 64 * 2**20
MAX_TOTAL_BYTES = 512 * 2**20
MAX_FILES = 20_000
MAX_CASES = 20_000
MAX_ERROR = 1000

Record = TypeVar("Record", Run, Comparison)


class Manifest(Struct, frozen=True, kw_only=True):
    plan: JobPlan
    shard: Shards
    errors: dict[CommitId, Annotated[str, Meta(max_length=MAX_ERROR)]] = {}


class Refused(PerfbotError):
    """Nothing of the artifacts may be shown or stored."""


class ArtifactWriter:
    """Keeps the folder valid after each commit, so that a job that is cut off hands over what it has."""

    def __init__(self, folder: Path, plan: JobPlan, shard: int) -> None:
        self.folder = folder
        self.manifest = Manifest(plan=plan, shard=shard)
        folder.mkdir(parents=True, exist_ok=True)
        self._save()

    def add(self, comparison: Comparison, runs: Sequence[Run]) -> None:
        folder = self.folder / comparison.head
        folder.mkdir()
        for side, run in zip(("base", "head"), runs, strict=False):
            (folder / f"{side}.json").write_bytes(msgspec.json.encode(run))
        (folder / "draft").write_bytes(msgspec.json.encode(comparison))
        (folder / "draft").rename(folder / "comparison.json")

    def add_error(self, head: str, message: str) -> None:
        self.manifest.errors[head] = message[:MAX_ERROR]
        self._save()

    def _save(self) -> None:
        (self.folder / MANIFEST).write_bytes(msgspec.json.encode(self.manifest))


@dataclass
class PairResult:
    """What came back for one pair of commits."""

    pair: CommitPair
    comparisons: list[Comparison] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    # What is missing, and why.
    problems: list[str] = field(default_factory=list)


def id_prefix(plan: JobPlan) -> str:
    return f"pull-{plan.pull_request}-" if plan.pull_request else f"{plan.source}-"


def manifests(folder: Path) -> dict[Path, Manifest]:
    """The shards that were downloaded, by their folders."""
    total = 0
    for count, path in enumerate(folder.rglob("*"), 1):
        size = path.lstat().st_size
        total += size
        if path.is_symlink() or not (path.is_file() or path.is_dir()):
            raise Refused("it holds something other than files and folders")
        if size > MAX_FILE_BYTES or total > MAX_TOTAL_BYTES or count > MAX_FILES:
            raise Refused(
                f"it is over the limit of {MAX_FILE_BYTES >> 20} MB a file, {MAX_TOTAL_BYTES >> 20} MB "
                f"in all or {MAX_FILES} files"
            )
    try:
        paths = sorted(folder.rglob(MANIFEST))
        found = {path.parent: msgspec.json.decode(path.read_bytes(), type=Manifest) for path in paths}
    except (msgspec.MsgspecError, RecursionError, UnicodeError, OSError) as error:
        raise Refused(f"its manifest is malformed ({error})") from None
    counts = {manifest.plan.shards for manifest in found.values()}
    numbers = {manifest.shard for manifest in found.values()}
    if found and (len(counts) > 1 or len(numbers) < len(found) or not max(numbers) <= min(counts) <= 256):
        raise Refused("its shards do not fit together")
    return found


def read(
    shards: dict[Path, Manifest], plan: JobPlan, repository: Repository, ending: str
) -> list[PairResult]:
    """A result for each pair of the plan. `ending` says how the measure job ended, for what is missing."""
    for manifest in shards.values():
        claim = manifest.plan
        for what, claimed, true in (
            ("machine", claim.machine, plan.machine),
            ("event", claim.source, plan.source),
            ("pull request", claim.pull_request, plan.pull_request),
            ("commit", claim.pairs, plan.pairs),
        ):
            if claimed != true:
                raise Refused(f"it claims another {what}")
    by_number = {manifest.shard: (folder, manifest) for folder, manifest in shards.items()}
    count = next((manifest.plan.shards for manifest in shards.values()), 1)
    results = [PairResult(pair) for pair in plan.pairs]
    for result in results:
        head = result.pair.head
        for number in range(1, count + 1):
            folder, errors = None, {}
            if number in by_number:
                folder, errors = by_number[number][0] / head, by_number[number][1].errors
            if folder and (folder / "comparison.json").exists():
                _add(result, folder, (number, count), plan, repository)
            else:
                who = f"shard {number} of {count} on {plan.machine}" if count > 1 else plan.machine
                result.problems.append(f"No result from {who}: {errors.get(head, ending)}")
    return results


def _add(
    result: PairResult, folder: Path, shard: tuple[int, int], plan: JobPlan, repository: Repository
) -> None:
    pair = result.pair
    comparison = _decode(folder / "comparison.json", Comparison, plan)
    if plan.source == "backfill" and any(one.base == comparison.base for one in plan.pairs):
        # In place of a parent that cannot run.
        pair = CommitPair(comparison.base, pair.head)
    if (comparison.base, comparison.head) != (pair.base, pair.head):
        raise Refused("it claims another commit")
    if (comparison.shard or (1, 1)) != shard:
        raise Refused("it claims another shard")
    result.comparisons.append(comparison)
    if comparison.interrupted:
        return
    for side, commit in (("base", pair.base), ("head", pair.head)):
        run = _decode(folder / f"{side}.json", Run, plan)
        if run.commit != commit or run.base not in (None, pair.base) or run.head not in (None, pair.head):
            raise Refused("it claims another commit")
        # Named by content: no artifact can take another run's name, and reporting twice stores once.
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
            result.runs.append(run)


def _decode(path: Path, kind: type[Record], plan: JobPlan) -> Record:
    if not path.is_file():
        raise Refused(f"it lacks {path.name}")
    try:
        record = records.from_json(path.read_bytes(), kind, path.name)
    except PerfbotError as error:
        raise Refused(f"it is malformed ({str(error).split('. Write one')[0]})") from None
    if record.machine.name != plan.machine:
        raise Refused("it claims another machine")
    if record.dirty or record.overrides.keys() != plan.overrides.keys():
        raise Refused("it measured something other than the commit as it is")
    if len(record.cases) > MAX_CASES:
        raise Refused(f"it is over the limit of {MAX_CASES} cases for each shard")
    return record
