"""Has pytest collect a suite, with this module as the plugin in place of pytest-benchmark and pytest-codspeed."""

import contextlib
import hashlib
import importlib.util
import re
import reprlib
import sys
import tempfile
from collections.abc import Generator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from _pytest.config import _prepareconfig
from _pytest.skipping import evaluate_skip_marks

from perfbot.benchmarks.base import Benchmark
from perfbot.benchmarks.options import as_json
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.protocol import Failed
from perfbot.runtime import imports
from perfbot.runtime.objects import attributes
from perfbot.suites import Suite, shows
from perfbot.worker.suites.case import LONGEST_LABEL, SuiteCase, portable, unusable, with_options
from perfbot.worker.suites.pytest_fixture import TIMING_OPTIONS, BenchmarkFixture
from perfbot.worker.suites.pytest_run import FIXTURE, PytestCase, uses_fixture

MARKERS = ("benchmark", "codspeed_benchmark")
# pytest loads no plugin whose name is taken. pytest-randomly would give each side other data.
REPLACED_PLUGINS = ("benchmark", "codspeed", "randomly")
# Of those plugins, of coverage, which would slow every line, and of others that need not be installed.
DROPPED_OPTIONS = re.compile(
    r"--(benchmark-|codspeed|randomly-|cov\b|no-cov\b|timeout\b|dist\b)|-n(\d+|auto)?$"
)
# A conftest.py may read the options of the replaced plugins. They are as in a run of the benchmarks alone.
UNSET_OPTIONS = """
    benchmark_skip benchmark_disable benchmark_save benchmark_autosave benchmark_save_data benchmark_json
    benchmark_compare benchmark_compare_fail benchmark_storage benchmark_netrc benchmark_histogram benchmark_csv
    benchmark_sort benchmark_group_by benchmark_columns benchmark_name benchmark_time_unit benchmark_verbose
    benchmark_quiet benchmark_cprofile benchmark_cprofile_loops benchmark_cprofile_top benchmark_cprofile_dump
    benchmark_precision benchmark_confidence benchmark_calibration_precision benchmark_warmup_iterations
    codspeed_mode codspeed_warmup_time codspeed_max_time codspeed_max_rounds randomly_seed
"""
PLUGIN_OPTIONS = {
    **dict.fromkeys(UNSET_OPTIONS.split()),
    **dict.fromkeys(("benchmark_only", "benchmark_enable", "codspeed"), True),
    **{f"benchmark_{name}": value for name, value in TIMING_OPTIONS.items()},
}
DESELECTED = "pytest's configuration leaves it out. Select it with the setting `pytest_args`."
ABOUT_BENCHMARKS = re.compile("bench|codspeed|perf")

Wrapper = Generator[None, Any, None]
# What could not be collected.
_unusable: list[SuiteCase] = []
# Also what is deselected afterwards.
_collected: list[Any] = []


def cases(suite: Suite, path: Path, overrides: Mapping[str, Any]) -> list[SuiteCase]:
    """Takes the steps of `pytest.main` up to its loop over the tests, which the worker's own loop replaces."""
    _stand_in_for_missing_packages()
    arguments = [
        *("--capture=no", "--color=no", "--maxfail=0", f"--basetemp={tempfile.gettempdir()}/pytest"),
        *("-o", "required_plugins=", "-o", "faulthandler_timeout=0"),
        *suite.arguments,
        # The whole entry, so that one file of it gets the same configuration and ids.
        str(imports.project / suite.path),
    ]
    try:
        config = _prepareconfig(arguments, [sys.modules[__name__], *map(ModuleType, REPLACED_PLUGINS)])
    except pytest.UsageError as error:
        cause = str(error).rpartition("error: ")[2].partition("\n")[0]
        raise BenchmarkError(
            f"pytest stopped: {cause}. Install its plugins, or correct `addopts` or `pytest_args`."
        ) from None
    except Exception as error:
        raise getattr(error, "cause", error) from None
    config.args = [str(path)]
    for name, value in PLUGIN_OPTIONS.items():
        for spelling in (name, f"--{name.replace('_', '-')}"):
            vars(config.option).setdefault(spelling, value)
    session = pytest.Session.from_config(config)
    config._do_configure()
    # Files such as bench_parse.py, which a project's own command names.
    files = {file for file in path.rglob("*.py") if shows("pytest", file) and file.name != "conftest.py"}
    for file in files:
        config.addinivalue_line("python_files", file.name)
    config.hook.pytest_sessionstart(session=session)
    try:
        config.hook.pytest_collection(session=session)
    except pytest.UsageError:
        # It goes on to say that it found nothing in what it could not collect.
        if not _unusable:
            raise
    selected = set(session.items)
    listed = [
        _case(item, overrides, is_selected=item in selected)
        for item in dict.fromkeys([*_collected, *session.items])
        if uses_fixture(item) or any(map(item.get_closest_marker, MARKERS))
    ] + _unusable
    ignored = files - {item.path for item in _collected} - {case.file for case in _unusable}
    return listed + [unusable(file, Unavailable(DESELECTED)) for file in sorted(ignored)]


