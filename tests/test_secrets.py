import base64
import os
import pprint
import reprlib
import textwrap
from urllib.parse import quote

import pytest

from perfbot import secrets
from perfbot.errors import PerfbotError
from perfbot.git import Repository

SECRET = "Made/Up 0123+'value"


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "WANDB_API_KEY", "db_password", "AWS_SECRET_ACCESS_KEY", "MY_KEY"]
)
def test_a_variables_value_in_any_spelling(monkeypatch, name):
    monkeypatch.setenv(name, SECRET)
    for spelling in (SECRET, quote(SECRET), base64.b64encode(SECRET.encode()).decode()):
        assert secrets.mask(f"a {spelling} b") == "a *** b"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"token hf_{'a1' * 17}.", "token ***."),
        (f"'ghs_{'A' * 36}'", "'***'"),
        (f"AKIA{'A' * 16}", "***"),
        ("https://me:p@ss@host/a@v1", "https://***@host/a@v1"),
        ("s3://b/k?X-Amz-Signature=abc&Expires=1&sig=x%2F", "s3://b/k?X-Amz-Signature=***&Expires=1&sig=***"),
        ("{'Authorization': 'Bearer abc123abc123abc'}", "{'Authorization': 'Bearer ***'}"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\ncut sho", "***"),
        (
            "/home/ann/x, file:///home/ann, /home/anna, /srv/home/ann",
            "~/x, file://~, /home/anna, /srv/home/ann",
        ),
    ],
)
def test_shapes_addresses_and_home(monkeypatch, text, masked):
    monkeypatch.setenv("HOME", "/home/ann")
    assert secrets.mask(text) == masked
    assert secrets.mask(secrets.mask(text, distinct=True)) == secrets.mask(text, distinct=True)


CUTS = {
    "pytest": lambda text: f"'{text[:12]}...{text[-13:]}'",
    "reprlib": lambda text: reprlib.repr(f"Key: {text}!"),
    "short ends": lambda text: f"{text[:7]}…{text[-4:]}",
    "slice": lambda text: text[5:25],
    "wrapped": lambda text: textwrap.fill(text, 14, subsequent_indent="E    ", break_on_hyphens=False),
    "framed": lambda text: "\n".join(f"│ {line} │" for line in textwrap.wrap(text, 5)),
    "pprint": lambda text: pprint.pformat(text.encode(), width=15),
    "coloured": lambda text: f"{text[:6]}\x1b[31m{text[6:12]}\x1b[0m{text[12:]}",
    "escaped line end": lambda text: repr(f"{text[:5]}\n{text[5:]}"),
}


def shown(secret, text):
    return [part for start in range(len(secret) - 3) if (part := secret[start : start + 4]) in text]


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize(
    "secret",
    [
        "Zq8v2LmP0aXr7TtY4uNw9sKd3Hc6Bf1J",
        "0f3a9c1b77e2d4a6b8c05e19f2d3a4b6",
        "correct-horse-battery-staple-made",
    ],
)
def test_a_value_that_a_tool_has_cut_or_wrapped(monkeypatch, secret, cut):
    monkeypatch.setenv("MODEL_API_KEY", secret)
    masked = secrets.mask(f"before: {CUTS[cut](secret)} after")
    assert not shown(secret, masked) and masked.startswith("before: ") and masked.endswith(" after")


@pytest.mark.parametrize("cut", ["pytest", "wrapped"])
@pytest.mark.parametrize("prefix", ["hf_", "ghp_", "sk-"])
def test_a_cut_or_wrapped_token_that_no_variable_holds(prefix, cut):
    secret = "Zq8v2LmP0aXr7TtY4uNw9sKd3Hc6Bf1J42"
    masked = secrets.mask(f"{CUTS[cut](prefix + secret)}\nValueError")
    assert not shown(secret, masked) and masked.endswith("\nValueError")


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_password_within_a_longer_text_in_base64(monkeypatch, user):
    monkeypatch.setenv("DB_PASSWORD", "Zq8v2LmP0aXr7TtY4uNw")
    masked = secrets.mask(base64.b64encode(f"{user}:Zq8v2LmP0aXr7TtY4uNw".encode()).decode())
    assert len(masked.replace("*", "")) <= 8


def test_plain_words_of_a_secret_stay_elsewhere(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "my-benchmarks-service_account")
    text = "benchmarks/service_account.py::test_benchmarks"
    assert secrets.mask(text) == text


def test_ordinary_text_stays(monkeypatch):
    for name, value in {"MAX_TOKENS": "100000", "SORT_KEY": "latency", "SSH_AUTH_SOCK": "/tmp/agent"}.items():
        monkeypatch.setenv(name, value)
    text = (
        "latency 100000 /tmp/agent hf_hub_download task-specific-fine-tuning-2 ssh://git@host/a?max_tokens=5"
    )
    assert secrets.mask(text) == text


def test_children_get_no_github_token_under_any_name(monkeypatch):
    withheld = {
        "GITHUB_TOKEN": "made-up",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "x",
        "COPY": "https://made-up@example.com",
        "DEPLOY": f"ghp_{'a' * 36}",
        "GIT_CONFIG_VALUE_0": f"AUTHORIZATION: basic {base64.b64encode(b'x-access-token:abc').decode()}",
        "GIT_CONFIG_COUNT": "1",
    }
    for name, value in {**withheld, "HF_TOKEN": "kept", "GITHUB_SHA": "kept"}.items():
        monkeypatch.setenv(name, value)
    found = secrets.child_environment()
    assert found.keys().isdisjoint(withheld) and found["HF_TOKEN"] == found["GITHUB_SHA"] == "kept"


def test_gits_errors(project, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "made-up-name")
    assert b"***" in Repository(project.root).call("show", "made-up-name").stderr
    with pytest.raises(PerfbotError, match=r"git show \*\*\*"):
        Repository(project.root).git("show", "made-up-name")


def test_nothing_that_a_benchmark_says_holds_one_and_ids_stay_distinct(project):
    code = """
        import os, perfbot
        token = os.environ["A_TOKEN"]

        class Fetch(perfbot.Benchmark):
            params = {"url": [f"https://host/a?sig={one}" for one in ("made-up-1", "made-up-2")]}
            def run(self):
                assert "made-up" in self.url

        @perfbot.benchmark
        def raises():
            print(token)
            raise ValueError("." * 990 + token)
    """
    project.commit({"benchmarks/a.py": code})
    env = {"A_TOKEN": "made-up-and-rather-long", "PERFBOT_SHOW_OUTPUT": "1", "PYTHONUNBUFFERED": "1"}
    result = project.perfbot("run", "--budget", "1", "--format", "json", env=env)
    assert [case["outcome"] for case in result.cases.values()] == ["ok", "ok", "failed"]
    stored = b"".join(path.read_bytes() for path in (project.root / ".perfbot").rglob("*") if path.is_file())
    assert "***\n" in result.err
    assert "made-up" not in result.out + result.err + os.fsdecode(stored)
