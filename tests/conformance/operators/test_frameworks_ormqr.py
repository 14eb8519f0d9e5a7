"""What opcheck finds in the frameworks' own ormqr. Each expectation belongs to one release."""

from opcheck.conformance import check
from opcheck.conformance.triage.baseline import Baseline
from opcheck.reports.rendering import render


def test_paddle_3_3_1_overwrites_its_input_and_does_not_conjugate(need, no_torch, tmp_path):
    need("paddlepaddle", "3.3.1")
    options = {"dtypes": ["float64", "complex64"], "modes": "eager", "level": "quick", "jobs": 1}
    report = check("ormqr", backend="paddle", **options)
    found = {(cause.symptom, cause.description) for cause in report.causes}
    assert ("changes its input input", "all dtypes") in found
    assert any(s == "wrong output" and "complex" in d and "transpose=True" in d for s, d in found)
    assert any(symptom == "wrong shape of the output" for symptom, _ in found)
    assert len(render(report, "text").splitlines()) < 55

    path = tmp_path / "baseline.toml"
    path.write_text(Baseline.read(path, may_be_new=True).updated(report, "upstream").text)
    assert check("ormqr", backend="paddle", baseline=path, **options).ok


def test_torch_2_13_0_fails_only_on_the_gradient_of_a_singular_reflector(need):
    need("torch", "2.13.0")
    report = check("ormqr", backend="torch", dtypes="float64", modes="eager", jobs=1)
    assert {(r.family, r.check) for r in report.failures} == {("singular", "grad")}
    assert [cause.symptom for cause in report.causes] == ["NaN gradient of tau"]


def test_jax_0_10_2_accepts_too_many_taus_and_has_no_gradient(need, no_torch):
    need("jax", "0.10.2")
    report = check("ormqr", backend="jax", dtypes="float32", level="quick", devices="cpu", jobs=1)
    assert [cause.symptom for cause in report.causes] == ["accepts invalid input"]
    assert {r.status for r in report.results if r.check == "grad"} == {"unsupported"}


def test_scipy_raises_no_alarm(no_torch):
    assert check("ormqr", backend="scipy", dtypes="complex64", jobs=1).ok
