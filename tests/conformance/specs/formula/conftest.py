from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
EXPERIMENTS = Path(__file__).parents[4] / "scripts" / "experiments" / "formulas"


@pytest.fixture
def worst_errors(monkeypatch):
    """How much of its bound each kernel uses, and where, with each reference computed once."""
    monkeypatch.syspath_prepend(EXPERIMENTS)
    from judging import worst_errors

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield worst_errors
    torch.set_num_threads(threads)


@pytest.fixture
def shares(worst_errors):
    return lambda *given, **options: {
        name: worst.share for name, worst in worst_errors(*given, **options).items()
    }
