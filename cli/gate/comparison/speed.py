"""The gate's step for speed: the base and the head of a kernel are timed in turns."""

from dataclasses import replace

from opcheck.cli.gate.comparison.base_copy import Incomparable, Pair
from opcheck.cli.gate.review import Found
from opcheck.conformance.engine import Progress
from opcheck.conformance.model import SpeedRatio
from opcheck.conformance.timing import Stopped, time_both, timed_inputs, warm_up
from opcheck.reports.blocks import plural
from opcheck.reports.gate_result import Step


def check_speed(pair: Pair, slow_down: float, found: Found, progress: Progress) -> None:
    due = pair.due
    step = Step(kind="speed", title=f"speed of {due.kernel.title}", status="skip", summary="")
    if not pair.conforms:
        step = replace(step, summary="not timed until it conforms")
    elif due.before is None:
        step = replace(step, summary="its entry is new, so there is no base to race")
    elif pair.is_same_code:
        step = replace(step, summary="its code is unchanged")
    else:
        try:
            speeds, left_out = _measure(pair, 1 + slow_down / 100, progress)
        except Incomparable as untimed:
            remedy = ", or set `speed = false`" * (untimed.status == "error")
            step = replace(
                step, status=untimed.status, summary=f"{untimed}{remedy}", log=untimed.log
            )
            if untimed.status == "skip":
                found.notices.append(f"The {step.title} is unchecked: {untimed}")
        else:
            found.speeds += speeds
            step = _judged(step, speeds, left_out)
    found.steps.append(step)


def _measure(
    pair: Pair, limit: float, progress: Progress
) -> tuple[list[SpeedRatio], dict[str, Stopped]]:
    """The ratios, and the workloads that the base cannot do.

    A base that is broken is skipped, since the change that mends it must be able to pass.
    """
    assert pair.judged is not None
    inputs = timed_inputs(pair.judged.request.specs[0], pair.judged.report)
    if not inputs:
        raise Incomparable("skip", "only forward calls on the CPU are timed, and none passed")
    base, head = pair.sides()
    try:
        cases, left_out, loaded = warm_up(base, head, inputs)
        pair.require_own_binaries(loaded)
        return time_both(pair.due.kernel.title, base, head, cases, limit, progress), left_out
    except Stopped as stopped:
        if stopped.side is base:
            raise Incomparable("skip", f"the base does not run: {stopped}") from None
        raise Incomparable("fail", f"it does not run on the timing input: {stopped}") from None


def _judged(step: Step, speeds: list[SpeedRatio], left_out: dict[str, Stopped]) -> Step:
    lines = [f"Left out {label}, on which the base stops: {why}" for label, why in left_out.items()]
    if unclear := sum(speed.status == "unclear" for speed in speeds):
        lines.append(f"On {plural(unclear, 'workload')} the limit lies inside the interval.")
    slower = [speed for speed in speeds if speed.status == "slower"]
    worst = max(slower or speeds, key=lambda speed: speed.ratio)
    among = f"the worst of {plural(len(speeds), 'workload')}"
    summary = f"{worst.ratio:.2f} times the base's time on {among} (limit {worst.limit:g})"
    if not slower and worst.ratio > worst.limit:
        summary += ", but noise could explain it"
    return replace(step, status="fail" if slower else "pass", summary=summary, lines=tuple(lines))
