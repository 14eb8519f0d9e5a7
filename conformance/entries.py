"""The measure for an array each of whose entries has a bound of its own, as in a sum."""

import numpy as np
from numpy.typing import ArrayLike

from opcheck.conformance.dtypes import Array, limits
from opcheck.conformance.spec import Bound, Measure
from opcheck.conformance.wide import difference, magnitudes, narrow


def measure_entries(
    what: str,
    got: Array,
    exact: ArrayLike,
    *,
    scale: ArrayLike,
    standard: ArrayLike,
    tight: ArrayLike,
) -> list[Measure]:
    """The worst entries of |got - exact| / (eps · |scale|), where eps is that of `got`.

    `scale` and the two bounds broadcast to the shape of `got`, and the scale is floored at the
    smallest normal number. Where the exact value is NaN or overflows, the result must agree.
    """
    wide = np.asarray(exact)
    if wide.shape != got.shape:
        raise ValueError(f"the exact {what} has shape {wide.shape}, where {got.shape} is declared")
    finfo = limits(got.dtype.name)
    sizes, *bounds = (
        np.broadcast_to(magnitudes(np.asarray(values)), got.shape).ravel()
        for values in (scale, standard, tight)
    )
    values, wide = got.ravel(), wide.ravel()
    with np.errstate(all="ignore"):
        kind = np.complex128 if got.dtype.kind == "c" else np.float64
        rounded = wide.astype(kind).astype(got.dtype)
        errors = difference(values, wide) / np.fmax(sizes, finfo.tiny) / finfo.eps
        special, lost = ~np.isfinite(rounded), ~np.isfinite(values)
        agree = (values == rounded) | (np.isnan(values) & np.isnan(rounded))
        errors = np.where(special & agree, 0.0, np.where(np.isnan(errors), np.inf, errors))
        # Beside a NaN in the input a bound is NaN too, and only agreement counts.
        bounds = [np.where(np.isfinite(bound), bound, 0.0) for bound in bounds]
        shares = [np.where(errors > 0, errors / bound, 0.0) for bound in bounds]
    # One entry of each kind, so that a lost NaN or an overflow hides no plain inaccuracy.
    kinds = (np.flatnonzero(kind) for kind in (~special & ~lost, ~special & lost, special))
    worst = (
        int(members[share[members].argmax()])
        for members in kinds
        if members.size
        for share in shares
    )
    return [
        Measure(
            what,
            float(errors[i]),
            Bound(float(bounds[0][i]), float(bounds[1][i])),
            index=tuple(map(int, np.unravel_index(i, got.shape))),
            got=narrow(values[i]),
            exact=narrow(wide[i]),
        )
        for i in dict.fromkeys(worst)
    ]
