"""Keeps secrets out of what perfbot stores and shows, and GitHub's tokens away from the code that it runs."""

import base64
import dataclasses
import functools
import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, quote_plus, unquote

# A shorter value would be found in ordinary text.
SHORTEST_SECRET = 6
# So many characters of a secret in a row are masked too. Plain words need more, as a secret may hold "benchmark".
PIECE = 8
PLAIN_PIECE = 16
LOOKS_RANDOM = re.compile(r"\d|[A-Za-z][A-Z]")
# So many of its first or last characters are masked beside an ellipsis.
SHORTEST_END = 4
# The group is a character of the text itself. The rest is what tools add as they wrap it: colours, escaped line
# ends, pytest's margin, spaces, quotes and frames.
CHARACTER = re.compile(r"\x1b\[[\d;]*m|\\n|(?<=\n)E |(?<=\s)b'|([^\s'\"│|])")
SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|AUTHORIZATION|CONNECTION_STRING"
    r"|(API|ACCESS|PRIVATE|LICENSE)_?KEYS?|_PASS|_PWD|_PAT)(_|\d|$)",
    re.IGNORECASE,
)
# These are secret unless their value is a plain word, as in SORT_KEY=latency.
DOUBTFUL_NAME = re.compile(r"(^|_)(KEYS?|PASS|PAT|AUTH|COOKIE|DSN|SAS|JWT|WEBHOOK)(_|\d|$)", re.IGNORECASE)
GITHUB_NAME = re.compile(
    r"(^|_)(GITHUB|GH|ACTIONS)_(.*_)?(TOKEN|PAT(_|$))|^INPUT_.*TOKEN(?!IZER|S)", re.IGNORECASE
)
GITHUB_TOKEN = re.compile(r"gh[pousr]_[A-Za-z0-9][\w.-]{15,}|github_pat_\w{20,}")
# Each pattern ends with its one group, the secret.
SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z))",
        r"(?<=://)(?!git@)([^/\s\"<>?#]+)(?=@)",
        r"(?i)[?&;](?:[\w.-]{0,40}(?:token|signature|credential|secret|password|api[_-]?key|accesskeyid)"
        r"|sig|key|auth|jwt)=([^&\s'\"<>\]),]+)",
        r"(?i)\b(?:bearer|authorization['\"]?[:=] ?b?['\"]?(?:basic|token)) ((?=[a-z]*[\d_=.-])[\w.~+/=-]{12,})",
        r"hooks\.slack\.com/services/([\w/]+)",
        # A token whose middle is left out, or that goes on in the next line.
        r"(?<![A-Za-z0-9])((?:(?:hf|api_org|npm|gsk|r8|[sr]k_live|gh[pousr]|github_pat|wandb_v1)_"
        r"|(?:sk|glpat|pypi|xox[abeprs])-|AKIA|ASIA|AIza|eyJ)(?=[a-z_-]*[A-Z\d])[\w-]*"
        r"(?:(?:\.\.\.|…)[\w-]*|[ '\"│|]*\n(?:E )?[ '\"│|]*(?=[\w-]*(?:\d|[A-Z]{2}))[\w-]+)+)",
        f"({GITHUB_TOKEN.pattern})",
        r"(?<![A-Za-z0-9])("
        r"(?:hf|api_org|npm|gsk|r8|[sr]k_live)_[A-Za-z0-9]{24,}"  # Hugging Face, npm, Groq, Replicate, Stripe
        r"|(?:sk-|glpat-|pypi-AgE|xox[abeprs]-|wandb_v1_|ya29\.)(?=[\w-]{0,200}[A-Z\d])[\w-]{20,}"
        r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}"  # AWS, Google
        r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)",  # JSON web tokens
    )
]

# By the way in which it begins, each piece of a secret, with its variable's name.
Known = dict[str, list[tuple[str, str]]]


def mask(text: str, *, distinct: bool = False) -> str:
    """The text without secrets, and with `~` for the home folder. Mask a text before cutting it short.

    With `distinct`, texts that differ only in a secret still differ, as ids must.
    """
    return mask_all(text, distinct=distinct)


def mask_all(value: Any, *, distinct: bool = False) -> Any:
    """Masks each string in JSON data or a dataclass, keys too."""
    # A worker has a home of its side's, beside the user's.
    homes = [os.path.expanduser("~").rstrip("/"), os.environ.get("PERFBOT_USER_HOME", "").rstrip("/")]
    known = _secret_pieces(frozenset(os.environ.items()))

    def walk(value: Any, distinct: bool) -> Any:
        if isinstance(value, str):
            return _masked(value, known, homes, distinct)
        if isinstance(value, (list, tuple)):
            return [item if type(item) is float else walk(item, distinct) for item in value]
        if isinstance(value, dict):
            return {walk(key, True): walk(item, distinct) for key, item in value.items()}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return dataclasses.replace(
                value, **{name: walk(one, distinct) for name, one in vars(value).items()}
            )
        return value

    return walk(value, distinct)


