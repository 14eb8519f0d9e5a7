import sys

import pytest


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    """Loading a spec file puts its folder on the path, where a later test's workers would look."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def no_torch(monkeypatch):
    """Runs the engine as if torch were not installed, which also spares its second opinion."""
    from opcheck.conformance import backends

    is_installed = backends.is_installed
    monkeypatch.setattr(
        backends, "is_installed", lambda name: name != "torch" and is_installed(name)
    )
