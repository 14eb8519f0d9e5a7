"""Reads what a kernel returned or raised."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcheck.conformance.backends.base import Backend
from opcheck.conformance.model import (
    COMPLEXES,
    BadResult,
    Call,
    Fault,
    Outcome,
    Output,
    Problem,
    Skip,
)
from opcheck.conformance.model.arrays.sparse import Sparse, Value, identical, stored_arrays
from opcheck.conformance.model.dtypes import KNOWN_DTYPES

OUT_OF_MEMORY = Skip("unavailable", "the device ran out of memory")


def output_names(call: Call) -> list[str]:
    """A spec names its own results, and only a user's formula does so by the written arguments."""
    has_names = call.is_against_formula or call.case.form is not None
    written = [role.name for role in call.roles if role.written and has_names]
    return [*_numbered(len(call.outputs) - len(written)), *written]


def _numbered(count: int) -> list[str]:
    return ["output"] if count == 1 else [f"output {i}" for i in range(count)]


def with_number(call: Call, problem: Problem) -> Problem:
    """For a baseline that knows the problem's target by its number."""
    numbers = dict(zip(output_names(call), _numbered(len(call.outputs)), strict=True))
    fault = problem.fault
    is_of_output = fault.kind not in ("mutation", "stray-read", "stray-write")
    if is_of_output and numbers.get(fault.target, fault.target) != fault.target:
        return replace(problem, fault=replace(fault, numbered=numbers[fault.target]))
    return problem


def gradient_names(call: Call) -> list[str]:
    kind = "second derivative" if call.cell.check == "grad2" else "gradient"
    return [f"{kind} of {name}" for name in call.of_differentiated(call.arguments)]


def first_difference(call: Call, first: Outcome, second: Outcome) -> str | None:
    """The name of a result whose bits differ between two calls, of those that both have."""
    named = [
        *zip(output_names(call), first.outputs or (), second.outputs or (), strict=False),
        *zip(gradient_names(call), first.gradients or (), second.gradients or (), strict=False),
    ]
    return next((name for name, one, other in named if not identical(one, other)), None)


def device_fault(text: str) -> Outcome:
    problem = Problem(Fault("device-fault"), f"the device faulted: {text}")
    return Outcome(problems=(problem,), device_fault=True)


def failed_launch(text: str) -> Problem:
    message = f"a launch failed, and left its error for the next caller to meet: {text}"
    return Problem(Fault("failed-launch"), message)


def read(
    backend: Backend,
    call: Call,
    arrays: Sequence[Any],
    names: Sequence[str],
    expected: Sequence[Output],
) -> tuple[tuple[Value, ...] | None, tuple[Problem, ...]]:
    """The arrays as values if they can be measured, and what is wrong with their form."""
    values, problems = [], []
    for array, name, form in zip(arrays, names, expected, strict=True):
        try:
            value = backend.to_value(array, call.cell.device)
        except BadResult as error:
            detail = "" if error.kind == "subclass" else without_numbers(error.detail)
            fault = Fault(error.kind, without_numbers(name), detail)
            problems.append(Problem(fault, f"the {name} is {error}"))
            continue
        if call.contract.may_change_dtype and _is_same_kind(value.dtype.name, form.dtype):
            form = replace(form, dtype=value.dtype.name)
        aspects = [
            ("shape", str(tuple(value.shape)), str(tuple(form.shape))),
            ("dtype", value.dtype.name, form.dtype),
        ]
        problems += [
            Problem(
                Fault(aspect, name),
                f"the {name} has {aspect} {got}, expected {right}",
                form=f"{got} for {right}",
            )
            for aspect, got, right in aspects
            if got != right
        ]
        if (fitted := _in_form(value, form)) is not None:
            values.append(fitted)
    return tuple(values) if len(values) == len(arrays) else None, tuple(problems)


def _is_same_kind(dtype: str, other: str) -> bool:
    return dtype in KNOWN_DTYPES and KNOWN_DTYPES[dtype].kind == KNOWN_DTYPES[other].kind


def _in_form(value: Value, form: Output) -> Value | None:
    """The same numbers in the right shape and dtype, so that a wrong form hides no wrong value."""
    if tuple(value.shape) != tuple(form.shape):
        lengths, right = ([n for n in shape if n != 1] for shape in (value.shape, form.shape))
        if isinstance(value, Sparse) or lengths not in (right, [math.prod(right)]):
            return None
        value = value.reshape(form.shape)
    if value.dtype.name == form.dtype:
        return value
    numbers = stored_arrays(value)[0]
    if not np.can_cast(numbers.dtype, np.complex128, "same_kind"):
        return None
    with np.errstate(all="ignore"):
        if numbers.dtype.kind == "c" and form.dtype not in COMPLEXES:
            numbers = np.where(numbers.imag == 0, numbers.real, np.nan)
        numbers = numbers.astype(form.dtype)
    return replace(value, values=numbers) if isinstance(value, Sparse) else numbers


def quoting(kind: str, exception: str) -> Fault:
    """From a backend's line on an exception, which opens with its type."""
    name, colon, words = without_numbers(exception).partition(":")
    return Fault(kind, name, colon + words)


def without_numbers(text: str) -> str:
    """A message less what varies from case to case: sizes, shapes, dtypes, addresses and paths."""
    text = re.sub(r"(?<!\w)/[\w./-]+/", "", text)
    text = re.sub(r"\b(?:b?float|complex|u?int)\d+\b", "DTYPE", text)
    text = re.sub(r"0x[0-9a-f]+|(?<![A-Za-z_\d])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?", "N", text)
    text = re.sub(r"([(\[])N(?:, ?N)*,?([)\]])", r"\1N\2", text)
    return text if len(text) <= 100 else text[:100].rpartition(" ")[0]
