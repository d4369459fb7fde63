import pytest

from tests.gateway.conftest import serve  # noqa: F401


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "assistant" / "memory").mkdir(parents=True)
    return tmp_path / "assistant"
