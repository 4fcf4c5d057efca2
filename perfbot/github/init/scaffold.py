"""Renders the templates in `templates/init/` into the user's repository."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from pathlib import Path

import jinja2

from perfbot import settings
from perfbot.errors import PerfbotError, suggest
from perfbot.git import SETTINGS_TABLE, Repository
from perfbot.github import machines
from perfbot.github.init import edits
from perfbot.github.init import source as sources
from perfbot.github.jobs.pages import OTHER_SITE
from perfbot.history.branch import default_tip
from perfbot.measure.workspace import other_suites

log = logging.getLogger(__name__)

# The labels that every runner of a kind has, and the device that it must measure on.
KINDS = {
    "cuda": (("self-hosted", "linux"), "cuda"),
    "mac": (("self-hosted", "macOS", "ARM64"), "mps"),
    "hosted": ((), None),
}
# A machine's own label must not be one that GitHub gives to other runners.
DEFAULT_LABELS = ("self-hosted", "linux", "macos", "windows", "x64", "arm", "arm64")
SET_UP = ".github/perfbot-setup.sh"
PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", "benchmarks")


@dataclass(frozen=True)
class Runner:
    name: str
    # The value of `runs-on:`.
    labels: str
    device: str | None

    @classmethod
    def parse(cls, text: str) -> "Runner":
        kind, _, name = text.partition(":")
        if kind not in KINDS:
            raise PerfbotError(f"--runner takes cuda, mac or hosted, not {kind!r}. {suggest(kind, KINDS)}")
        name, (labels, device) = name or kind, KINDS[kind]
        if not re.fullmatch(machines.NAME, name):
            raise PerfbotError(f"{name!r} cannot name a machine. Use small letters, digits and hyphens.")
        if not labels:
            return cls(name, "ubuntu-latest", device)
        if name in DEFAULT_LABELS:
            raise PerfbotError(
                f"{name!r} cannot name a machine, as other runners have that label. Choose another."
            )
        return cls(name, f'[{", ".join(labels)}, "{name}"]', device)


def project_here() -> Repository:
    """The project that has settings; or else the nearest folder that looks like a project, or the root."""
    repository = Repository.find()
    inner = Path.cwd().resolve().relative_to(repository.root)
    if not repository.prefix.parts and not _has_settings(repository.root):
        marked = (
            folder
            for folder in (inner, *inner.parents)
            if any((repository.root / folder / name).exists() for name in PROJECT_MARKS)
        )
        repository = replace(repository, prefix=next(marked, Path()))
    if "${{" in str(repository.prefix) or not re.fullmatch(r'[^"\\\x00-\x1f]+', str(repository.prefix)):
        raise PerfbotError(f"A workflow cannot name the folder {str(repository.prefix)!r}. Rename it.")
    return repository


def write(
    repository: Repository,
    runners: Sequence[str],
    source: str | None,
    *,
    pages: bool,
    watch: bool = False,
    counts_only: bool = False,
) -> Iterator[str]:
    """Writes the files that are missing and adds to those that are there. Yields what was done, in lines."""
    root, prefix = repository.root, repository.prefix
    asked = _runners(repository, runners, counts_only)
    source = sources.choose(root, source)
    template = partial(
        templates(source, default_tip(repository)[0] or "main", prefix), counts_only=counts_only
    )
    suites = other_suites.as_settings(other_suites.detect(repository.project))
    starting = _starting_files(
        repository.project, template, _current_settings(repository.project), bool(suites)
    )
    home = str(prefix / ("perfbot.toml" if "perfbot.toml" in starting else "pyproject.toml"))
    texts = {str(prefix / name): _text(root, str(prefix / name), fresh) for name, fresh in starting.items()}
    if suites:
        texts[home] = _with_suites(home, _text(root, home, texts.get(home, "")), suites)
    if source:
        texts[SET_UP] = _text(root, SET_UP, template("setup.sh"))
        for name, text in _workflows(repository, template, asked, pages=pages, watch=watch):
            if counts_only and machines.of_workflow(name) in asked:
                text = edits.counting_only(text)
            if sources.is_outdated(root):
                text = edits.upgraded(name, text)
            texts[name] = edits.with_source(text, sources.in_use(root) or source, source)
    is_new = not all((root / name).exists() for name in texts)
    for name, text in sorted(texts.items()):
        if text == _text(root, name):
            yield f"kept  {name}"
            continue
        verb = "updated" if (root / name).exists() else "wrote"
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode(errors="surrogateescape"))
        yield f"{verb} {name}"
        yield from (f"      {line}" for line in suites if name == home and line in text)
    if source and is_new:
        yield f"\nNext: try `perfbot run`, install your project's libraries in {SET_UP}, then commit and push."


def _text(root: Path, name: str, fresh: str = "") -> str:
    """Return a file's text with its line ends as they are, or `fresh` if there is no such file."""
    blocking = next((folder for folder in (root / name).parents if folder.is_file()), None)
    if blocking:
        raise PerfbotError(f"Cannot write {name}: {blocking.name} is a file. Move it out of the way.")
    return (root / name).read_bytes().decode(errors="surrogateescape") if (root / name).exists() else fresh


