import pytest


@pytest.fixture(scope="session")
def windows(tmp_path_factory):
    from tests.platforms.wine import windows_python

    with windows_python(tmp_path_factory.mktemp("wine") / "Program Filés") as python:
        yield python
