"""How unlikely an observation is: each function bounds the logarithm of its chance from above."""

import math
from typing import Any

import numpy as np
import scipy  # It imports each of its parts at first use, and every run imports this module.

from opcheck.conformance.model.arrays.entries import Array


def of_counts(hits: Array, trials: Array, rate: float, slack: float) -> Array:
    """That independent trials, each within `slack` of this rate, stray so far either way.

    It is Chernoff's bound, which holds for any number of trials.
    """
    seen = hits / np.maximum(trials, 1)
    nearest = np.clip(seen, max(rate - slack, 0), min(rate + slack, 1))
    rel_entr = scipy.special.rel_entr
    divergence = rel_entr(seen, nearest) + rel_entr(1 - seen, 1 - nearest)
    return np.asarray(math.log(2) - np.where(trials > 0, divergence, 0) * trials)


def of_sums(sums: Array, terms: Array, width: float, drift: float) -> Array:
    """That a sum strays so far either way, if each term, given those before it, has a mean within
    ±`drift` and lies in an interval of this width. It is the Azuma-Hoeffding bound."""
    excess = np.maximum(np.abs(sums) - terms * drift, 0)
    return np.asarray(math.log(2) - 2 * excess**2 / (np.maximum(terms, 1) * width**2))


def of_larger(ours: Any, theirs: Any) -> float:
    """That `ours` lie so far above `theirs`, if both are independent draws and ours tend no higher.

    It is Fisher's exact test at the most telling threshold, times the number of thresholds. Nothing
    is assumed of the distribution, and ties count for the kernel.
    """
    values = np.concatenate([theirs, ours])
    order = np.argsort(-values, kind="stable")
    total, count = len(values), len(ours)
    hits, taken = np.cumsum(order >= len(theirs))[:-1], np.arange(1, total)
    cut = int(np.argmax((hits - taken * count / total) / np.sqrt(taken * (total - taken))))
    more = np.arange(hits[cut], min(count, taken[cut]) + 1)
    ways = _log_choices(count, more) + _log_choices(total - count, taken[cut] - more)
    return float(np.logaddexp.reduce(ways) - _log_choices(total, taken[cut])) + math.log(total)


def _log_choices(n: int, k: Any) -> Any:
    return -math.log(n + 1) - scipy.special.betaln(n - k + 1, k + 1)