def child_environment() -> dict[str, str]:
    """For workers, builds and installs: this process's, less each variable that holds a GitHub or Actions token."""
    named = {name: value for name, value in os.environ.items() if GITHUB_NAME.search(name)}
    tokens = [value for value in named.values() if len(value) >= SHORTEST_SECRET]

    def holds_token(value: str) -> bool:
        # The last is the header by which git is given a token.
        return (
            any(token in value for token in tokens)
            or bool(GITHUB_TOKEN.search(value))
            or base64.b64encode(b"x-access-token:").decode() in value
        )

    withheld = {*named, *(name for name, value in os.environ.items() if holds_token(value))}
    if any(name.startswith("GIT_CONFIG_") for name in withheld):
        # git refuses to run with a gap in these numbered settings.
        withheld.add("GIT_CONFIG_COUNT")
    return {name: value for name, value in os.environ.items() if name not in withheld}


def _masked(text: str, known: Known, homes: list[str], distinct: bool) -> str:
    def hide(match: re.Match[str]) -> str:
        if match[1].startswith("***"):
            return match[0]
        return match[0].removesuffix(match[1]) + "***" + (_fingerprint(match[1]) if distinct else "")

    text = _without_pieces(text, known, distinct) if known else text
    for shape in SHAPES:
        text = shape.sub(hide, text)
    for home in homes:
        if home and home in text:
            text = re.sub(rf"(?<![\w.~-]){re.escape(home)}(?![\w-]|\.\w)", "~", text)
    return text


def _without_pieces(text: str, known: Known, distinct: bool) -> str:
    """Replace each run of overlapping pieces, with whatever wrapping has put between their characters."""
    characters = [match for match in CHARACTER.finditer(text) if match[1]]
    bare = "".join(match[1] for match in characters)
    parts: list[str] = []
    done = 0
    for index, first in enumerate(characters):
        for piece, name in known.get(bare[index : index + SHORTEST_END], ()):
            if bare.startswith(piece, index):
                if first.start() >= done:
                    parts += text[done : first.start()], f"***{name}" if distinct else "***"
                done = max(done, characters[index + len(piece) - 1].end())
    return "".join(parts) + text[done:]


@functools.lru_cache(maxsize=1)
def _secret_pieces(environment: frozenset[tuple[str, str]]) -> Known:
    known: Known = {}
    for name, value in sorted(environment):
        values = [unquote(password) for password in re.findall(r"://[^/\s:@]*:([^/\s]+)@", value)]
        # SSH_AUTH_SOCK and HF_TOKEN_PATH say where a secret is, and GIT_CONFIG_KEY_0 names a setting.
        is_path = value.startswith("/") and os.path.exists(os.path.dirname(value)) and value.count("/") > 1
        is_word = re.fullmatch(r"[a-z_]{0,15}", value)
        looks_secret = SECRET_NAME.search(name) or (DOUBTFUL_NAME.search(name) and not is_word)
        if looks_secret and not is_path and not name.startswith("GIT_CONFIG_KEY_"):
            values += [value.strip(), *(line.strip() for line in value.splitlines())]
        spellings = (
            each for secret in values if len(secret) >= SHORTEST_SECRET for each in _spellings(secret)
        )
        for piece in {piece for spelling in spellings for piece in _pieces(spelling)}:
            known.setdefault(piece[:SHORTEST_END], []).append((piece, name))
    return known


def _spellings(secret: str) -> Iterator[str]:
    raw = os.fsencode(secret)
    yield from (secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(raw), quote_plus(raw))
    # Base64 depends on where in a longer text it starts.
    yield from (base64.b64encode(raw[start:]).decode() for start in range(3))


def _pieces(spelling: str) -> Iterator[str]:
    """Yield all of it, and each part by which it is still known after a cut."""
    secret = "".join(CHARACTER.findall(spelling))
    yield secret
    for start in range(len(secret) - PIECE + 1):
        piece = secret[start : start + PIECE]
        if LOOKS_RANDOM.search(piece):
            yield piece
        if start + PLAIN_PIECE <= len(secret):
            yield secret[start : start + PLAIN_PIECE]
    for length in range(SHORTEST_END, PLAIN_PIECE):
        for ellipsis in ("...", "…"):
            yield from (secret[:length] + ellipsis, ellipsis + secret[-length:])


@functools.cache
def _fingerprint(secret: str) -> str:
    """Short and slow to compute, so that it is of little use for guessing a password."""
    return hashlib.pbkdf2_hmac("sha256", secret.encode(errors="replace"), b"perfbot", 20_000).hex()[:6]
