import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfbot import settings
from perfbot.errors import PerfbotError
from perfbot.settings import Settings

TEXT = 'benchmarks = "bench"\nthreshold = 5\n'


@pytest.mark.parametrize(
    "files",
    [
        {"perfbot.toml": TEXT.encode()},
        {"perfbot.toml": TEXT.replace("\n", "\r\n").encode("utf-8-sig")},
        {"perfbot.toml": TEXT.encode("utf-16")},
        {"pyproject.toml": f"[tool.perfbot]\n{TEXT}".encode()},
        {"perfbot.toml": TEXT.encode(), "pyproject.toml": b"[tool.perfbot]\nthreshold = 9"},
    ],
)
def test_the_same_settings_however_they_were_saved(files):
    assert settings.parse(files.get) == Settings(benchmarks=("bench",), threshold=5.0)


def test_no_file_is_needed():
    assert settings.parse({}.get) == Settings()


@pytest.mark.parametrize("value", ["nan", "inf", "0", "-1", "true", "'2%'"])
def test_a_threshold_must_be_a_positive_number(value):
    with pytest.raises(PerfbotError, match="threshold"):
        settings.parse({"perfbot.toml": f"threshold = {value}".encode()}.get)


def test_a_machine_keeps_the_shared_github_settings_that_it_does_not_set():
    text = b'[github]\npush = "nightly"\nissues = true\nbranches = "v*"\n'
    text += b'machines.mac = { push = "each", issues = false }'
    github = settings.parse({"perfbot.toml": text}.get).github
    cuda, mac = github.for_machine("cuda"), github.for_machine("mac")
    assert (cuda.push, cuda.issues, mac.push, mac.issues, mac.branches) == (
        "nightly",
        True,
        "each",
        False,
        ("v*",),
    )


def test_a_wrong_choice_names_the_right_ones():
    with pytest.raises(PerfbotError, match=r'`github.push` is True\. Write "each" or "newest" or "nightly"'):
        settings.parse({"perfbot.toml": b"github.push = true"}.get)


KEYS = st.sampled_from([*Settings.__struct_fields__, "thresholds.latency", "github.x", "tool.perfbot"])
VALUES = st.sampled_from(
    ["1", "-1.5", "'a'", "''", "[]", "[1]", "['/a']", "{a = 1}", "2026-01-01", "true", "["]
)


@given(st.dictionaries(KEYS, VALUES, max_size=3), st.sampled_from(["perfbot.toml", "pyproject.toml"]))
def test_any_file_gives_settings_or_a_clear_error(table, name):
    text = "\n".join(f"{key} = {value}" for key, value in table.items())
    with contextlib.suppress(PerfbotError):
        assert isinstance(settings.parse({name: text.encode()}.get), Settings)
