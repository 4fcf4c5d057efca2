"""Renders the templates in `templates/init/` into the user's repository."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import jinja2

from perfbot import settings
from perfbot.errors import PerfbotError, suggest
from perfbot.git import Repository
from perfbot.github import machines
from perfbot.github.init import edits
from perfbot.github.init import source as sources
from perfbot.github.jobs.pages import OTHER_SITE
from perfbot.history.branch import default_tip
from perfbot.measure.workspace import other_suites

log = logging.getLogger(__name__)

# The labels that every runner of a kind has, and the device that it must measure on.
KINDS = {
    "cuda": ("self-hosted, linux", "cuda"),
    "mac": ("self-hosted, macOS, ARM64", "mps"),
    "hosted": (None, None),
}
# A machine's own label must not be one that GitHub gives to other runners.
DEFAULT_LABELS = ("self-hosted", "linux", "macos", "windows", "x64", "arm", "arm64")
SET_UP = ".github/perfbot-setup.sh"
PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", "benchmarks")


def project_here() -> Repository:
    """The project that has settings; or else the nearest folder that looks like a project, or the root."""
    repository = Repository.find()
    inner = Path.cwd().resolve().relative_to(repository.root)
    if not repository.prefix.parts and not repository.has_settings(Path()):
        marked = (
            folder
            for folder in (inner, *inner.parents)
            if any((repository.root / folder / name).exists() for name in PROJECT_MARKS)
        )
        repository = replace(repository, prefix=next(marked, Path()))
    if re.search(r'\$\{\{|["\\\x00-\x1f]', str(repository.prefix)):
        raise PerfbotError(f"A workflow cannot name the folder {str(repository.prefix)!r}. Rename it.")
    return repository


def write(
    repository: Repository,
    runners: Sequence[str],
    source: str | None,
    *,
    pages: bool,
    watch: bool,
    counts_only: bool,
) -> Iterator[str]:
    """Write the files that are missing and add to those that are there. Yield what was done, in lines."""
    root, project = repository.root, repository.project
    asked = _runners(repository, runners, counts_only)
    source = sources.choose(root, source)
    template = _templates(repository, source or "", counts_only)
    suites = other_suites.as_settings(other_suites.detect(project))
    texts = {}
    home = project / "perfbot.toml"
    if home.exists() or not repository.has_settings(repository.prefix):
        texts[home] = _text(home, template("perfbot.toml"))
    else:
        # perfbot.toml would hide the settings that are kept there.
        home = project / "pyproject.toml"
    if suites:
        texts[home] = _with_suites(home.name, texts.get(home) or _text(home), suites)
    elif first := _first_benchmark(project):
        texts[first] = _text(first, template("first.py"))
    if source:
        texts[root / SET_UP] = _text(root / SET_UP, template("setup.sh"))
        for name, text in _workflows(repository, template, asked, pages=pages, watch=watch):
            if counts_only and machines.of_workflow(name) in asked:
                text = edits.counting_only(text)
            texts[root / name] = edits.with_source(text, sources.in_use(root) or source, source)
    is_new = not all(map(Path.exists, texts))
    for path, text in sorted(texts.items()):
        if text == _text(path):
            yield f"kept  {path.relative_to(root)}"
            continue
        verb = "updated" if path.exists() else "wrote"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(errors="surrogateescape"))
        yield f"{verb} {path.relative_to(root)}"
        yield from (f"      {line}" for line in suites if path == home and line in text)
    if source and is_new:
        yield f"\nNext: try `perfbot run`, install your project's libraries in {SET_UP}, then commit and push."


def _text(path: Path, fresh: str = "") -> str:
    """Return a file's text with its line ends as they are, or `fresh` if there is no such file."""
    for folder in filter(Path.is_file, path.parents):
        raise PerfbotError(f"Cannot write {path}: {folder.name} is a file. Move it out of the way.")
    return path.read_bytes().decode(errors="surrogateescape") if path.exists() else fresh


def _workflows(
    repository: Repository, template: Callable[..., str], asked: dict[str, str], *, pages: bool, watch: bool
) -> Iterator[tuple[str, str]]:
    """Yield each workflow's path and text, with the triggers that the options and the settings need."""
    root = repository.root
    names = sorted({*machines.installed(root), *asked})
    for name in names:
        path = machines.workflow_path(name)
        fresh = template("measure.yml", machine=name, kind=KINDS[asked[name]]) if name in asked else ""
        owner = repository if name in asked else machines.project_of(name, root)
        options = _current_settings(owner.project).github.for_machine(name)
        watch = watch or machines.needs_schedule(options)
        yield (
            path,
            edits.with_items(path, _text(root / path, fresh), r"push:[\s{]*branches", options.branches),
        )
    titles = [f"perfbot measure {name}" for name in names]
    shared = _text(root / machines.SHARED, template("perfbot.yml", workflows=titles))
    if pages and "/pages.yml" not in shared:
        _refuse_other_site(repository)
        shared = edits.below(shared, "jobs", template("pages.yml"))
        shared = edits.below(shared, "on", "workflow_dispatch: # publishes the dashboard\n")
    yield machines.SHARED, edits.with_items(machines.SHARED, shared, "workflows", titles)
    if watch or (root / machines.NIGHTLY).exists():
        yield machines.NIGHTLY, _text(root / machines.NIGHTLY, template("nightly.yml"))


