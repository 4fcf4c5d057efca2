"""Edits to a user's workflow. They work on its text, so that its comments and layout stay the user's."""

import json
import logging
import re
import textwrap
from collections.abc import Iterable

from perfbot.errors import PerfbotError
from perfbot.github.machines import has_item

log = logging.getLogger(__name__)

# The value of --source for a repository that holds perfbot itself.
HERE = "."
OLD_SCHEDULE = "# the nightly watch"
# Patterns for the lines that release 0.2 wrote, with what they have become. None matches its own result.
UPGRADES = {
    r" *schedule:.*# the nightly watch\r?\n": "",
    r"unlabeled, edited\]": "unlabeled, edited, converted_to_draft, closed, dequeued]",
    r"( +)bisect: \{.*\}(\r?\n)(?![\s\S]*nightly:)": (
        r"""\g<0>\1nightly: { description: 'A nightly task, "push" or "watch"' }\2"""
    ),
    r"if: (github.event.action != 'edited' \|\| github.event.changes.base)": (
        r"if: (\1) && github.event.reason != 'MERGE'"
    ),
    r"\{ (contents: read, pull-requests: read) \}": r"{ actions: read, \1, statuses: write }",
    r"github.event.number( \|\| github.run_id .*cancel-in-progress: )true": (
        r"needs.plan.outputs.attempt == github.run_attempt && needs.plan.outputs.group\1"
        "\"${{ github.event_name != 'push' }}\""
    ),
    r" *- run: (bash \S*perfbot-setup.sh [\w-]+)\r?\n(.*/actions/measure\b.*\n +with: \{)": r"\2 set-up: '\1',",
    r"(measure.result .*\s.*) read, contents: write": r"\1 write, contents: write, issues: write",
    r"\{ actions: read, contents: write,": "{ actions: write, contents: write,",
    r"types: \[completed\]": "types: [requested, completed]",
    r"\nname: perfbot(\r?\n)(?![\s\S]*run-name:)": (
        r'\g<0>run-name: "perfbot: ${{ github.event.workflow_run.display_title || github.event.issue.title }}"\1'
    ),
}


def uses(source: str, path: str) -> str:
    """The value of `uses:` for one of perfbot's actions or reusable workflows."""
    repository, _, commit = source.partition("@")
    return f"$/.github/{path}" if source == HERE else f"{repository}/.github/{path}@{commit}"


def is_current(text: str) -> bool:
    """Whether a workflow is no machine's, or a machine's that is newer than release 0.2."""
    return "/plan.yml" not in text or "outputs.group" in text


def upgraded(name: str, text: str) -> str:
    """Return a workflow of release 0.2 in today's form."""
    for pattern, replacement in UPGRADES.items():
        text = re.sub(pattern, replacement, text)
    if not is_current(text):
        log.warning(
            "%s was reformatted, so it keeps working but lacks what is new. Delete it, run this again with its "
            "--runner, and make your edits again.",
            name,
        )
    return text


def with_source(text: str, old: str, new: str) -> str:
    """Move every pin of the old source's repository. They may differ, as Dependabot moves each by itself."""
    start = re.escape(uses(old, "").partition("@")[0])
    own = r"(actions/(?:measure|install)|workflows/(?:plan|report|command|pages|nightly)\.yml)"
    return re.sub(rf"{start}{own}(@\w+)?", lambda match: uses(new, match[1]), text)


def counting_only(text: str) -> str:
    if re.search(r"^[^#\n]*\bcounts-only: *[\"']?true", text, re.MULTILINE):
        return text
    edited, count = re.subn(r"(/actions/measure\b.*\n +with: *\{)", r"\1 counts-only: true,", text, count=1)
    if not count or "counts-only:" in text:
        raise PerfbotError(
            "The machine's workflow has been edited. Give its measure action `counts-only: true` yourself."
        )
    return edited


def with_items(name: str, text: str, key: str, items: Iterable[str]) -> str:
    """Put the items that it lacks first in the list under `key`, which is a pattern."""
    for item in items:
        if has_item(text, item):
            continue
        # A list in brackets, or one with an item on each line.
        start = re.search(rf"\b{key}:(?:\s*\[|[^\r\n]*(\r?\n *- ))", text)
        if not start:
            raise PerfbotError(f"{name} has no list to add {item!r} to. Add it yourself, or delete the file.")
        text = (
            text[: start.end()]
            + json.dumps(item, ensure_ascii=False)
            + (start[1] or ", ")
            + text[start.end() :]
        )
    return text


def below(text: str, key: str, lines: str) -> str:
    """Puts lines first under a top-level key, indented as what is there."""
    start = re.search(
        rf"""^["']?{key}["']?: *(?:#.*?)?(\r?\n)(?=(?:\s*#.*\n|\s*\n)*( +))""", text, re.MULTILINE
    )
    if not start:
        raise PerfbotError(
            f"A workflow has no `{key}:` on a line of its own. Add this under it yourself:\n{lines}"
        )
    block = textwrap.indent(textwrap.dedent(lines), start[2]).replace("\n", start[1])
    return text[: start.end()] + block + text[start.end() :]