def _case(item: Any, overrides: Mapping[str, Any], *, is_selected: bool) -> SuiteCase:
    callspec, marker = getattr(item, "callspec", None), item.get_closest_marker("perfbot")
    suffix = f"[{callspec.id}]" if callspec and item.nodeid.endswith(f"[{callspec.id}]") else ""
    name = item.nodeid.removesuffix(suffix)
    shown = dict(callspec.params) if callspec else {}
    values_digest = _digest(name, shown)
    if callspec and not all(map(_is_plain, shown.values())):
        shown = {"id": portable(callspec.id)}
    try:
        kind = with_options(name, Benchmark, marker.kwargs if marker else {}, overrides)
        reason = getattr(evaluate_skip_marks(item), "reason", None) if is_selected else DESELECTED
    except (Exception, pytest.fail.Exception) as error:
        return unusable(item.path, error, portable(item.nodeid))
    return PytestCase(
        name,
        kind,
        getattr(item, "function", type(item)),
        file=item.path,
        suffix=portable(suffix),
        shown=as_json(shown),
        values_digest=values_digest,
        fault=None if reason is None else Failed("unavailable", reason),
        item=item,
    )


def _digest(name: str, params: Mapping[str, Any]) -> str | None:
    """reprlib bounds the work and puts sets in order. An object that has no repr of its own goes by its attributes."""
    writer = reprlib.Repr()
    writer.maxstring = writer.maxother = LONGEST_LABEL
    values = (
        attributes(value) if " object at 0x" in writer.repr(value) else value for value in params.values()
    )
    with contextlib.suppress(Exception):
        return hashlib.sha256(portable(name + "".join(map(writer.repr, values))).encode()).hexdigest()
    return None


def _is_plain(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= LONGEST_LABEL and portable(value) == value
    return value is None or type(value) in (bool, int, float)


def _stand_in_for_missing_packages() -> None:
    """Tests import `BenchmarkFixture` from them, for their annotations."""
    for package in ("pytest_benchmark", "pytest_codspeed"):
        if sys.modules.get(package, ...) is not None and importlib.util.find_spec(package):
            continue
        for name in (package, f"{package}.fixture", f"{package}.plugin"):
            sys.modules[name] = module = ModuleType(name)
            vars(module).update(BenchmarkFixture=BenchmarkFixture, __path__=[], fixture=module, plugin=module)
            module.__spec__ = importlib.util.spec_from_loader(name, None)


@pytest.fixture
def benchmark(request: Any) -> BenchmarkFixture:
    return request.node.stash[FIXTURE]


@pytest.fixture
def codspeed_benchmark(request: Any) -> BenchmarkFixture:
    return request.node.stash[FIXTURE]


@pytest.fixture
def benchmark_weave(benchmark: BenchmarkFixture) -> Any:
    return benchmark.weave


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: Any, parser: Any, args: list[str]) -> Wrapper:
    early_config.known_args_namespace.cov_source = []
    yield
    unknown = parser.parse_known_and_unknown_args(args)[1]
    kept, is_value = [], False
    for argument in args:
        is_dropped = DROPPED_OPTIONS.match(argument) and (argument in unknown or "cov" in argument)
        if not is_dropped and (argument.startswith("-") or not is_value):
            kept.append(argument)
        is_value = bool(is_dropped) and "=" not in argument
    args[:] = kept


def pytest_itemcollected(item: Any) -> None:
    _collected.append(item)


def pytest_configure(config: Any) -> None:
    for marker in (*MARKERS, "perfbot"):
        config.addinivalue_line("markers", f"{marker}: read by perfbot")
    # `-m "not benchmark"` keeps them out of the usual run, which this is not.
    if ABOUT_BENCHMARKS.search(config.option.markexpr):
        config.option.markexpr = ""


@pytest.hookimpl(tryfirst=True)
def pytest_plugin_registered(manager: Any) -> None:
    """A conftest.py may have hooks for pytest-benchmark's reports, and pytest refuses those that nobody calls."""
    for name, hook in vars(manager.hook).items():
        for implementation in hook.get_hookimpls() if name.startswith("pytest_benchmark_") else ():
            implementation.optionalhook = True


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_timeout_set_timer() -> bool:
    """pytest-timeout would count the whole round, with the other side's turns."""
    return True


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: Any) -> Wrapper:
    report, path = (yield).get_result(), collector.path
    # A folder of ordinary tests may hold files that cannot be imported here.
    if report.passed or (path.is_file() and not re.search(b"bench|codspeed", path.read_bytes())):
        return
    error = report.call.excinfo.value
    if report.skipped:
        error = Unavailable(str(error))
    elif isinstance(error, pytest.Collector.CollectError):
        error = error.__cause__ or error
    name = collector.nodeid if isinstance(collector, pytest.Class) else None
    _unusable.append(unusable(path, getattr(error, "cause", error), name))
