"""Settings from `perfbot.toml`, or from `[tool.perfbot]` in `pyproject.toml`."""

import json
import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, inspect, structs

from perfbot.errors import PerfbotError, suggest
from perfbot.files import decode_text
from perfbot.git import Repository
from perfbot.metrics import BUILT_IN, COUNTS, TAIL_THRESHOLD, MetricKind, is_misspelt, percentile_of
from perfbot.suites import Suite, Tool

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DATA_BRANCH = "perfbot-data"
NOT_A_REQUIREMENT = re.compile(r"\A(?![\w./])|\s-|\$\{|[\\\x00-\x1f\x85\u2028\u2029]")
MAX_SECONDS = 30 * 24 * 3600
Seconds = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
Percent = Annotated[float, Meta(gt=0, le=10_000)]
# By a part of a case's id, the worst value that each metric may have.
Limits = dict[str, dict[str, Annotated[float, Meta(ge=-1e100, le=1e100)]]]
Event = Literal["pull_request", "merge_group", "push", "backfill", "dispatch"]
# An Actions matrix holds at most 256 jobs.
Shards = Annotated[int, Meta(ge=1, le=256)]
Commits = Annotated[int, Meta(ge=1, le=500)]


def check_requirements(requirements: Sequence[str]) -> Sequence[str]:
    """Return the requirements, but refuse one in which pip would find an option, a variable or a second line."""
    for text in filter(NOT_A_REQUIREMENT.search, requirements):
        raise PerfbotError(
            f"{text!r} is not a requirement. Name one package, as in `torch>=2.14`, with no option of pip and no "
            "variable. To use another index, set `PIP_EXTRA_INDEX_URL` on the runner."
        )
    return requirements


class MachineSettings(Struct, frozen=True, kw_only=True):
    """What `[github]` sets for every machine, and `[github.machines.NAME]` for one."""

    paths: tuple[str, ...] = ()
    ignore_paths: tuple[str, ...] = ()
    drafts: bool = False
    labels: tuple[str, ...] = ()
    skip_labels: tuple[str, ...] = ("skip-perfbot",)
    shards: Shards = 1
    subset: dict[Event, str] = {}
    comment: Literal["always", "changes"] = "always"
    push: Literal["each", "newest", "nightly"] = "each"
    merge_queue: Literal["measure", "reuse"] = "measure"
    branches: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    nightly_with: tuple[str, ...] = ()
    issues: bool = False

    def __post_init__(self) -> None:
        check_requirements(self.nightly_with)

    def subset_for(self, event: Event) -> str | None:
        # A merge queue repeats the pull request's check, and a backfill continues the pushes' series.
        follows: dict[Event, Event] = {"merge_group": "pull_request", "backfill": "push"}
        return self.subset.get(event) or self.subset.get(follows.get(event, event))


class GitHubSettings(MachineSettings, frozen=True, kw_only=True):
    """The `[github]` table."""

    push_limit: Commits = 10
    backfill_limit: Commits = 30
    data_branch: Annotated[str, Meta(pattern=r"\A\w[\w./-]*\Z")] = DATA_BRANCH
    store_pull_requests: bool = True
    public_pages: bool = False
    machines: dict[str, MachineSettings] = {}

    def for_machine(self, name: str) -> MachineSettings:
        return self.machines.get(name, self)


class Settings(Struct, frozen=True, kw_only=True):
    """docs/settings.md explains each key. A field whose type is a Struct is a table."""

    benchmarks: tuple[str, ...] = ("benchmarks",)
    pytest: tuple[str, ...] = ()
    pytest_args: tuple[str, ...] = ()
    asv: tuple[str, ...] = ()
    paths: tuple[str, ...] | None = None
    python: str | None = None
    requirements: tuple[str, ...] = ()
    build: str | None = None
    data: tuple[str, ...] = ()
    shared_caches: tuple[str, ...] = ()
    environment_cache_gb: Annotated[float, Meta(ge=0, le=10**6)] = 20.0
    explain: bool = True
    affected: bool = False
    interpreters: dict[str, str] = {}
    required_variants: tuple[str, ...] = ()
    threshold: Percent = 2.0
    thresholds: dict[str, Percent] = {}
    inconclusive_limit: Percent = 10.0
    deciding_metrics: tuple[str, ...] = ()
    counts_only: bool = False
    limits: Limits = {}
    memory_threshold_mb: Annotated[float, Meta(ge=0, le=2**30)] = 16.0
    budget: Seconds = 600.0
    timeout: Seconds = 600.0
    template: str | None = None
    renames: dict[str, str] = {}
    directions: dict[str, Literal["higher", "lower"]] = {}
    github: GitHubSettings = GitHubSettings()

    @property
    def suites(self) -> list[Suite]:
        entries: dict[Tool, tuple[str, ...]] = {"pytest": self.pytest, "asv": self.asv}
        return [
            Suite(tool, posixpath.normpath(path), self.pytest_args)
            for tool, paths in entries.items()
            for path in paths
        ]

    @property
    def benchmark_paths(self) -> tuple[str, ...]:
        """The paths of perfbot's own benchmarks, and of other tools' suites."""
        return (*self.benchmarks, *self.pytest, *self.asv)

    @property
    def named_metrics(self) -> list[str]:
        limited = (name for own in self.limits.values() for name in own)
        return sorted({*self.thresholds, *self.deciding_metrics, *limited})

    def threshold_for(self, metric: str, kind: MetricKind | None = None, own: float | None = None) -> float:
        """In percent. `own` is the benchmark's, and `kind` is needed only for a metric that is not built in."""
        kind, by_metric = kind or BUILT_IN.get(metric), self.thresholds.get(metric)
        if percentile := percentile_of(metric):
            return by_metric or max(TAIL_THRESHOLD, self.threshold_for(percentile[0], None, own))
        if metric in COUNTS:
            return by_metric or 0.0
        if kind and kind.threshold:
            return by_metric or max(kind.threshold, own or self.threshold)
        return own or by_metric or self.threshold


