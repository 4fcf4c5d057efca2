"""Which packages each side gets when its dependencies change. pip is real, and no worker is started."""

import hashlib
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from perfbot.measure.process.scratch import Scratch
from perfbot.measure.workspace import changes, environments
from perfbot.measure.workspace.package_cache import PackageCache
from perfbot.measure.workspace.project import Project
from perfbot.measure.workspace.sides import Side
from perfbot.settings import Settings
from tests.support import wheel

PYPI = 'source = { registry = "https://pypi.org/simple" }'
PYPROJECT = '[project]\nname = "app"\nversion = "1"\ndependencies = [{}]\n'
# A build backend that needs nothing, and puts its options in the module that it builds.
BACKEND = """
import zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{wheel_directory}/native-1-py3-none-any.whl", "w") as archive:
        archive.writestr("native.py", repr(config_settings))
        archive.writestr("native-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: native\\nVersion: 1\\n")
        archive.writestr("native-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        archive.writestr("native-1.dist-info/RECORD", "")
    return "native-1-py3-none-any.whl"
"""


def lock(source=PYPI, **versions):
    return "".join(f'[[package]]\nname = "{n}"\nversion = "{v}"\n{source}\n' for n, v in versions.items())


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """An interpreter that has dep 2.0, inner 2.0 and speedup 1.0, and a folder of wheels."""
    folder = tmp_path_factory.mktemp("machine")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    for version in ("1.0", "2.0", "3.0"):
        for name, needs in {"dep": ["inner"], "inner": [], "speedup": []}.items():
            made = wheel(folder / "wheels", name, version, requires=needs)
            if version == ("1.0" if name == "speedup" else "2.0"):
                zipfile.ZipFile(made).extractall(next(folder.glob("lib/*/site-packages")))
    return folder


@pytest.fixture
def prepare(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("PERFBOT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(machine / "wheels"))

    def prepare(*trees, prefix=".", **settings):
        names = ("base", "head")[-len(trees) :]
        sides = [
            Side(name, "", False, write(tmp_path / name, files), tmp_path / name, (".",), Path(prefix))
            for name, files in zip(names, trees, strict=True)
        ]
        with PackageCache(1e9) as cache, Scratch() as scratch:
            environments.Environments(
                sides, Settings(python=f"{machine}/bin/python", **settings), scratch, cache, {}
            ).prepare()
        return sides

    return prepare


def moved(base, head):
    assert not head.unmeasured
    return {name: (version, head.moved_packages[name]) for name, version in base.moved_packages.items()}


@pytest.mark.parametrize(
    ("name", "text", "same", "expected"),
    [
        ("requirements/base.txt", "Dep=={0}\nelsewhere==1", {}, {"dep": ("1.0", "2.0")}),
        (
            "uv.lock",
            lock(dep="2.0", inner="{0}").replace("{ r", "{{ r").replace(" }", " }}"),
            {"pyproject.toml": PYPROJECT.format('"dep"')},
            {"inner": ("1.0", "2.0")},
        ),
    ],
)
def test_a_moved_pin_needs_no_setting(prepare, name, text, same, expected):
    assert moved(*prepare(*({name: text.format(version), **same} for version in ("1.0", "2.0")))) == expected


def both(files):
    """Base has 1.0 in place of @@, and head has 2.0."""
    return [{name: text.replace("@@", version) for name, text in files.items()} for version in ("1.0", "2.0")]


SETUP = "from setuptools import setup\nsetup(name='app', version='1', py_modules=[], {})"


@pytest.mark.long
@pytest.mark.parametrize(
    "files",
    [
        {
            "ranker/setup.py": SETUP.format("extras_require={'x': [open('pins.txt').read()]}"),
            "ranker/pins.txt": "dep==@@; python_version >= '3.9'",
        },
        {"ranker/requirements.txt": "-e ../common", "common/pyproject.toml": PYPROJECT.format('"dep==@@"')},
        {"ranker/app.py": "", "constraints.txt": "dep==@@"},
    ],
)
def test_a_pin_is_found_wherever_an_installer_would_find_it(prepare, files):
    assert moved(*prepare(*both(files), prefix="ranker")) == {"dep": ("1.0", "2.0")}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"requirements.txt": "--index-url https://h/cu@@\ndep==2.0"}, "dep now comes from another index"),
        ({"uv.lock": lock('source = { registry = "https://h/cu@@" }', dep="2.0")}, "another index"),
        ({"requirements.txt": "-f w\ndep", "w/dep-2.0-py3-none-any.whl": "@@"}, "another index or file"),
        ({"poetry.lock": lock('files = [{ hash = "sha256:@@" }]', dep="2.0")}, "another index or file"),
        ({"pyproject.toml": '[tool.uv]\nindex-url = "https://h/cu@@"'}, "tool.uv.index-url"),
        ({"pyproject.toml": '[tool.uv.sources]\ndep = [{ index = "cu@@" }]'}, "tool.uv.sources"),
        ({"Pipfile.lock": "@@"}, "cannot install from Pipfile.lock"),
        ({"benchmarks/environment.yml": "- dep=@@"}, "benchmarks/environment.yml"),
        ({"pixi.lock": "- conda: https://h/dep-@@.conda"}, "pixi.lock"),
    ],
)
def test_a_change_that_pip_cannot_follow_is_not_checked(prepare, files, words):
    (reason,) = prepare(*both(files))[1].unmeasured.values()
    assert words in reason


