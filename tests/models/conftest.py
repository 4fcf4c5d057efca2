import functools

import pytest


@pytest.fixture
def measure(tmp_path_factory):
    from tests.models import harness

    return functools.partial(harness.measure, tmp_path_factory.mktemp("outputs"))


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Folders of tiny models, by architecture."""
    from tests import tiny

    root = tmp_path_factory.mktemp("models")
    return {
        "llama": tiny.save_llama(root / "llama", num_hidden_layers=1),
        "gpt2": tiny.save_gpt2(root / "gpt2"),
        "bert": tiny.save_encoder(root / "bert"),
    }
