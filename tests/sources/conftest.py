import pytest
from huggingface_hub import constants, hf_api

from tests.support.file_server import file_server


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for the Hub too, so that nothing leaves the machine or touches the user's caches."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WEBGGUF_CACHE", str(tmp_path / "cache"))
    with file_server() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        yield server
