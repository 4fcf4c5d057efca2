"""Suites that the settings do not name yet, and which of their files base takes from head."""

from pathlib import Path

import pytest

from perfbot import settings
from perfbot.measure.workspace import sides

FILES = {
    "benchmarks/ops/ops_test.py": "def test_add(\n    size,\n    benchmark,\n): ...",
    "benchmarks/script.py": "raise SystemExit('must not be imported')",
    "tests/test_marked.py": "import pytest\n@pytest.mark.benchmark\ndef test_it(): ...",
    "tests/test_plain.py": "def test_it(): ...",
    "asv_bench/asv.conf.json": "{}",
    "asv_bench/benchmarks/sums.py": "def time_sum(): ...",
    "env/pyvenv.cfg": "",
    "env/test_theirs.py": "def test_it(benchmark): ...",
    "lib.py": "def time_it(): ...",
}
FOUND = ('pytest = ["benchmarks", "tests/test_marked.py"]', 'asv = ["asv_bench/benchmarks"]')


def test_nothing_found_says_what_to_set(project):
    project.commit(FILES)
    result = project.perfbot("run")
    assert result.status == 2
    for words in ("No benchmarks found in benchmarks (2 Python files)", *FOUND):
        assert words in result.err


def test_a_folder_without_asvs_configuration_is_no_suite(project):
    project.commit({"benchmarks/common.py": "def time_us(function): ...\ndef track_memory(): ..."})
    assert "asv =" not in project.perfbot("init").out


@pytest.mark.parametrize(
    "own",
    [
        {},
        {"perfbot.toml": "budget = 9\n[github]\n"},
        {"pyproject.toml": "[tool.perfbot]\n[tool.other]\nasv = 1\n"},
    ],
)
def test_init_writes_the_settings_once(project, own):
    project.commit({**FILES, **own})
    said = project.perfbot("init").out
    assert all(line in said for line in FOUND)
    assert "updated" not in project.perfbot("init").out
    found = settings.load(project.root)
    assert (found.pytest, found.asv) == (("benchmarks", "tests/test_marked.py"), ("asv_bench/benchmarks",))
    assert not (project.root / "benchmarks/first.py").exists()


@pytest.mark.parametrize("entry", [".", "pkg", "pkg/tests/test_speed.py"])
def test_base_keeps_the_code_beside_a_suite(tmp_path, entry):
    both = []
    for name in ("base", "head"):
        (tmp_path / name / "pkg/tests").mkdir(parents=True)
        for file in ("conftest.py", "pkg/__init__.py", "pkg/_core.py", "pkg/data.json"):
            (tmp_path / name / file).write_text(f"# {name}")
        (tmp_path / name / "pkg/tests/test_speed.py").write_text(f"def test_{name}(benchmark): ...")
        both.append(sides.Side(name, "", False, tmp_path / name, Path(), (".",)))
    chosen = settings.Settings(pytest=(entry,))
    names = sides.differing_files(*both, chosen)
    edited = [name for name in names if sides.drives_both_sides(name, ["pkg/tests/test_speed.py"], chosen)]
    assert edited == ["conftest.py", "pkg/tests/test_speed.py"]
