"""What a call is charged, on imitated clocks."""

from types import SimpleNamespace

import pytest

from opcheck.conformance.timing import run_queue


@pytest.mark.parametrize(
    ("cores", "elapsed", "used", "queued", "charged"),
    [
        pytest.param(1, 20, 5, 15, 5, id="other programs had the core"),
        pytest.param(1, 20, 1, 0, 20, id="it slept"),
        pytest.param(1, 20, 1, 9, 11, id="it slept and was kept waiting"),
        pytest.param(1, 20, 20, 20, 20, id="its own threads took turns"),
        pytest.param(2, 20, 25, 15, 20, id="several cores"),
    ],
)
def test_a_call_pays_for_its_work_and_its_sleep_alone(
    monkeypatch, cores, elapsed, used, queued, charged
):
    calls = []
    clocks = SimpleNamespace(
        perf_counter=lambda: elapsed * len(calls), process_time=lambda: used * len(calls)
    )
    monkeypatch.setattr(run_queue, "time", clocks)
    monkeypatch.setattr(run_queue, "seconds_queued", lambda: queued * len(calls))
    monkeypatch.setattr(run_queue.pinning, "available_cores", lambda: cores)
    assert run_queue.undisturbed(lambda: calls.append(None) or elapsed)() == charged
