from tests.github.conftest import github, world

__all__ = ["github", "world"]