# Paths that are looked up inside each side's checkout.
CHECKOUT_PATHS = ("benchmarks", "pytest", "asv", "paths", "requirements", "data")
# These may lead out of a project's folder, to what it shares with the rest of the repository.
SHARED_PATHS = ("paths", "requirements", "data")


def load(root: Path) -> Settings:
    """Return the settings in a folder, or the defaults if it has none."""

    def read(name: str) -> bytes | None:
        try:
            return (root / name).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise PerfbotError(f"Cannot read {name}: {error.strerror}. Check its permissions.") from None

    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    return parse(read, root.relative_to(top))


def at_commit(repository: Repository, commit: str) -> Settings:
    return parse(lambda name: repository.read_file(commit, str(repository.prefix / name)), repository.prefix)


def parse(read: Callable[[str], bytes | None], prefix: Path = Path()) -> Settings:
    """Return the settings among the files that `read` gives by name. `prefix` is their folder in the repository."""
    origin = "perfbot.toml"
    if (data := read(origin)) is not None:
        table = _parse_toml(data, origin)
        if list(table) == ["tool"]:
            raise PerfbotError(f"{origin} takes its keys at the top. Remove the [tool.perfbot] line.")
    else:
        origin = "pyproject.toml"
        tools = _parse_toml(read(origin) or b"", origin).get("tool", {})
        table = tools.get("perfbot", {}) if isinstance(tools, dict) else {}
    try:
        table = _check(table, inspect.type_info(Settings), origin)
        settings = msgspec.convert(table, Settings)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "").replace(" - at", " for")
        raise PerfbotError(f"{origin}: {problem}. Correct that value.") from None
    for name in settings.named_metrics:
        if is_misspelt(name):
            raise PerfbotError(f"{origin}: unknown metric {name!r}. {suggest(name, BUILT_IN)}")
    for key in CHECKOUT_PATHS:
        for path in getattr(settings, key) or ():
            may_leave = prefix.parts and key in SHARED_PATHS
            parts = (posixpath.normpath(prefix / path) if may_leave else path).split("/")
            if posixpath.isabs(path) or ".." in parts or "\0" in path:
                limit = "project" if prefix.parts and not may_leave else "repository"
                raise PerfbotError(
                    f"{origin}: `{key}` holds {path!r}, which is outside the {limit}. "
                    "Give a path from this file's folder."
                )
    return structs.replace(settings, github=_with_inherited(table.get("github", {}), prefix))


def _with_inherited(github: dict[str, Any], prefix: Path) -> GitHubSettings:
    """Fill in a valid `[github]` table: what each machine inherits from it, and the project's data branch."""
    for own in github.get("machines", {}).values():
        own.update(github | own, subset=github.get("subset", {}) | own.get("subset", {}))
    # Each project has its own, as two may well have cases of one name.
    github.setdefault("data_branch", "-".join([DATA_BRANCH, *re.findall(r"\w+", str(prefix))]))
    return msgspec.convert(github, GitHubSettings)


def parse_overrides(items: Iterable[str]) -> dict[str, Any]:
    """The parameters that `--set KEY=VALUE` changes. A value is JSON, or else text."""
    found: dict[str, Any] = {}
    for item in items:
        key, equals, text = item.partition("=")
        if not equals or not key.isidentifier():
            raise PerfbotError(f"{item!r} is not KEY=VALUE, such as new_tokens=100.")
        try:
            python_words = {"True": "true", "False": "false", "None": "null"}
            found[key] = json.loads(python_words.get(text, text), parse_constant=str)
        except (ValueError, RecursionError):
            found[key] = text
    return found


def _parse_toml(data: bytes, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(decode_text(data))
    except UnicodeError:
        raise PerfbotError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise PerfbotError(f"{origin} is not valid TOML: {error}. Correct that line.") from None


def _check(value: Any, kind: inspect.Type, origin: str, prefix: str = "") -> Any:
    """Refuses unknown keys at any depth, and reads a lone string as a list of one."""
    if isinstance(kind, inspect.UnionType):
        # Every union here is a type and None, which TOML cannot write.
        kind = kind.types[0]
    if isinstance(kind, inspect.LiteralType) and value not in kind.values:
        choices = " or ".join(map(json.dumps, kind.values))
        raise PerfbotError(f"{origin}: `{prefix[:-1]}` is {value!r}. Write {choices}.")
    if isinstance(kind, inspect.VarTupleType) and isinstance(value, str):
        return [value]
    if not isinstance(value, dict):
        return value
    checked = {}
    for key, item in value.items():
        if isinstance(kind, inspect.StructType):
            fields = {field.name: field.type for field in kind.fields}
        elif isinstance(kind, inspect.DictType):
            if item and isinstance(item, dict) and isinstance(kind.value_type, inspect.FloatType):
                raise PerfbotError(
                    f'{origin}: a name with a dot needs quotes in {prefix[:-1]}. Write "{key}.{min(item)}".'
                )
            # A table takes any key, unless its type lists them.
            fields = dict.fromkeys(getattr(kind.key_type, "values", [key]), kind.value_type)
        else:
            return value
        if key not in fields:
            raise PerfbotError(f"{origin}: unknown setting {prefix + key!r}. {suggest(key, fields)}")
        checked[key] = _check(item, fields[key], origin, f"{prefix}{key}.")
    return checked
