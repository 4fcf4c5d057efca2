"""The frozen records that the rest of perfbot speaks in. Their fields are the JSON formats."""

from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import force_setattr, replace

from perfbot.errors import PerfbotError
from perfbot.files import decode_text
from perfbot.metrics import leads

FORMAT = 1
# A run of 2,000 cases with raw samples is about a tenth of this.
MAX_FILE_BYTES = 512 * 2**20

CommitId = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]
# Other tools often kept only a prefix of the commit id.
CommitPrefix = Annotated[str, Meta(pattern=r"\A[0-9a-f]{4,64}\Z")]
# A run's id is its file name.
RunId = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,199}\Z")]

Verdict = Literal["regressed", "improved", "unchanged", "inconclusive"]
Outcome = Literal[
    "regressed",
    "improved",
    "unchanged",
    "inconclusive",
    "failed",
    "wrong_output",
    "over_limit",
    "new",
    "removed",
    "skipped",
    "unaffected",
]
# Why a case has its outcome. docs/formats.md explains each.
ReasonCode = Literal[
    "removed",
    "unaffected",
    "fault",
    "lost",
    "required",
    "no_base",
    "wrong_output",
    "over_limit",
    "new",
    "nothing_to_count",
    "other_packages",
    "base_failed",
    "interrupted",
    "hangs",
    "too_few_rounds",
    "not_counted",
    "metric_dropped",
    "unit_changed",
    "unsteady",
    "limit_unchecked",
    "near_limit",
    "no_deciding_metric",
    "looks_worse",
    "rare_cost",
    "turns_mislead",
    "no_long_round",
    "undecided",
    "unspecified",
]
RunOutcome = Literal["ok", "over_limit", "failed", "wrong_output", "skipped"]
Source = Literal["local", "push", "backfill", "pull_request", "merge_group", "dispatch", "import"]
SideName = Literal["base", "head"]
FAILURES = ("failed", "wrong_output")
# Recorded whenever they are installed, since a child process or a rank may be all that imports them.
FRAMEWORKS = (
    *("numpy", "scipy", "torch", "triton", "transformers", "tokenizers", "kernels", "diffusers"),
    *("accelerate", "torchao", "bitsandbytes", "flash-attn", "mlx", "mlx-lm", "openvino", "optimum-intel"),
    "mpact",
)
# The outcomes of a run that have metrics.
MEASURED = ("ok", "over_limit")


class Machine(Struct, frozen=True, kw_only=True):
    name: str
    cpu: str | None = None
    cores: int | None = None
    memory: int | None = None
    accelerators: tuple[str, ...] = ()
    os: str | None = None
    # The variables that size thread pools, such as "OMP_NUM_THREADS=2", or "default".
    threads: str | None = None


class Change(Struct, frozen=True, kw_only=True):
    """(head - base) / |base|, from a paired comparison. From a base of zero there is only a verdict."""

    change: float | None
    interval: tuple[float, float] | None
    verdict: Verdict