def test_what_cannot_move_a_package_starts_no_program(prepare, monkeypatch):
    monkeypatch.setattr(environments, "Installer", None)
    files = {
        "setup.py": "import setuptools\nsetuptools.setup(version='@@', long_description=open('README.txt').read())",
        "setup.cfg": "[metadata]\nversion = @@\n[options]\ninstall_requires = dep\n[flake8]\nselect = @@",
        "pyproject.toml": "[tool.ruff]\nrequired-version = '@@'\n[tool.uv]\nrequired-version = '@@'",
        "pixi.lock": "- pypi: ./\n  version: @@",
        "environment.yml": "# @@",
        **dict.fromkeys(
            ("README.txt", "yarn.lock", "docs/requirements.txt", "docs/environment.yml"), "dep==@@"
        ),
    }
    assert [(side.overlays, side.unmeasured) for side in prepare(*both(files))] == [((), {})] * 2


def test_a_raised_ceiling_takes_the_release_that_a_fresh_install_would(prepare):
    sides = prepare(*({"pyproject.toml": PYPROJECT.format(line)} for line in ('"dep<3"', '"dep<4"')))
    assert moved(*sides) == {"dep": ("2.0", "3.0")}


@pytest.mark.parametrize(
    ("code", "hidden"),
    [("try:\n import speedup\nexcept ImportError:\n pass", {"speedup"}), ("import speedup", set())],
)
def test_a_dropped_package_is_hidden_unless_something_needs_it(prepare, code, hidden):
    base, head = prepare(
        {"requirements.txt": "dep\ninner\nspeedup"}, {"requirements.txt": "dep", "app.py": code}
    )
    assert (base.hidden_modules, head.hidden_modules) == (set(), hidden)
    assert moved(base, head) == dict.fromkeys(hidden, ("1.0", ""))


def test_what_cannot_be_installed_is_said_and_neither_side_gets_a_layer(prepare):
    base, head = prepare({"requirements.txt": "dep==2.0"}, {"requirements.txt": "dep==9"})
    (reason,) = head.unmeasured.values()
    assert "requirements of head failed" in reason and "dep==9" in reason and "`requirements`" in reason
    assert (base.overlays, head.overlays, head.failure) == ((), (), None)


@pytest.mark.parametrize("edit", ["", "x"])
def test_a_file_that_cannot_be_read_matters_only_once_it_changes(prepare, edit):
    _, head = prepare({"uv.lock": "["}, {"uv.lock": f"[{edit}"})
    assert ["uv.lock is not valid TOML" in reason for reason in head.unmeasured.values()] == [True] * len(
        edit
    )


def test_a_tool_that_the_machine_lacks_is_not_installed(prepare):
    assert moved(*prepare({"requirements-dev.txt": "linter==1"}, {"requirements-dev.txt": "linter==2"})) == {}


