import pytest

from perfbot.git import Repository
from perfbot.measure.workspace import checkout


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_is_told_to_ignore_is_measured(project, tmp_path, mark):
    names = ('"a é.py', "b.py", "kept.py")
    project.commit(dict.fromkeys(names, "1"))
    project.git("update-index", mark, *names)
    project.write(dict.fromkeys(names[:2], "2"))
    assert checkout.changed_files(Repository(project.root)) == ['"a é.py', "b.py"]
    checkout.snapshot(Repository(project.root), tmp_path / "copy")
    assert [(tmp_path / "copy" / name).read_text() for name in names] == ["2", "2", "1"]


def test_a_copy_of_the_working_tree_has_its_edits_and_no_trace_of_a_deleted_package(project, tmp_path):
    project.commit({"kept.py": "1", "edited.py": "1", "gone/deep/a.py": "1", ".gitignore": "ignored"})
    project.write({"edited.py": "2", "gone/deep/a.py": None, "new/b.py": "2", "ignored": "2"})
    checkout.snapshot(Repository(project.root), tmp_path / "copy")
    files = {file.name: file.read_text() for file in (tmp_path / "copy").rglob("*.py")}
    assert files == {"kept.py": "1", "edited.py": "2", "b.py": "2"}
    assert not (tmp_path / "copy/gone").exists() and not (tmp_path / "copy/ignored").exists()
