import pytest

from tests.support.tiny import tiny_gguf


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    return tiny_gguf(tmp_path_factory.mktemp("llama"), "llama")
