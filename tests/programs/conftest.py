import pytest

from perfbot.runtime import recording


@pytest.fixture
def as_a_worker(tmp_path, monkeypatch):
    """Gives the test's own process what a program's case needs of a worker."""
    monkeypatch.setenv("PERFBOT_WORKER", str(tmp_path / "worker"))
    monkeypatch.setattr(recording, "_is_on", False)
    monkeypatch.chdir(tmp_path)
