from dataclasses import replace

import pytest

from opcheck.conformance.model import (
    Cause,
    Fault,
    Problem,
    Report,
    Result,
    SpeedRatio,
    Subject,
    Witness,
)
from opcheck.reports.gate_result import GateResult, Step
from opcheck.rfc_lint import Finding

MARKUP = (
    '</script></code></details><img src=x onerror="document.title=1"><b id="injected">b</b> '
    "]]> &amp; `x` | **y** [z](u) @team 中文\x1b[31m\x00\ud800\n::error::forged\n# heading\n```"
)


def make_result(index=0, status="pass", symptoms=("wrong output",), message="", **fields):
    where = {"op": "i0", "backend": "torch", "dtype": "float32", "device": "cpu", "mode": "eager"}
    where |= {"check": "forward", "family": "plain"}
    where |= {key: fields.pop(key) for key in list(fields) if key in where}
    id_ = "/".join([*where.values(), str(index)])
    if status in ("fail", "known"):
        message = message or "got 1.0, exact 2.0"
        known = status == "known"
        problems = tuple(Problem(Fault.from_sentence(s), message, known=known) for s in symptoms)
        inputs = {"x": {"shape": [1], "values": [713.0]}}
        witness = Witness(id=id_, inputs=inputs, params={}, message=message)
        fields = {"error": 99.0, "bound": 32.0, "problems": problems, "witness": witness} | fields
    elif status == "pass":
        fields = {"error": 0.5, "bound": 32.0} | fields
    return Result(number=str(index), status=status, message=message, **where, **fields)


def make_report(*results, bounds="standard", impl_file=None, **fields):
    subjects = [
        Subject(op=op, backend=backend, impl=impl, impl_file=impl_file, bounds=bounds, unit="ULP")
        for op, backend, impl in dict.fromkeys(result.subject for result in results)
    ]
    groups = {}
    for result in results:
        for problem in result.problems:
            groups.setdefault((result.subject, problem.fault, problem.known), []).append(result)
    causes = [
        Cause(
            op=op,
            backend=backend,
            impl=impl,
            faults=(fault,),
            description="all dtypes",
            known=known,
            cases=tuple(result.id for result in members),
            witness=replace(members[0].witness, script=f"print(f(x))  # {members[0].message}"),
        )
        for ((op, backend, impl), fault, known), members in groups.items()
    ]
    parts = {"subjects": tuple(subjects), "results": results, "causes": tuple(causes)}
    return Report(**{"seed": 0, "level": "standard"} | parts | fields)


@pytest.fixture
def result():
    return make_result


@pytest.fixture
def report():
    return make_report


@pytest.fixture
def markup():
    """A message with all that means something in HTML, XML, Markdown, a log or a terminal."""
    return MARKUP


@pytest.fixture
def run():
    """A run with every status, and with markup wherever a user's words go."""
    return make_report(
        make_result(0, profile=((-3.0, 0.2), (0.0, 0.0), (1e-30, 4.0), (700.0, float("inf")))),
        make_result(1, "fail", symptoms=[f"raises {MARKUP}"], message=MARKUP),
        make_result(2, "known", symptoms=["NaN output"]),
        make_result(3, "unsupported", message=MARKUP, dtype="float16"),
        make_result(4, "unavailable", message="no GPU was found", device="cuda"),
        make_result(5, op="matmul", impl=f"{MARKUP}.py:f"),
        environment={"torch": MARKUP},
        notes=(MARKUP,),
        stale=(MARKUP,),
    )


@pytest.fixture
def gate(run):
    figures = {"ratio": 1.3, "low": 1.25, "high": 1.36, "limit": 1.05, "rounds": 20}
    return GateResult(
        base="main",
        merge_base="a" * 40,
        head="b" * 40,
        changed=("kernels/my 核.py", MARKUP),
        steps=(
            Step(kind="rfc", title="rfcs/i0.md", status="pass", summary="no errors"),
            Step(kind="pr", title="description", status="skip", summary="none was given"),
            Step(kind="kernel", title=MARKUP, status="fail", summary=MARKUP, lines=(MARKUP,)),
            Step(kind="build", title="build", status="error", summary="exit 2", log=MARKUP),
        ),
        notices=(f"float16 was dropped {MARKUP}",),
        report=run,
        findings=(Finding("kernels/my 核.py", 7, 1, "line-uncovered", "error", MARKUP),),
        speeds=(
            SpeedRatio(kernel="i0", workload=MARKUP, base_seconds=1, head_seconds=1.3, **figures),
        ),
    )
