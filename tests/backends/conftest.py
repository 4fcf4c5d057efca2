import functools

import pytest


@pytest.fixture
def measure(tmp_path_factory):
    from tests.models import harness

    return functools.partial(harness.measure, tmp_path_factory.mktemp("outputs"))


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    from tests.backends.subjects import save_lively_llama

    return save_lively_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    from tests.backends.subjects import save_encoder

    return save_encoder(tmp_path_factory.mktemp("bert"))
