import pytest
from support.model_server import ModelServer


@pytest.fixture
def server(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("MODEL_SERVER_URL", server.url)
        monkeypatch.setenv("LANGSMITH_TRACING", "false")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server
