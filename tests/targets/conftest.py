import pytest

from eval_pipeline.targets.http import chat
from tests.targets.support import API_KEY, StubHttpServer


@pytest.fixture
def server(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv("TEST_KEY", API_KEY)
    # Ports are reused from test to test.
    monkeypatch.setattr(chat, "_rejected_schemas", {})
    with StubHttpServer() as stub_server:
        yield stub_server
