import os

import pytest
from hypothesis import settings

from tests.support import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def isolated_environment(tmp_path_factory):
    """Keeps tests clear of the developer's git settings, of a surrounding CI job, and of each other's locks."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("GITHUB_")]:
            patch.delenv(name)
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "perfbot tests")
            patch.setenv(f"GIT_{role}_EMAIL", "tests@example.com")
        # Thread pools that spin slow down many times over when tests share the cores.
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("PERFBOT_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
