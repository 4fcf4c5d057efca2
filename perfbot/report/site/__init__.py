"""The static dashboard. Its data travels as scripts, since a page opened from a file cannot fetch."""

import hashlib
import itertools
import logging
import os
from importlib.resources import files
from pathlib import Path

import jinja2
import msgspec

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.history.analysis import BranchHistory
from perfbot.history.branch import Branch
from perfbot.history.catalog import Query
from perfbot.history.difference import Comparer
from perfbot.metrics import prominence
from perfbot.report import variants
from perfbot.report.comparison.merge import grouped
from perfbot.report.site import data
from perfbot.text import numbers

log = logging.getLogger(__name__)

# Every file starts with this. One that does not is somebody else's.
MARK = "Written by `perfbot site`, which replaces this file."
ASSETS = "perfbot-site"
# Comparisons are worked out ahead, as the page judges nothing. These bound the time that each kind takes.
TAG_ROWS, OTHER_ROWS = 200_000, 5_000
FEWEST_COMPARISONS, MOST_COMPARISONS = 8, 100
NEWEST_TAGS = 8


def write(
    repository: Repository,
    folder: Path,
    *,
    branch: str | None = None,
    since: str | None = None,
    repository_url: str | None = None,
) -> Path:
    """Write the dashboard and return the path of its page. Only files that perfbot wrote are replaced."""
    url = data.web_address(repository, repository_url)
    site = SiteFolder(folder)
    history = BranchHistory(Query(repository.project), Branch.named(repository, branch))
    trend = history.trend(since)
    if not trend.series:
        log.warning("There is no history to show yet. Use `perfbot sync`, `perfbot run` or `perfbot import`.")
    shown = {point.commit for series in trend.series for point in series.points}
    order = {run.commit: run.date for run in history.runs.values() if run.commit in shown}
    subjects = data.subjects(repository)
    places = {commit: place for place, commit in enumerate(order)}
    known = [(commit, date, subjects.get(commit, "")) for commit, date in order.items()]
    comparer = Comparer(history)
    comparisons = {
        f"{old}..{new}": site.add_data(data.comparison(comparer.between(old, new)))
        for old, new in _likely_questions(list(repository.tags()), list(order), len(trend.series))
    }
    groups = variants.by_parameters(trend.series)
    regressions = data.regressions(itertools.chain(*groups), places, subjects)
    metrics = sorted({series.metric for series in trend.series}, key=prominence)
    by_benchmark = grouped(itertools.chain(*groups), lambda series: series.benchmark)
    sweeps = [
        (name, site.add_data(plots)) for name, own in by_benchmark.items() if (plots := data.sweeps(own))
    ]
    overview = {
        "title": "/".join(url.split("/")[3:]) if url else repository.project.name,
        "url": url,
        "branch": trend.branch,
        "commit_count": len(order),
        "last_date": max(order.values(), default=None),
        "commits": site.add_data(
            {"commits": known, "comparisons": comparisons, **data.other_names(history.branch, places)}
        ),
        "sweeps": sweeps,
        "failing": trend.failing,
        "scales": numbers.SCALES,
        "metrics": [(metric, numbers.label(metric)) for metric in metrics],
        "groups": [
            data.summary(group) | {"file": site.add_data(data.details(group, places))} for group in groups
        ],
        "regressions": regressions[: data.LATEST_REGRESSIONS],
        "older_regressions": len(regressions[data.LATEST_REGRESSIONS :]),
    }
    page = jinja2.Template(_source("index.html.j2").decode(), autoescape=True, trim_blocks=True).render(
        mark=MARK,
        asset=site.add_asset,
        folder=ASSETS,
        # Inside a script element, only "<" can end the data early.
        overview=msgspec.json.encode(overview).decode().replace("<", "\\u003c"),
    )
    return site.finish(page)


def _likely_questions(tags: list[str], commits: list[str], series: int) -> list[tuple[str, str]]:
    """Return the pairs to compare. An empty name stands for the newest commit."""
    kinds = (
        (TAG_ROWS, [(tag, "") for tag in tags]),
        (OTHER_ROWS, list(itertools.permutations(tags[:NEWEST_TAGS], 2))),
        (OTHER_ROWS, [(commit, "") for commit in commits[-2::-1]]),
    )
    return [
        pair
        for rows, pairs in (kinds if series else ())
        for pair in pairs[: min(max(rows // series, FEWEST_COMPARISONS), MOST_COMPARISONS)]
    ]


def _source(name: str) -> bytes:
    return files("perfbot.templates").joinpath(f"site/{name}").read_bytes()


class SiteFolder:
    """The page is replaced last and old files go after it, so an interrupted write leaves a working site."""

    def __init__(self, folder: Path) -> None:
        self._page = folder / "index.html"
        self._assets = folder / ASSETS
        self._written: set[str] = set()
        for path in (folder, self._assets):
            _require(path, path.is_dir())
        _require(self._assets, not self._assets.is_symlink())
        _require(self._page, _is_ours(self._page))

    def add_asset(self, name: str) -> str:
        """Returns the file's address from the page."""
        content = _source(name)
        name = name.removeprefix("vendor/")
        self._add(name, content)
        return f"{ASSETS}/{name}?v={hashlib.sha256(content).hexdigest()[:8]}"

    def _add(self, name: str, content: bytes) -> None:
        _replace(self._assets / name, f"/* {MARK} */\n".encode() + content)
        self._written.add(name)

    def add_data(self, value: object) -> str:
        """Returns the name under which the page can load the value. It changes when the value does."""
        encoded = msgspec.json.encode(value, enc_hook=str)
        name = f"data-{hashlib.sha256(encoded).hexdigest()[:16]}"
        self._add(f"{name}.js", b'receive("%s",%s);\n' % (name.encode(), encoded))
        return name

    def finish(self, page: str) -> Path:
        _replace(self._page, page.encode())
        for path in self._assets.iterdir():
            if path.name not in self._written and _is_ours(path):
                path.unlink()
        return self._page


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return MARK.encode() in file.read(100)


def _require(path: Path, is_fit: bool) -> None:
    if os.path.lexists(path) and not is_fit:
        raise PerfbotError(
            f"{path} is in the way, and perfbot did not write it. Move it, or name another folder."
        )


def _replace(path: Path, content: bytes) -> None:
    _require(path, _is_ours(path))
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise PerfbotError(
            f"Cannot write {path}: {error.strerror}. Check the folder's permissions and the free disk space."
        ) from None
