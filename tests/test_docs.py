"""The tutorial's commands work as printed, and links to the docs lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import PERFBOT, ROOT, Project

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [code for name, code in FENCED.findall((ROOT / "docs" / page).read_text()) if name == language]


def test_the_tutorial_leads_to_a_comment_and_to_pushed_workflows(tmp_path):
    # test_package.py installs perfbot into a new environment, which is too slow to do twice.
    install, write, catch, publish = blocks("tutorial.md", "sh")
    assert "pip install ." in install
    env = {**os.environ, "PATH": f"{Path(PERFBOT[0]).parent}{os.pathsep}{os.environ['PATH']}"}

    def shell(script, folder, status=0):
        done = subprocess.run(["bash", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    assert re.search(r"Unique .* yes", shell(write, tmp_path))
    demo = tmp_path / "demo"
    comment = shell(catch, demo, status=1)
    assert re.search(r"### 🔴 Action needed: `Unique` is [\d.,]+(%| times) slower", comment)

    (example,) = [block for block in blocks("api.md", "python") if "perfbot.compare" in block]
    assert (
        subprocess.check_output([sys.executable, "-c", example], cwd=demo, text=True) == "Unique regressed\n"
    )

    origin = Project(tmp_path / "origin", init=False)
    origin.git("init", "--bare")
    shell(publish.replace("URL", str(origin.root)).replace("@SHA", "@" + "a" * 40), demo)
    assert "workflows/perfbot.yml" in origin.git("ls-tree", "-r", "main")
    assert origin.git("diff", "--name-only", "main", "tidy") == "words.py"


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
