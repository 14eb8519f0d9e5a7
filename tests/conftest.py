import pytest


@pytest.fixture
def no_torch(monkeypatch):
    """Runs the engine as if torch were not installed, which also spares its second opinion."""
    from opcheck.conformance import backends

    is_installed = backends.is_installed
    monkeypatch.setattr(
        backends, "is_installed", lambda name: name != "torch" and is_installed(name)
    )
