"""Keeps users' text as text, in a terminal and in GitHub's Markdown.

A backslash does not stop GitHub from notifying `@name` or linking `#123`. Only code does.
"""

import re
from itertools import groupby
from textwrap import indent
from urllib.parse import quote

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Control characters, the marks that reverse the direction of text, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LINE_BREAK = re.compile("\r\n|[\r\u2028\u2029]")
# A word that neither Markdown nor GitHub gives a meaning to.
_ORDINARY = re.compile(r"""(?=.*\w)(?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[-+±=/.,;!?()"'’%×])+:?|[→·]""")
_LINKED = re.compile(r"www\.|gh-\d", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"\d+[.)]")
# All the Markdown that perfbot writes within a paragraph: code, bold text and links. A colour's bracket is none.
_MARKUP = re.compile(r"(`+)(.+?)(?<!`)\1(?!`)|\*\*|(?<!\x1b)\[|\]\(.*?\)", re.DOTALL)


def clip(text: str, limit: int) -> str:
    """Drops the middle: an error's cause is at its end, and so are a case's parameters."""
    if len(text) <= limit:
        return text
    tail = (limit - 1) // 2
    return f"{text[: limit - 1 - tail]}…{text[len(text) - tail :]}"


def lines(text: str, limit: int | None = None) -> list[str]:
    """The lines of the text, without colours, and with other control characters spelled out."""
    text = _LINE_BREAK.sub("\n", _COLOUR.sub("", clip(text, limit) if limit else text))
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text).strip("\n").expandtabs(4).split("\n")


def plain(text: str, limit: int | None = None) -> str:
    """One line that cannot steer a terminal."""
    return " ".join(lines(text, limit))


def code(text: str, limit: int | None = 200) -> str:
    """A code span."""
    text = _without_markers(plain(text, limit)) or " "
    ticks = "`" * (_most_backticks(text) + 1)
    padding = " " if text.strip(" ") and (text[0] in "` " or text[-1] in "` ") else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def prose(text: str, limit: int | None = 600) -> str:
    """Ordinary words as they are, and all others in code spans."""
    words = plain(text, limit).split()
    ordinary = [bool(_ORDINARY.fullmatch(word)) and not _LINKED.search(word) for word in words]
    if words and _LIST_NUMBER.fullmatch(words[0]):
        ordinary[0] = False
    parts = []
    for is_ordinary, group in groupby(zip(words, ordinary, strict=True), key=lambda pair: pair[1]):
        phrase = " ".join(word for word, _ in group)
        parts.append(phrase if is_ordinary else code(phrase, None))
    return " ".join(parts)


def sentence(text: str, limit: int | None = 600) -> str:
    """As `prose`, for perfbot's own messages: what they put between backticks becomes code."""
    pieces = re.split(r"(?<!\S)`([^`]+)`([.,;:!?]?)(?!\S)", plain(text, limit))
    parts = [prose(pieces[0], None)]
    for quoted, stop, rest in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        parts += [code(quoted, None) + stop, prose(rest, None)]
    return " ".join(filter(None, parts))


def in_table(markdown: str) -> str:
    """Escaped Markdown, fit for a table: there a bar ends the cell even inside a code span."""
    return markdown.replace("|", "\\|")


def cell(text: str, limit: int | None = 200) -> str:
    """A code span for a table."""
    return in_table(code(text, limit))


def fence(text: str, language: str = "text", limit: int | None = 2000) -> str:
    """A fenced block. It must start its line."""
    body = _without_markers("\n".join(lines(text, limit)))
    ticks = "`" * max(3, _most_backticks(body) + 1)
    return f"{ticks}{language}\n{body}\n{ticks}"


def link(markdown: str, url: str | None) -> str:
    return f"[{markdown}]({quote(url, safe=':/#?=&%', errors='replace')})" if url else markdown


def without_markup(markdown: str) -> str:
    """Return Markdown that this module escaped as text for a terminal. A fenced block is indented."""

    def content(match: re.Match[str]) -> str:
        text = (match[2] or "").replace("<!\u2060--", "<!--")
        if "\n" in text:
            return indent(text.partition("\n")[2], "    ").removesuffix("\n")
        return text[1:-1] if text.strip() and text[0] == " " else text

    return _MARKUP.sub(content, markdown)


def _most_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _without_markers(text: str) -> str:
    # The bot finds its sections by HTML comments in the raw text. An invisible joiner spoils a forged one.
    return text.replace("<!--", "<!\u2060--")
