import sys
from dataclasses import replace
from importlib import metadata
from itertools import islice

import pytest


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    """Loading a spec file puts its folder on the path, where a later test's workers would look."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def need():
    """Skips a test that expects the faults of another release than the installed one."""

    def need(distribution, version):
        try:
            installed = metadata.version(distribution).partition("+")[0]
        except metadata.PackageNotFoundError:
            installed = "none"
        if installed != version:
            pytest.skip(f"these are the faults of {distribution} {version}; installed: {installed}")

    return need


@pytest.fixture
def no_torch(monkeypatch):
    """Runs the engine as if torch were not installed, which also spares its second opinion."""
    from opcheck.conformance import backends

    is_installed = backends.is_installed
    monkeypatch.setattr(
        backends, "is_installed", lambda name: name != "torch" and is_installed(name)
    )


@pytest.fixture
def judge_spec():
    """Judges a kernel on a formula's example and on a few lengths."""
    from opcheck.conformance import check

    def judge_spec(spec, kernel, *, lengths=0, **options):
        families = {family.__name__: family for family in spec.families}

        def some_lengths(draw):
            return islice(families["remainders"](draw), lengths)

        spec = replace(spec, families=(families["example"], some_lengths), axes=None)
        return check(spec, kernel, **{"jobs": 1, "level": "quick"} | options)

    return judge_spec


@pytest.fixture
def judge(judge_spec):
    from opcheck.conformance import from_formula

    return lambda kernel, formula, args, **options: judge_spec(
        from_formula(formula, args), kernel, **options
    )