def test_versions_settings_order_and_comments_are_no_change(prepare):
    def own(version):
        return lock('source = { editable = "." }', app=version) + lock(dep="9")

    base = {
        "pyproject.toml": PYPROJECT.format('"dep>=1,<10", "b"'),
        "uv.lock": own(1),
        "requirements.txt": "a_b==1",
    }
    head = {
        "pyproject.toml": PYPROJECT.replace('"1"', '"2"').format('"b", "Dep <10, >=1"')
        + "[tool.ruff]\nfix = true",
        "uv.lock": own(2),
        "requirements.txt": "# Why\nA.B == 1 --hash=sha256:00\n",
    }
    assert [(side.overlays, side.unmeasured) for side in prepare(base, head)] == [((), {})] * 2


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.10"\na = "^0.2.3"'}, "a<0.3,>=0.2.3"),
        (
            {"pyproject.toml": '[tool.poetry.dependencies]\na = { version = "~1.2", extras = ["x"] }'},
            "a[x]<1.3,>=1.2",
        ),
        ({"pyproject.toml": '[tool.poetry.group.dev.dependencies]\na = "1.0"'}, "a==1.0"),
        ({"pyproject.toml": '[dependency-groups]\ndev = ["a>1", { include-group = "b" }]'}, "a>1"),
        ({"pdm.lock": lock('git = "https://h/a"\nrevision = "abc"', a=1)}, "a @ git+https://h/a@abc"),
        ({"requirements.lock": "a==1", "constraints.txt": "a==1", "requirements.in": "a==1"}, "a==1"),
        ({"uv.lock": lock('source = { git = "https://h/a?rev=v1#abc" }', a=1)}, "a @ git+https://h/a@abc"),
        (
            {
                "poetry.lock": lock(
                    'source = { type = "git", url = "git@h:o/a", resolved_reference = "abc" }', a=1
                )
            },
            "a @ git+ssh://git@h/o/a@abc",
        ),
    ],
)
def test_each_tools_spelling(tmp_path, files, expected):
    assert {one.text for one in Project(write(tmp_path, files)).dependencies()} == {expected}


def test_a_package_of_a_private_index_is_never_looked_for_elsewhere(tmp_path):
    private = lock('source = { registry = "https://corp/simple" }', a=1, b=1)
    write(tmp_path, {"pyproject.toml": PYPROJECT.format('"a"'), "uv.lock": private + lock(c=1)})
    wanted = changes.request(tmp_path, Project(tmp_path).dependencies(["uv.lock"]), {})
    found = {(one.text, one.index) for one in wanted.dependencies}
    assert found == {("a", ""), ("a==1", "https://corp/simple"), ("b<0", ""), ("c==1", "")}


def test_pyproject_as_the_requirements(prepare):
    files = {"pyproject.toml": PYPROJECT.format('"dep"'), "poetry.lock": lock("", dep="1.0", speedup="3.0")}
    (head,) = prepare(files, requirements=("pyproject.toml",))
    assert (head.failure, head.libraries) == (None, {"dep": "1.0"})


@pytest.mark.parametrize("is_intact", [True, False])
def test_the_output_of_uv_export_with_its_hashes_checked(prepare, machine, is_intact):
    data = (machine / "wheels/speedup-3.0-py3-none-any.whl").read_bytes() if is_intact else b""
    text = f"-e .\nspeedup==3.0 \\\n    --hash=sha256:{hashlib.sha256(data).hexdigest()}\n    # via app\n"
    (head,) = prepare({"requirements.txt": text}, requirements=("requirements.txt",))
    assert head.libraries == {"speedup": "3.0"} if is_intact else "DO NOT MATCH THE HASHES" in head.failure


def test_build_options_reach_the_build(prepare, tmp_path):
    files = {
        "pkg/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "pkg/backend.py": BACKEND,
        "requirements.txt": "./pkg -C cmake.args=-DGGML_CUDA=on",
    }
    (head,) = prepare(files, requirements=("requirements.txt",))
    assert head.failure is None
    (built,) = (tmp_path / "cache").rglob("native.py")
    assert built.read_text() == "{'cmake.args': '-DGGML_CUDA=on'}"