def _workflows(
    repository: Repository,
    template: Callable[..., str],
    asked: dict[str, Runner],
    *,
    pages: bool,
    watch: bool,
) -> Iterator[tuple[str, str]]:
    """Yield each workflow's path and text, with the triggers that the options and the settings need."""
    root = repository.root
    names = sorted({*machines.installed(root), *asked})
    for name in names:
        path = machines.workflow_path(name)
        text = _text(root, path, template("measure.yml", runner=asked[name]) if name in asked else "")
        owner = repository if name in asked else machines.project_of(name, root)
        options = _current_settings(owner.project).github.for_machine(name)
        # Release 0.2 kept the schedule in each machine's workflow.
        watch = watch or machines.needs_schedule(options) or edits.OLD_SCHEDULE in text
        yield path, edits.with_items(path, text, r"push:[\s{]*branches", options.branches or ())
    titles = [f"perfbot measure {name}" for name in names]
    shared = _text(root, machines.SHARED, template("perfbot.yml", workflows=titles))
    if pages and "/pages.yml" not in shared:
        _refuse_other_site(repository)
        shared = edits.below(shared, "jobs", template("pages.yml"))
        shared = edits.below(shared, "on", "workflow_dispatch: # publishes the dashboard\n")
    yield machines.SHARED, edits.with_items(machines.SHARED, shared, "workflows", titles)
    if watch or (root / machines.NIGHTLY).exists():
        yield machines.NIGHTLY, _text(root, machines.NIGHTLY, template("nightly.yml"))


def _runners(repository: Repository, options: Sequence[str], counts_only: bool) -> dict[str, Runner]:
    """Return the machines that were asked for, by name."""
    installed, own = machines.installed(repository.root), machines.of_project(repository)
    suffix = "-".join(re.findall(r"[a-z0-9]+", repository.project.name.lower()))[:30] or "2"
    usual = f"hosted:hosted-{suffix}" if "hosted" in installed else "hosted"
    asked: dict[str, Runner] = {}
    for runner in map(Runner.parse, options or ([] if own else [usual])):
        name = runner.name
        if name in installed and name not in own:
            raise PerfbotError(
                f"The machine {name!r} measures another project, in "
                f"{machines.project_of(name, repository.root).project}. "
                f"Give this project's a name of its own, as in --runner KIND:{name[:9]}-{suffix}."
            )
        if asked.setdefault(name, runner) != runner:
            raise PerfbotError(
                "Two machines have the same name. Give each its own, as in --runner cuda:h100."
            )
    if counts_only and not asked:
        raise PerfbotError(
            f"Say which machine is to count only, as in --runner hosted:counts. There is {', '.join(own)}."
        )
    return asked


def templates(source: str | None, branch: str, prefix: Path = Path()) -> Callable[..., str]:
    """A function from a template's name and values to its text."""
    # Jinja's own braces would clash with the workflows' ${{ }}.
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(
            lambda name: (files("perfbot.templates") / "init" / name).read_text("utf-8")
        ),
        variable_start_string="<<",
        variable_end_string=">>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        uses=partial(edits.uses, source or ""),
        # In `branches:` these characters are patterns.
        branch=json.dumps(re.sub(r"([*?+!\[\]])", r"\\\1", branch), ensure_ascii=False),
        set_up=SET_UP,
        counts_only=False,
        project=json.dumps(str(prefix), ensure_ascii=False) if prefix.parts else None,
    )
    return lambda name, **values: environment.get_template(f"{name}.j2").render(values)


def _current_settings(root: Path) -> settings.Settings:
    try:
        return settings.load(root)
    except PerfbotError as error:
        log.warning("%s", error)
        return settings.Settings()


def _with_suites(name: str, text: str, lines: Sequence[str]) -> str:
    """Puts the keys that the file lacks first in their table. Even an empty list is the user's choice."""
    table = r"\A\ufeff?" if name.endswith("perfbot.toml") else r"^\[tool\.perfbot\][^\n]*\n"
    start = re.search(table, text, re.MULTILINE)
    if not start or "\0" in text:
        log.warning("Add this to perfbot's settings in %s: %s", name, ", ".join(lines))
        return text
    before, after = text[: start.end()], text[start.end() :]
    own = re.split(r"(?m)^\s*\[\w", after)[0]
    lacking = (line for line in lines if not re.search(rf"""(?m)^\s*["']?{line.split()[0]}["']?\s*=""", own))
    return before + "".join(line + ("\r\n" if "\r\n" in text else "\n") for line in lacking) + after


def _starting_files(
    root: Path, template: Callable[..., str], current: settings.Settings, found: bool
) -> dict[str, str]:
    wanted = {}
    # perfbot.toml would hide settings that are kept in pyproject.toml.
    if (root / "perfbot.toml").exists() or not _has_settings(root):
        wanted["perfbot.toml"] = template("perfbot.toml")
    if (
        current.benchmarks
        and not current.suites
        and not found
        and not _has_benchmarks(root, current.benchmarks)
    ):
        first = current.benchmarks[0].rstrip("/")
        wanted[first if first.endswith(".py") else f"{first}/first.py"] = template("first.py")
    return wanted


def _has_settings(folder: Path) -> bool:
    pyproject = folder / "pyproject.toml"
    table = pyproject.is_file() and SETTINGS_TABLE.search(pyproject.read_text("utf-8-sig", errors="replace"))
    return bool(table) or (folder / "perfbot.toml").exists()


def _has_benchmarks(root: Path, paths: Sequence[str]) -> bool:
    found = (file for path in paths for file in (root / path, *(root / path).rglob("*.py")) if file.is_file())
    return any(b"perfbot" in file.read_bytes() for file in found)


def _refuse_other_site(repository: Repository) -> None:
    """A repository has one Pages site, and each deployment replaces all of it."""
    if repository.git("for-each-ref", "refs/heads/gh-pages", "refs/remotes/origin/gh-pages"):
        raise PerfbotError(OTHER_SITE.format("the branch gh-pages") + " If that branch is unused, delete it.")
    for path in (repository.root / machines.WORKFLOWS).glob("*.y*ml"):
        if re.search(
            rb"(?m)^[^#\n]*(deploy-pages|gh-pages|gh-deploy|pages-deploy|ghp-import)", path.read_bytes()
        ):
            raise PerfbotError(OTHER_SITE.format(path.name))
