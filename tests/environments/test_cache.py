import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from perfbot.measure.workspace import changes
from perfbot.measure.workspace.package_cache import PackageCache
from perfbot.measure.workspace.project import Project

FILES = {
    "requirements.txt": "-r more/nested.txt\n./vendor/lib\nwheels/a-1-py3-none-any.whl\n-e .\n",
    "more/nested.txt": "--constraint=limits.txt\n--find-links links\n-r ../requirements.txt\nb\n",
    "more/limits.txt": "b<2\n",
    "more/links/b-1-py3-none-any.whl": "b",
    "vendor/lib/code.py": "",
    "wheels/a-1-py3-none-any.whl": "a",
}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFBOT_CACHE_DIR", str(tmp_path))
    return tmp_path / "environments"


def digest(folder, edits):
    for name, text in {**FILES, **edits}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return changes.request(folder, Project(folder).dependencies(["requirements.txt"]), {}).digest()


@pytest.mark.parametrize("name", FILES)
def test_everything_that_the_files_lead_to_is_in_the_key(tmp_path, name):
    assert digest(tmp_path / "base", {}) != digest(tmp_path / "head", {name: FILES[name] + "c\n"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_encodings_and_the_projects_code_are_not(tmp_path, encoding):
    text = f"# Why \\\n\n{FILES['requirements.txt']}".replace("-e .", "-e \\\n.  # us").replace("\n", "\r\n")
    edits = {"requirements.txt": text.encode(encoding), "app.py": "new"}
    assert digest(tmp_path / "base", {}) == digest(tmp_path / "head", edits)


def fill(entry):
    (entry / "data").write_bytes(bytes(100_000))


def names(home):
    return sorted(path.name for path in home.iterdir())


def test_the_entry_used_longest_ago_goes_first(home):
    for key in "abac":
        with PackageCache(250_000) as cache:
            cache.get(key, fill)
    assert names(home) == ["a", "c"]


def test_an_entry_in_use_outlasts_the_limit(home):
    with PackageCache(0) as one:
        held = one.get("a", fill)
        with PackageCache(0) as other:
            other.get("b", fill)
        assert names(home) == ["a"]
        assert (held / "data").exists()
    assert names(home) == []


def test_two_jobs_that_install_the_same_share_one_entry(home):
    filled = []

    def get(_):
        with PackageCache(1e9) as cache:
            return cache.get("a", lambda folder: (time.sleep(0.05), filled.append(folder)))

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(get, range(3))) == filled * 3
    assert names(home) == ["a"]


def test_a_killed_install_is_never_used(home):
    code = f"import os; from {PackageCache.__module__} import *; PackageCache(1e9).get('a', lambda _: os._exit(9))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    with PackageCache(1e9) as cache:
        assert (cache.get("a", fill) / "data").exists()
    assert names(home) == ["a"]
