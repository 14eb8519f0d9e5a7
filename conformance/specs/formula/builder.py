"""The spec of a formula, whichever way it was written. This module does not import torch."""

from collections.abc import Callable
from typing import Any

from opcheck.conformance.model import SHARE_OF_ALLOWED, Argument, Case, Gradient, Spec

SMALL_COTANGENT = "small cotangent"


def spec_of_formula(
    operator: Callable[[], Any],
    cotangents: Callable[[Case, Any], tuple[Any, ...]],
    *,
    arguments: tuple[Argument, ...],
    **fields: Any,
) -> Spec:
    """`operator` gives the `FormulaOperator`, once a case is first drawn or judged."""

    def later(method: str) -> Callable[..., Any]:
        return lambda *given: getattr(operator(), method)(*given)

    gradient = Gradient(reference=later("gradients"), weights=cotangents, second=later("second"))
    return Spec(
        arguments=arguments,
        outputs=later("outputs"),
        reference=later("reference"),
        gradient=gradient if any(role.has_gradient for role in arguments) else None,
        axes=later("axes"),
        at_shapes=later("asked"),
        callings=later("callings"),
        unit=SHARE_OF_ALLOWED,
        reference_needs="torch",
        **fields,
    )


def cotangent_scale(case: Case, dtype: str) -> float:
    return 2.0 ** (-5 if dtype == "float16" else -20) if SMALL_COTANGENT in case.traits else 1.0
