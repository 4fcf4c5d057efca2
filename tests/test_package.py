import shutil
import subprocess
import sys
import zipfile

import click
import pytest

from perfbot.cli import main
from perfbot.settings import Settings
from tests.support import ROOT, Project

HOMES = {"perfbot": "perfbot", "models": "perfbot/models", "templates": "perfbot/templates"}
DOCS = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.long
def test_installed_from_a_git_url_it_is_whole_and_works_with_no_framework(tmp_path, project):
    source = Project(tmp_path / "source")
    for name in HOMES:
        shutil.copytree(ROOT / name, source.root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source.root)
    source.commit()
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, f"git+{source.root.as_uri()}")
    (wheel,) = tmp_path.glob("perfbot-*.whl")
    files = (path for name in HOMES for path in (source.root / name).rglob("*") if path.is_file())
    parts = (path.relative_to(source.root).parts for path in files)
    assert {"/".join([HOMES[top], *rest]) for top, *rest in parts} <= set(zipfile.ZipFile(wheel).namelist())

    call(sys.executable, "-m", "venv", tmp_path / "env")
    call(tmp_path / "env/bin/pip", "install", "--no-compile", wheel)
    perfbot = tmp_path / "env/bin/perfbot"
    call(perfbot, "init", "--runner", "hosted", "--source", f"team/perfbot@{'a' * 40}", cwd=project.root)
    project.commit({"benchmarks/chat.py": "from perfbot.models.llama import Llama\nclass Chat(Llama): pass"})
    comment = call(
        perfbot, "compare", "HEAD", "--all", "--threshold", "50", "--format", "markdown", cwd=project.root
    )
    assert "unchanged" in comment
    assert "pip install torch transformers" in comment


def test_help_loads_nothing_heavy():
    code = "import sys; from perfbot.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    heavy = {"numpy", "scipy", "jinja2", "github", "rich", "psutil", "torch", "msgspec", "sqlite_utils"}
    assert heavy.isdisjoint(call(sys.executable, "-c", code).splitlines()[-1].split())


def commands(group, prefix="perfbot"):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix} {name}")
        elif not command.hidden:
            yield f"{prefix} {name}", command


def test_the_docs_name_every_command_option_and_setting():
    wanted = {f"`{key}`" for key in Settings.__struct_fields__}
    for name, command in commands(main):
        options = [one for one in command.params if isinstance(one, click.Option) and not one.hidden]
        wanted.update([name, *(max(option.opts, key=len) for option in options)])
    assert {text for text in wanted if text not in DOCS} == set()