def _runners(repository: Repository, options: Sequence[str], counts_only: bool) -> dict[str, str]:
    """Return the kind of each machine that was asked for, by its name."""
    installed, own = machines.installed(repository.root), machines.of_project(repository)
    suffix = "-".join(re.findall(r"[a-z0-9]+", repository.project.name.lower()))[:30] or "2"
    usual = f"hosted:hosted-{suffix}" if "hosted" in installed else "hosted"
    asked: dict[str, str] = {}
    for option in options or ([] if own else [usual]):
        kind, _, name = option.partition(":")
        name = name or kind
        if kind not in KINDS:
            raise PerfbotError(f"--runner takes cuda, mac or hosted, not {kind!r}. {suggest(kind, KINDS)}")
        if not re.fullmatch(machines.NAME, name):
            raise PerfbotError(f"{name!r} cannot name a machine. Use small letters, digits and hyphens.")
        if kind != "hosted" and name in DEFAULT_LABELS:
            raise PerfbotError(
                f"{name!r} cannot name a machine, as other runners have that label. Choose another."
            )
        if name in installed and name not in own:
            raise PerfbotError(
                f"The machine {name!r} measures another project, in "
                f"{machines.project_of(name, repository.root).project}. "
                f"Give this project's a name of its own, as in --runner KIND:{name[:9]}-{suffix}."
            )
        if asked.setdefault(name, kind) != kind:
            raise PerfbotError(
                "Two machines have the same name. Give each its own, as in --runner cuda:h100."
            )
    if counts_only and not asked:
        raise PerfbotError(
            f"Say which machine is to count only, as in --runner hosted:counts. There is {', '.join(own)}."
        )
    return asked


def _templates(repository: Repository, source: str, counts_only: bool) -> Callable[..., str]:
    """Return a function from a template's name and values to its text."""
    branch, prefix = default_tip(repository)[0] or "main", repository.prefix
    # Jinja's own braces would clash with the workflows' ${{ }}.
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("perfbot.templates", "init"),
        variable_start_string="<<",
        variable_end_string=">>",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        uses=partial(edits.uses, source),
        # In `branches:` these characters are patterns.
        branch=json.dumps(re.sub(r"([*?+!\[\]])", r"\\\1", branch), ensure_ascii=False),
        set_up=SET_UP,
        counts_only=counts_only,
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
    table = r"\A\ufeff?" if name == "perfbot.toml" else r"^\[tool\.perfbot\][^\n]*\n"
    start = re.search(table, text, re.MULTILINE)
    if not start or "\0" in text:
        log.warning("Add this to perfbot's settings in %s: %s", name, ", ".join(lines))
        return text
    before, after = text[: start.end()], text[start.end() :]
    own = re.split(r"(?m)^\s*\[\w", after)[0]
    lacking = (line for line in lines if not re.search(rf"""(?m)^\s*["']?{line.split()[0]}["']?\s*=""", own))
    return before + "".join(line + ("\r\n" if "\r\n" in text else "\n") for line in lacking) + after


def _first_benchmark(project: Path) -> Path | None:
    """Return the path for an example benchmark, unless the project has benchmarks already."""
    current = _current_settings(project)
    files = (
        file for path in current.benchmarks for file in (project / path, *(project / path).rglob("*.py"))
    )
    if (
        current.suites
        or not current.benchmarks
        or any(b"perfbot" in file.read_bytes() for file in files if file.is_file())
    ):
        return None
    first = project / current.benchmarks[0]
    return first if first.suffix == ".py" else first / "first.py"


def _refuse_other_site(repository: Repository) -> None:
    """A repository has one Pages site, and each deployment replaces all of it."""
    if repository.git("for-each-ref", "refs/heads/gh-pages", "refs/remotes/origin/gh-pages"):
        raise PerfbotError(OTHER_SITE.format("the branch gh-pages") + " If that branch is unused, delete it.")
    for path in (repository.root / machines.WORKFLOWS).glob("*.y*ml"):
        if re.search(
            rb"(?m)^[^#\n]*(deploy-pages|gh-pages|gh-deploy|pages-deploy|ghp-import)", path.read_bytes()
        ):
            raise PerfbotError(OTHER_SITE.format(path.name))
