"""Where the workflows take perfbot's own workflows and actions from."""

import json
import logging
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlparse

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github import machines
from perfbot.github.init.edits import HERE
from perfbot.github.jobs.dispatch import DispatchInputs

log = logging.getLogger(__name__)


def choose(root: Path, given: str | None) -> str | None:
    """Return the source to write, or warn that there is none. Workflows must come from the perfbot that they call."""
    if given and not re.fullmatch(r"(?a)\.|[\w-]+/[\w.-]+@[0-9a-fA-F]{40}", given):
        raise PerfbotError(
            f"--source {given!r} is not OWNER/REPO@SHA. Give the commit's full id of 40 digits: a tag or a "
            "branch could be moved to other code, which would then run with your repository's token."
        )
    for machine, text in machines.installed(root).items():
        if not all(f"{name}:" in text for name in DispatchInputs.__struct_fields__):
            log.warning(
                "perfbot-measure-%s.yml is from an earlier perfbot, and lacks what is new. "
                "See docs/github.md#upgrading.",
                machine,
            )
            # Today's templates would not fit the perfbot that it calls.
            return given
    source = given or in_use(root) or installed_from()
    if not source:
        log.warning(
            "No workflows were written, as this perfbot was not installed from GitHub. Push a copy there, and "
            "run this again with --source OWNER/REPO@SHA. See docs/github.md#the-source."
        )
    return source


def in_use(root: Path) -> str | None:
    """The source of the workflows that are there already: a plan is read by the perfbot that wrote it."""
    for text in machines.installed(root).values():
        if match := re.search(r"""uses: *["']?(\S+)/\.github/workflows/plan\.yml(@\w{40}|)""", text):
            return HERE if match[1] == "$" else match[1] + match[2]
    return None


def installed_from() -> str | None:
    """From pip's record of a git address, of an archive of a commit, or of a folder that is a clone."""
    try:
        return from_record(metadata.distribution("perfbot").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return None


def from_record(text: str) -> str | None:
    record = json.loads(text)
    url, commit = record.get("url", ""), record.get("vcs_info", {}).get("commit_id")
    if archive := re.fullmatch(r"(.+)/archive/([0-9a-f]{40})\.(?:zip|tar\.gz)", url):
        url, commit = archive.groups()
    folder = Path(unquote(urlparse(url).path))
    if url.startswith("file:") and (folder / ".git").exists():
        clone = Repository(folder)
        url = clone.ask("config", "remote.origin.url")
        commit = commit or clone.lookup("HEAD")
    name = machines.repository_in(url)
    return f"{name}@{commit}" if name and commit else None
