"""The commands of the tutorial and the recipes work as printed, and links to the docs lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from perfbot import settings
from tests.support import PERFBOT, ROOT, Project

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [code for name, code in FENCED.findall((ROOT / "docs" / page).read_text()) if name == language]


def recipe(title):
    """Return the code blocks under one heading of recipes.md, in order."""
    sections = (ROOT / "docs/recipes.md").read_text().split("\n## ")
    (section,) = [section for section in sections if section.startswith(title)]
    return [code for _, code in FENCED.findall(section)]


def shell(script, folder, status=0):
    env = {**os.environ, "PATH": f"{Path(PERFBOT[0]).parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-ec", script.replace("@SHA", "@" + "a" * 40)]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def origin(tmp_path):
    origin = Project(tmp_path / "origin", init=False)
    origin.git("init", "--bare")
    return origin


def test_the_tutorial_leads_to_a_comment_and_to_pushed_workflows(tmp_path, origin):
    # test_package.py installs perfbot into a new environment, which is too slow to do twice.
    install, write, catch, publish = blocks("tutorial.md", "sh")
    assert "pip install ." in install
    assert re.search(r"Unique .* yes", shell(write, tmp_path))
    demo = tmp_path / "demo"
    comment = shell(catch, demo, status=1)
    assert re.search(r"### 🔴 Action needed: `Unique` is [\d.,]+(%| times) slower", comment)

    (example,) = [block for block in blocks("api.md", "python") if "perfbot.compare" in block]
    assert (
        subprocess.check_output([sys.executable, "-c", example], cwd=demo, text=True) == "Unique regressed\n"
    )

    shell(publish.replace("URL", str(origin.root)), demo)
    assert "workflows/perfbot.yml" in origin.git("ls-tree", "-r", "main")
    assert origin.git("diff", "--name-only", "main", "tidy") == "words.py"


ENCODER = """
    import torch

    class Encoder(torch.nn.Linear):
        def __init__(self):
            super().__init__(64, 64)

        def forward(self, batch):
            for _ in range({repeats}):
                hidden = super().forward(batch)
            return hidden
"""


@pytest.mark.long
def test_the_recipe_gates_a_model(project, origin):
    benchmark, try_it, publish, compare = recipe("Gate a model on pull requests")
    project.git("remote", "add", "origin", str(origin.root))
    project.commit({"mylib.py": ENCODER.format(repeats=1)})
    project.write({"benchmarks/encoder.py": benchmark})
    assert "Encode[eager]" in shell(try_it, project.root)

    shell(publish, project.root)
    assert origin.git("show", "main:benchmarks/encoder.py") == benchmark.strip()
    assert "workflows/perfbot-measure-hosted.yml" in origin.git("ls-tree", "-r", "main")
    assert '\n"$RUNNER_TEMP/project/bin/pip" install' in origin.git("show", "main:.github/perfbot-setup.sh")

    project.git("switch", "--create", "slower")
    project.commit({"mylib.py": ENCODER.format(repeats=20)})
    assert re.search(r"Action needed: Encode\[eager\] is .* slower", shell(compare, project.root, status=1))


@pytest.mark.long
def test_the_recipe_finds_last_months_slowdown(project, monkeypatch):
    bisect, _, backfill = recipe("Find last month's slowdown")
    waiting = "import time\ndef wait():\n    time.sleep({})\n"
    with monkeypatch.context() as long_ago:
        long_ago.setenv("GIT_COMMITTER_DATE", "2020-01-01T00:00:00Z")
        project.commit({"mylib.py": waiting.format(0.001)})
    culprit = project.commit({"mylib.py": waiting.format(0.005)})
    project.commit({"README.md": "A later, harmless change."})
    # With a wide threshold, the harmless commit settles quickly even on a busy machine.
    benchmark = """
        import mylib
        import perfbot

        @perfbot.benchmark(threshold=50)
        def wait():
            mylib.wait()
    """
    project.write({"benchmarks/wait.py": benchmark})

    assert culprit[:8] in shell(bisect, project.root, status=1).splitlines()[-1]
    # The reader's shell still has the variable that the first command set.
    set_good = bisect.splitlines()[0]
    assert re.search(rf"{culprit[:8]} .* regressed", shell(f"{set_good}\n{backfill}", project.root))


def test_the_recipe_for_one_runner_schedules_a_nightly_run(project, origin):
    more_settings, publish = recipe("One runner, many pull requests")
    project.git("remote", "add", "origin", str(origin.root))
    shell("perfbot init --runner cuda --source OWNER/perfbot@SHA", project.root)
    project.commit()
    project.write({"perfbot.toml": (project.root / "perfbot.toml").read_text() + more_settings})

    shell(publish, project.root)
    assert "schedule:" in origin.git("show", "main:.github/workflows/perfbot-nightly.yml")
    assert project.git("status", "--porcelain") == ""
    chosen = settings.load(project.root)
    assert (chosen.budget, chosen.affected) == (240, True)
    assert (chosen.github.merge_queue, chosen.github.push) == ("reuse", "nightly")


def prose(page):
    return FENCED.sub("", page.read_text())


def exists(folder, link):
    name, _, anchor = link.partition("#")
    target = folder / name
    if not (anchor and target.exists()):
        return target.exists()
    # GitHub's rule for a heading's anchor.
    headings = re.findall(r"^#+ (.+)", prose(target), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_and_their_anchors_resolve():
    broken = [
        f"{page.name}: {link}"
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
        if not exists(page.parent, page.name + link if link.startswith("#") else link)
    ]
    assert broken == []


def test_pages_that_the_code_names_exist():
    folders = ["perfbot", "models", "templates", "examples", "bench", ".github", ".ci"]
    search = ["grep", "-rIhoE", r"\bdocs/[a-z-]+\.md(#[a-z0-9_-]+)?", *folders]
    links = subprocess.check_output(search, cwd=ROOT, text=True).split()
    assert [link for link in links if not exists(ROOT, link)] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