class Metric(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One metric of one case at one commit. `value` is the samples' median, or a recorded metric's level."""

    unit: str
    value: float
    # None for an imported value whose direction is not known.
    higher_is_better: bool | None = False
    # A count, and no sample of something that varies.
    exact: bool = False
    count: int | None = None
    total: float | None = None
    mean: float | None = None
    min: float | None = None
    max: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    stdev: float | None = None
    stdev_pct: float | None = None
    # One tuple for each round. Only run files hold them.
    samples: tuple[tuple[float, ...], ...] = ()
    # What each round contributed to a comparison: enough to redo its statistics.
    levels: tuple[float, ...] = ()
    # Against the run's `base`, when this is the head of a comparison.
    paired: Change | None = None
    # For an imported value, how many equal ones its commit had before it. Copies from two clones count once.
    repeat: int | None = None


class AgainstEager(Struct, frozen=True, kw_only=True):
    """A variant beside the eager case with the same parameters. A speed-up of 2 is twice as fast."""

    speedup: float | None = None
    interval: tuple[float, float] | None = None
    # The largest relative difference between the outputs.
    output_distance: float | None = None


class Case(Struct, frozen=True, kw_only=True):
    """What a case's results have in common, at one commit or between two."""

    id: str
    benchmark: str
    variant: str | None = None
    params: dict[str, Any] = {}
    reason: str | None = None
    # What showed that the variant really ran.
    proof: dict[str, Any] = {}
    warnings: tuple[str, ...] = ()
    rounds: int = 0
    against_eager: AgainstEager | None = None


class CaseResult(Case, frozen=True, kw_only=True):
    """Only an `ok` or `over_limit` case has metrics."""

    outcome: RunOutcome
    # A digest of the benchmark's source: history is marked where it changes.
    definition: str | None = None
    metrics: dict[str, Metric] = {}


class Trace(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one case used of one commit. Paths start at the repository's root, unless they lie outside it."""

    # A digest of the conditions under which it holds.
    key: str = ""
    # By file, the first line of each piece of code that ran. 0 is the module's top level.
    lines: dict[str, tuple[int, ...]] = {}
    read: frozenset[str] = frozenset()
    listed: frozenset[str] = frozenset()
    looked_for: frozenset[str] = frozenset()
    # The last part of each module's name that was asked for, found or not.
    imported: frozenset[str] = frozenset()
    # Of the environment, by name. "*" is all of it.
    variables: frozenset[str] = frozenset()
    # Why it may have used more.
    doubts: frozenset[str] = frozenset()
    sees_native_reads: bool = False


class Conditions(Struct, frozen=True, kw_only=True):
    """What a run and a comparison both say of how they were measured."""

    format: int = FORMAT
    machine: Machine
    # The tree had uncommitted changes on top of the commit. In a comparison, that is head.
    dirty: bool = False
    # Parameters changed from the command line.
    overrides: dict[str, Any] = {}
    # The values of `base_with`, `head_with`, `base_python` and `head_python`, where they were given.
    stacks: dict[str, list[str]] = {}
    # Python's version and the libraries', by name. In a comparison, head's.
    libraries: dict[str, str] = {}
    interrupted: bool = False
    warnings: tuple[str, ...] = ()


class Run(Conditions, frozen=True, kw_only=True):
    """Every case measured at one commit on one machine. Times are ISO 8601, in UTC."""

    id: RunId
    commit: CommitPrefix
    # For an import, the commit as its file named it, which is the same in every clone.
    imported_as: str | None = None
    committed_at: str | None = None
    created_at: str
    source: Source = "local"
    branch: str | None = None
    # The name of every distribution that was there to import, which tells one that went away from one not used.
    installed: tuple[str, ...] = ()
    # For the head of a comparison, the commit that it was paired with.
    base: CommitId | None = None
    # For the base of a comparison, the commit whose benchmark files drove it.
    head: CommitId | None = None
    # Those files differed from its own.
    edited_benchmarks: bool = False
    # A digest of a backfill's benchmarks and filters, by which the next one knows what it can leave out.
    backfill: str | None = None
    # The budget in seconds, if it was too small for a verdict on some case.
    short_budget: float | None = None
    cases: tuple[CaseResult, ...] = ()
    # For the head of a comparison: the machine's usual offset between two processes, and the seconds for each case.
    usual_offset: Annotated[float, Meta(gt=0, le=1)] | None = None
    seconds_per_case: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    # By case, for `--affected`. Only run files hold them.
    traces: dict[str, Trace] = {}


class CountPlace(Struct, frozen=True, kw_only=True):
    """A line behind a difference in a count: head's line for a rise, and base's for a fall."""

    # As a cause's.
    file: str
    line: int
    function: str | None = None
    change: int
    # Dynamo's, for a graph break or a recompilation.
    reason: str | None = None
    in_repository: bool = False


class MetricComparison(Struct, frozen=True, kw_only=True):
    """A side that did not run has no value. Too few rounds give no interval, and a lone sample no verdict.

    `change` is (head - base) / |base|. From a base of zero there is a verdict, but no `change` or `interval`.
    """

    unit: str
    base: float | None = None
    head: float | None = None
    change: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    higher_is_better: bool = False
    # A count: its interval is its change.
    exact: bool = False
    # Whether a regression in this metric makes the case `regressed`.
    decides: bool = False
    # In percent.
    threshold: float | None = None
    # A count that differed between two passes of one side.
    unsteady: bool = False
    # Largest first.
    places: tuple[CountPlace, ...] = ()
    # The limit that head is surely past.
    broken_limit: float | None = None


class Cause(Struct, frozen=True, kw_only=True):
    """Something that accounts for part of a slowdown or a speed-up."""

    name: str
    # From the repository's root for the project's own code, and from the package's for a library's.
    file: str | None = None
    line: int | None = None
    # Its part of the added time, from 0 to 1.
    share: float
    # The share is of time that head saves, and the line is base's.
    saved: bool = False
    kind: Literal["function", "operator", "kernel", "graph_break", "recompile"] = "function"
    in_repository: bool = False
    # The diff changed it.
    touched: bool = False
    # For each call of the benchmark.
    base_calls: float | None = None
    head_calls: float | None = None
    # A few words more, such as the changed caller that now calls it more often.
    detail: str | None = None


class CaseComparison(Case, frozen=True, kw_only=True):
    outcome: Outcome
    # What `reason` says in words.
    reason_code: ReasonCode | None = None
    metrics: dict[str, MetricComparison] = {}
    # Where a failure or a wrong output arose.
    side: Literal["base", "head", "both"] | None = None
    base_proof: dict[str, Any] = {}
    # How head's output differs from base's, whether or not that was accepted.
    output_change: str | None = None
    # For an inconclusive case, about how many more seconds of budget would settle it.
    budget_needed: float | None = None
    # It is skipped, though it ran in the default branch's last run on this machine.
    ran_before: bool = False
    # For a case that got slower or faster, largest first.
    causes: tuple[Cause, ...] = ()
    # Why a slower case has none.
    unexplained: str | None = None

    def __post_init__(self) -> None:
        """Migrate a case that was saved before there were codes, so that one which did not pass still does not."""
        if self.outcome == "inconclusive" and not self.reason_code:
            looks_worse = any(
                metric.decides and metric.verdict == "inconclusive" and not leads(name)
                for name, metric in self.metrics.items()
                if 100 * (metric.change or 0) >= (metric.threshold or 0)
            )
            force_setattr(self, "reason_code", "unspecified" if self.reason or looks_worse else "undecided")


class Coverage(Struct, frozen=True):
    """Of the functions that head adds or edits, outside tests and benchmarks."""

    changed: int
    # Those that no case runs, each as `path:name`.
    not_run: tuple[str, ...]


class Comparison(Conditions, frozen=True, kw_only=True):
    base: CommitId
    head: CommitId
    created_at: str | None = None
    # Those of base's libraries that differ from head's.
    base_libraries: dict[str, str] = {}
    # Those of `libraries` that are installed, and that no case was seen to import.
    unused_libraries: tuple[str, ...] = ()
    # The chance that the whole comparison has no false `regressed` or `improved`.
    confidence: float = 0.99
    # In percent.
    threshold: float = 2.0
    # In percent: an inconclusive case passes only if its interval rules out a slowdown of this size.
    inconclusive_limit: float = 10.0
    # In seconds. The duration is all the time that passed, also off the budget.
    budget: float | None = None
    duration: float | None = None
    # (I, N) of `--shard I/N`, counted from 1.
    shard: tuple[int, int] | None = None
    # The values of `-k`, `--variant` and `--subset`.
    filters: tuple[str, ...] = ()
    edited_benchmarks: tuple[str, ...] = ()
    # The commit that gave both sides their benchmarks, or "." for the working tree.
    benchmarks_from: str | None = None
    accept_output: bool = False
    # For `perfbot versus`, the ids of the cases that ran as base and as head.
    versus: tuple[str, str] | None = None
    # Nothing was timed.
    counts_only: bool = False
    # The budget did not cover the least number of rounds for some case: this many seconds would.
    least_budget: float | None = None
    # The ids of the stored runs: base's, then head's.
    runs: tuple[RunId, ...] = ()
    # With `--affected`, where every case has a trace.
    coverage: Coverage | None = None
    cases: tuple[CaseComparison, ...] = ()


def timestamp(moment: datetime | None = None) -> str:
    """ISO 8601 in UTC, to the second, so that text order is time order. The default is now."""
    return (moment or datetime.now(timezone.utc)).astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def without_samples(run: Run) -> Run:
    """The run with only the summaries of its metrics."""
    cases = (
        replace(
            case, metrics={name: replace(one, samples=(), levels=()) for name, one in case.metrics.items()}
        )
        for case in run.cases
    )
    return replace(run, cases=tuple(cases), traces={})


def to_json(record: Any, *, indent: int = 2) -> str:
    encoded = msgspec.json.encode(record)
    return (msgspec.json.format(encoded, indent=indent) if indent else encoded).decode()


Record = TypeVar("Record", Run, Comparison)


class _Versioned(Struct):
    format: int


def from_json(data: bytes, kind: type[Record], origin: str) -> Record:
    """Validates every field. `origin` names the data in the error."""
    writer = "perfbot run" if kind is Run else "perfbot compare"
    try:
        text = decode_text(data)
        version = msgspec.json.decode(text, type=_Versioned).format
        if version != FORMAT:
            raise PerfbotError(
                f"{origin} has format {version}, and this perfbot reads format {FORMAT}. Upgrade perfbot."
            )
        return msgspec.json.decode(text, type=kind)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise PerfbotError(
            f"{origin} is not a result of `{writer}`: {error}. Write one with `{writer} --format json`."
        ) from None


def read(path: Path, kind: type[Record]) -> Record:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise PerfbotError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_FILE_BYTES:
        raise PerfbotError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MB. Split it with --shard.")
    return from_json(data, kind, str(path))
