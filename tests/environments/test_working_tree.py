from perfbot.git import Repository
from perfbot.measure.workspace import checkout


def test_a_copy_of_the_working_tree_has_its_edits_and_no_trace_of_a_deleted_package(project, tmp_path):
    project.commit({"kept.py": "1", "edited.py": "1", "gone/deep/a.py": "1", ".gitignore": "ignored"})
    project.write({"edited.py": "2", "gone/deep/a.py": None, "new/b.py": "2", "ignored": "2"})
    checkout.snapshot(Repository(project.root), tmp_path / "copy")
    files = {file.name: file.read_text() for file in (tmp_path / "copy").rglob("*.py")}
    assert files == {"kept.py": "1", "edited.py": "2", "b.py": "2"}
    assert not (tmp_path / "copy/gone").exists() and not (tmp_path / "copy/ignored").exists()
