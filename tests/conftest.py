import os
import socket

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.fake import FakeProvider
from tests.support import answer

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
    max_examples=int(os.environ.get("ONWARD_TEST_EXAMPLES", "25")),
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Give each test its own home folder, and no way to reach a hosted API."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ONWARD_HOME", str(tmp_path / "home"))
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host in ("127.0.0.1", b"127.0.0.1"), f"A test tried to reach {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    return tmp_path / "home"


@pytest.fixture
def provider():
    with FakeProvider(respond=answer) as fake:
        yield fake
    assert [call.error for call in fake.rejected] == []
