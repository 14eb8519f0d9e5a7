"""The default level catches each bug planted in a sparse operator, and passes correct variants."""

from dataclasses import replace
from pathlib import Path

import pytest

from opcheck.conformance import check
from opcheck.conformance.model import family_name
from opcheck.conformance.operators.sparse import specs as sparse

SCIPY = Path(__file__).with_name("sparse_subjects.py")
TORCH = Path(__file__).with_name("sparse_torch_subjects.py")


def spec_of(name, family=None):
    """The subject's spec; with one family, whose cases stay the same, to keep these tests quick."""
    spec = getattr(sparse, f"sparse_{name.partition('_')[0]}")
    if family is None:
        return spec
    valid = [one for one in spec.families if family_name(one) in (family, "single-rows")]
    invalid = [one for one in spec.invalid if family_name(one) == family]
    return replace(spec, families=tuple(valid), invalid=tuple(invalid), shrink=None)


def symptoms(report, family):
    failures = [result for result in report.failures if result.family == family]
    return " | ".join(problem.symptom for result in failures for problem in result.problems)


@pytest.mark.parametrize(
    ("name", "dtype", "family", "symptom"),
    [
        ("sum_by_fancy_assignment", "float32", "duplicates", "wrong output"),
        ("sum_by_reduceat", "float64", "empty-rows", "wrong output"),
        ("sum_through_bincount", "int64", "extreme-values", "wrong output"),
        ("sum_widened_too_late", "int32", "extreme-values", "wrong output"),
        ("sum_of_stored_values_backwards", "bool", "duplicates", "wrong sum of duplicates"),
        ("sum_without_the_vector_tail", "float32", "row-lengths", "wrong output"),
        ("sum_with_a_wrapping_axis", "float32", "wrong-axes", "accepts invalid input"),
        ("max_of_stored_values_only", "float32", "one-sign", "wrong output"),
        ("max_starting_from_zero", "int32", "one-sign", "wrong output"),
        ("max_starting_from_the_lowest_finite", "float32", "special-values", "infinite"),
        ("max_without_merging", "float64", "duplicates", "wrong output"),
        ("max_skipping_nan", "float32", "special-values", "where it is NaN"),
        ("min_negating_in_place", "float32", "unsorted", "changes its input x"),
        ("any_entry_stored", "float32", "stored-zeros", "wrong output"),
        ("any_without_merging", "int32", "cancelling-duplicates", "wrong output"),
        ("any_by_a_sum_of_squares", "float64", "extreme-values", "wrong output"),
        ("isnan_of_stored_values", "float32", "overflowing-duplicates", "wrong output"),
        ("isnan_with_stale_pointers", "float32", "parameters", "malformed sparse array"),
    ],
)
def test_a_forward_bug_is_caught_by_the_family_aimed_at_it(name, dtype, family, symptom):
    report = check(spec_of(name, family), f"{SCIPY}:{name}", dtypes=[dtype], jobs=1)
    assert symptom in symptoms(report, family)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("sum_by_scatter", "int32"),
        ("sum_of_the_dense_array", "complex64"),
        ("sum_of_stored_values_backwards", "float32"),
        ("max_by_scatter", "float64"),
        ("min_of_the_dense_array", "bool"),
        ("any_by_scatter", "complex128"),
        ("isnan_merging_in_place", "float32"),
    ],
)
def test_a_correct_variant_passes(name, dtype):
    assert check(spec_of(name), f"{SCIPY}:{name}", dtypes=[dtype], jobs=1).failures == ()


def test_a_running_sum_in_the_dtype_fails_tight_bounds_only():
    spec, impl = spec_of("sum", "long-rows"), f"{SCIPY}:sum_by_scatter"
    assert check(spec, impl, dtypes=["float32"], jobs=1).ok
    report = check(spec, impl, dtypes=["float32"], bounds="tight", jobs=1)
    assert "wrong output" in symptoms(report, "long-rows")


def check_in_torch(name, family=None, modes=("eager",), checks=("grad",), dtype="float32"):
    pytest.importorskip("torch")
    options = {"dtypes": [dtype], "modes": modes, "checks": checks, "jobs": 1}
    return check(spec_of(name, family), f"{TORCH}:{name}", backend="torch", **options)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("max_paying_every_tie_in_full", "ties"),
        ("max_paying_a_stored_loser", "one-sign"),
        ("sum_without_gradient_at_stored_zeros", "stored-zeros"),
        ("sum_with_gradient_counted_for_each_duplicate", "duplicates"),
    ],
)
def test_a_wrong_gradient_is_caught_although_the_value_is_right(name, family):
    report = check_in_torch(name, family, checks=("forward", "grad"))
    assert "wrong gradient of x" in symptoms(report, family)
    assert {result.check for result in report.failures} == {"grad"}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("sum_of_the_dense_tensor", "complex64"),
        ("max_sharing_ties_equally", "float16"),
        ("max_choosing_the_first_tie", "float64"),
    ],
)
def test_any_subgradient_passes(name, dtype):
    assert check_in_torch(name, dtype=dtype).failures == ()


def test_a_bug_that_only_a_captured_graph_has_is_caught():
    name = "sum_with_a_shortcut_for_no_entries"
    report = check_in_torch(name, "unsorted", ("eager", "static"), ("forward",))
    assert {result.mode for result in report.failures} == {"static"}
