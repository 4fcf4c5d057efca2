"""What a job of GitHub Actions gives a step, and takes from it."""

import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github.events import Event
from perfbot.logs import LOG

# GitHub drops a step's summary of more than 1 MiB.
MAX_SUMMARY_BYTES = 1_000_000


def variable(name: str) -> str:
    if not os.environ.get(name):
        raise PerfbotError(
            f"{name} is not set. This command is a step of the workflows that `perfbot init` writes."
        )
    return os.environ[name]


def event() -> Event:
    try:
        return msgspec.json.decode(Path(variable("GITHUB_EVENT_PATH")).read_bytes(), type=Event, strict=False)
    except msgspec.MsgspecError as error:
        raise PerfbotError(f"The event is not one that this step handles: {error}. Check `on:`.") from None


def server_url() -> str:
    return (os.environ.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/")


def run_url() -> str | None:
    """The page of this workflow run, which shows its step summaries."""
    repository, run = os.environ.get("GITHUB_REPOSITORY"), os.environ.get("GITHUB_RUN_ID")
    return f"{server_url()}/{repository}/actions/runs/{run}" if repository and run else None


def set_outputs(**values: object) -> None:
    with open(variable("GITHUB_OUTPUT"), "a", encoding="utf-8") as file:
        for name, value in values.items():
            text = one_line(value) if isinstance(value, str) else msgspec.json.encode(value).decode()
            file.write(f"{name}={text}\n")


def add_summary(markdown: str) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(path, "a", encoding="utf-8") as file:
            file.write(markdown.rstrip() + "\n\n")


def one_line(text: str) -> str:
    return " ".join(text.split())


def fetch_whole(repository: Repository, *arguments: str) -> None:
    """Fetch from `origin` with all history, of which a workflow's checkout has none."""
    unshallow = ["--unshallow"] if repository.shallow_commits() else []
    repository.git("fetch", "--quiet", "--force", *unshallow, "origin", *arguments)


@contextmanager
def optional(consequence: str) -> Iterator[None]:
    """Turn an error in a part that the job can do without into a warning."""
    try:
        yield
    except PerfbotError as error:
        LOG.warning("%s %s", consequence, error)


@contextmanager
def git_credentials() -> Iterator[None]:
    """Lets git use the job's token for a while, since the workflows' checkouts keep none on disk."""
    token = os.environ.get("GITHUB_TOKEN")
    if not token or os.environ.get("GITHUB_ACTIONS") != "true":
        yield
        return
    before = dict(os.environ)
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    server = server_url()
    config = [
        # The empty value drops a header that a checkout did keep: GitHub refuses a request with two.
        (f"http.{server}/.extraheader", ""),
        (f"http.{server}/.extraheader", f"Authorization: basic {basic}"),
        # For submodules: a runner has no SSH key.
        (f"url.{server}/.insteadOf", f"git@{server.partition('//')[2]}:"),
    ]
    for index, (key, value) in enumerate(config, count):
        os.environ[f"GIT_CONFIG_KEY_{index}"] = key
        os.environ[f"GIT_CONFIG_VALUE_{index}"] = value
    os.environ["GIT_CONFIG_COUNT"] = str(count + len(config))
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
