"""Edits to a user's workflow. They work on its text, so that its comments and layout stay the user's."""

import json
import re
import textwrap
from collections.abc import Iterable

from perfbot.errors import PerfbotError
from perfbot.github.machines import has_item

# The value of --source for a repository that holds perfbot itself.
HERE = "."


def uses(source: str, path: str) -> str:
    """The value of `uses:` for one of perfbot's actions or reusable workflows."""
    repository, _, commit = source.partition("@")
    return f"$/.github/{path}" if source == HERE else f"{repository}/.github/{path}@{commit}"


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
        entry = json.dumps(item, ensure_ascii=False) + (start[1] or ", ")
        text = text.replace(start[0], start[0] + entry, 1)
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
