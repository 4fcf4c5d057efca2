"""Loads Jinja templates. A user's runs in a sandbox, since the job that renders it can write to GitHub."""

import traceback
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import Path

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from perfbot.errors import PerfbotError, suggest
from perfbot.files import decode_text
from perfbot.report.comparison import wording
from perfbot.text import escape, numbers

DEFAULT = "comment.md.j2"
MAX_TEMPLATE_BYTES = 2**20
# The file name that Jinja gives, in a traceback, to a template made from a string.
FROM_STRING = "<template>"


def default() -> Callable[..., str]:
    return _environment().get_template(DEFAULT).render


def sentences(macro: str, *arguments: object) -> list[str]:
    """Return the distinct lines that a macro of `sentences.md.j2` gives."""
    return list(dict.fromkeys(filter(None, getattr(_macros(), macro)(*arguments).split("\n"))))


@cache
def _macros() -> object:
    helpers = {"escape": escape, "numbers": numbers, "wording": wording}
    return _environment().from_string(_source("sentences.md.j2"), helpers).module


def _source(name: str) -> str:
    return files("perfbot.templates").joinpath(name).read_text("utf-8")


def custom(path: Path) -> Callable[..., str]:
    """A function that renders the user's template. Its errors name the line."""
    environment = _environment()
    try:
        tree = environment.parse(_read(path))
        template = environment.from_string(tree)
    except (jinja2.TemplateSyntaxError, RecursionError, SyntaxError) as error:
        raise _explain(path, error) from None
    if tree.find(nodes.Extends):
        # Jinja would ignore a mistyped block.
        known = environment.get_template(DEFAULT).blocks
        for node in tree.body:
            if isinstance(node, nodes.Block) and node.name not in known:
                raise PerfbotError(
                    f"The template {path}, line {node.lineno}: the default has no block {node.name!r}. "
                    + suggest(node.name, known)
                )

    def render(**context: object) -> str:
        try:
            text = template.render(context)
        # An expression in a template can raise anything.
        except Exception as error:
            raise _explain(path, error) from None
        if not text.strip():
            raise PerfbotError(f"The template {path} gives an empty comment. Correct it, or use the default.")
        return text

    return render


def _environment() -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(
        loader=jinja2.DictLoader({DEFAULT: _source(DEFAULT)}),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in (escape.code, escape.cell, escape.prose, escape.fence):
        environment.filters[function.__name__] = _on_any_value(function)
    return environment


def _on_any_value(function: Callable[[str], str]) -> Callable[[object], str]:
    return lambda value: "" if value is None else function(str(value))


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEMPLATE_BYTES + 1)
    except OSError as error:
        raise PerfbotError(
            f"Cannot read the template {path}: {error.strerror}. Check --template and the `template` setting."
        ) from None
    if len(data) > MAX_TEMPLATE_BYTES:
        raise PerfbotError(f"The template {path} is over the limit of 1 MB. Shorten it.")
    try:
        return decode_text(data)
    except UnicodeError:
        raise PerfbotError(f"The template {path} is not UTF-8 text. Save it as UTF-8.") from None


def _explain(path: Path, error: Exception) -> PerfbotError:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == FROM_STRING]
    line = getattr(error, "lineno", None) or (frames[-1].lineno if frames else None)
    if isinstance(error, jinja2.TemplateNotFound):
        cause = f"there is no template {error.name!r}; the default is 'comment.md.j2'"
    else:
        cause = str(getattr(error, "message", None) or error).rstrip(".")
    where = f"{path}, line {line}" if line else str(path)
    return PerfbotError(f"The template {where}: {escape.plain(cause, 300)}. Correct it, or use the default.")
