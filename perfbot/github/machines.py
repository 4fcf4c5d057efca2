"""A repository's machines: one for each measure workflow."""

import re
from pathlib import Path

from perfbot.errors import PerfbotError, suggest
from perfbot.git import Repository
from perfbot.settings import MachineSettings

WORKFLOWS = ".github/workflows"
SHARED = f"{WORKFLOWS}/perfbot.yml"
NIGHTLY = f"{WORKFLOWS}/perfbot-nightly.yml"
# It becomes part of a file name and a status's context.
NAME = r"[a-z0-9][a-z0-9-]{0,39}"


def workflow_path(machine: str) -> str:
    return f"{WORKFLOWS}/perfbot-measure-{machine}.yml"


def labels(root: Path, machine: str) -> list[str]:
    """Return each `runs-on` of its workflow as it is written, without brackets and quotes."""
    values = re.findall(r"(?m)^ *runs-on:([^#\n]*(?:\n *- .*)*)", workflow_text(root, workflow_path(machine)))
    return [", ".join(re.findall(r"[^\s'\",\[\]-][^\s'\",\[\]]*", value)) for value in values]


def is_hosted(root: Path, machine: str) -> bool:
    """Whether its jobs run only on GitHub's standard runners. Any doubt means that they do not."""
    standard = r"(ubuntu|macos|windows)-(latest|slim|[\d.]+)(-arm|-intel|-x?large)?"
    return all(re.fullmatch(standard, label) for label in labels(root, machine) or [""])


def has_item(text: str, item: str) -> bool:
    """Whether a list in a workflow holds the item."""
    return bool(re.search(rf"""(?m)(^|[\[,]|- ) *["']?{re.escape(item)}["']? *[],\r\n#]""", text))


def needs_schedule(options: MachineSettings) -> bool:
    return options.push != "each" or options.issues or bool(options.nightly_with)


def missing_triggers(root: Path, machine: str, options: MachineSettings) -> list[str]:
    """Return a sentence for each setting that has no effect until a workflow starts for it."""
    text = workflow_text(root, workflow_path(machine))
    missing = [f"pushes to `{glob}`" for glob in options.branches if not has_item(text, glob)]
    if needs_schedule(options) and not (root / NIGHTLY).exists():
        missing.append("a schedule")
    return [
        f"The settings need {what}, for which no workflow starts. Run `perfbot init`." for what in missing
    ]


def project_of(machine: str, start: Path | None = None) -> Repository:
    """Return the repository with the project that a machine measures: the one that its workflow's steps run in."""
    root = Repository.find(start).root
    setting = r"""(?m)^ *defaults:[\s{]*run:[^}]*?working-directory: *(["']?)(.*?)\1 *(?:[#,}]|\r?$)"""
    match = re.search(setting, workflow_text(root, workflow_path(machine)))
    return Repository(root).with_project(root / (match[2] if match else ""))


def of_project(repository: Repository) -> list[str]:
    return [name for name in installed(repository.root) if project_of(name, repository.root) == repository]


def workflow_text(root: Path, path: str) -> str:
    return (root / path).read_text("utf-8", errors="replace") if (root / path).is_file() else ""


def of_workflow(path: str) -> str | None:
    match = re.fullmatch(rf"\.github/workflows/perfbot-measure-({NAME})\.yml(@.*)?", path)
    return match[1] if match else None


def installed(root: Path) -> dict[str, str]:
    """Return the text of each machine's workflow, by the machine's name."""
    paths = (f"{WORKFLOWS}/{path.name}" for path in sorted((root / WORKFLOWS).glob("*.yml")))
    return {name: workflow_text(root, path) for path in paths if (name := of_workflow(path))}


def require(root: Path, *names: str) -> None:
    known = installed(root)
    for name in names:
        if name not in known:
            remedy = suggest(name, known) or "Write one with `perfbot init`."
            raise PerfbotError(f"There is no measure workflow for the machine {name!r}. {remedy}")


def repository_in(url: str) -> str | None:
    """Return OWNER/NAME from the address of a remote."""
    host = r"(?:(?:https?|ssh|git)://[^/]+/|[^/:]+:)"
    match = re.fullmatch(rf"{host}([\w-]+/[\w.-]+?)(?:\.git)?/?", url.strip(), re.ASCII)
    return match[1] if match else None


def status_context(machine: str, *, history: bool = False) -> str:
    # A merge queue's commit is pushed as it is, and its required status must not be overwritten.
    return f"perfbot/{machine}{' (push)' if history else ''}"
