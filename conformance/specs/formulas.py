"""`from_formula`: a torch formula is traced, and any other is run."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from opcheck.conformance.model import Spec, UsageError, summarize
from opcheck.conformance.specs.formula.convention import (
    NO_TENSOR,
    OTHER_GENERATOR,
    is_module,
    split,
)
from opcheck.conformance.specs.opaque.calling.libraries import (
    LIBRARIES,
    library_of,
    seeded_generators,
)
from opcheck.conformance.specs.opaque.formula import arrays_in, opaque_formula


def from_formula(
    formula: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    init: Sequence[Any] = (),
    shapes: Iterable[Mapping[str, tuple[int, ...]]] = (),
    fixed: Iterable[str] = (),
    ranges: Mapping[str, tuple[float, float] | Literal["example"]] | None = None,
    params: Mapping[str, Sequence[Any]] | None = None,
    differentiate: Iterable[str] | None = None,
    scratch: Iterable[str] = (),
) -> Spec:
    """The spec of a formula: a function, a closure, an `nn.Module` or its class; or a
    function in NumPy, SciPy or Paddle.

    args, kwargs: one input. `args` may also be a function that returns it, whose integer
        parameters are then the lengths to vary.
    init: what a module's class is built from.
    shapes: further cases, each as {argument: shape}. The other arguments follow.
    fixed: the arguments whose shapes must stay as in the example.
    ranges: for an argument, (low, high); or "example", to keep to the example's values.
    params: for a parameter, the values to try beside the example's.
    differentiate: the arguments whose gradients are checked. Default: those that require one in
        the example, or else all the floating ones.
    scratch: the arguments that formula and kernel may write to, without that being a result.
    """
    if not callable(formula):
        raise UsageError(f"a formula is a function or a module, not {type(formula).__name__}")
    options: dict[str, Any] = {
        "name": name
        or re.sub(r"[^\w.-]", "", getattr(formula, "__name__", type(formula).__name__)),
        "shapes": shapes,
        "fixed": fixed,
        "ranges": ranges,
        "params": params,
        "differentiate": differentiate,
        "scratch": scratch,
    }
    # A torch example may be too large to allocate, and must be made with more care than here.
    if not (callable(args) and LIBRARIES["torch"].is_imported):
        given = split(_made(args), kwargs)
        libraries = {library_of(x) for x in arrays_in(given)}
        if libraries and LIBRARIES["torch"] not in libraries and not is_module(formula):
            return opaque_formula(formula, *given, **options)
    if not LIBRARIES["torch"].is_imported:
        raise UsageError(NO_TENSOR)
    from opcheck.conformance.specs.formula.inferred.builder import traced_formula
    from opcheck.conformance.specs.modules import model_spec

    usual = partial(traced_formula, formula, args, kwargs, init=init, **options)
    try:
        # Further shapes and parameters are cases of the whole, which a model's spec has none of.
        return usual() if shapes or params else usual(instead=partial(model_spec, usual=usual))
    except UsageError as error:
        refusal = error
    is_foreign = str(refusal) == NO_TENSOR
    has_run = OTHER_GENERATOR in str(refusal)
    if not (is_module(formula) or has_run) and (is_foreign or _is_numpys(formula)):
        given = split(_made(args), kwargs)
        if next(arrays_in(given), None) is not None:
            return opaque_formula(formula, *given, **options)
    raise refusal


def _is_numpys(formula: Any) -> bool:
    """Whether it names NumPy or SciPy, and not torch."""
    used = [formula]
    if inspect.isfunction(formula):
        names = inspect.getclosurevars(formula)
        used = [*names.globals.values(), *names.nonlocals.values()]
    homes = [x.__name__ if inspect.ismodule(x) else type(x).__module__ for x in used]
    homes += [str(getattr(x, "__module__", "")) for x in used]
    packages = {home.partition(".")[0] for home in homes}
    return "torch" not in packages and not packages.isdisjoint(("numpy", "scipy"))


def _made(args: Any) -> Any:
    if not callable(args):
        return args
    try:
        with seeded_generators():
            return args()
    except Exception as error:
        raise UsageError(
            f"the function that makes the example fails: {summarize(error)}"
        ) from error
