"""The default level catches each bug planted in eigh, and passes the correct variants."""

from dataclasses import replace
from pathlib import Path

import pytest

from opcheck.conformance import check
from opcheck.conformance.model import family_name
from opcheck.conformance.operators.linalg.eigh import eigh

NUMPY = Path(__file__).with_name("eigh_subjects.py")
TORCH = Path(__file__).with_name("eigh_torch_subjects.py")


def only(family):
    """The spec with one family, whose cases stay the same. It keeps these tests quick."""
    valid = [one for one in eigh.families if family_name(one) in (family, "empty")]
    invalid = [one for one in eigh.invalid if family_name(one) == family]
    return replace(eigh, families=tuple(valid), invalid=tuple(invalid), shrink=None)


def shows(report, symptom):
    failures = [result for result in report.failures if result.family != "empty"]
    return any(symptom in problem.symptom for result in failures for problem in result.problems)


@pytest.mark.parametrize(
    ("name", "dtype", "symptom", "family"),
    [
        ("averages_the_triangles", "float32", "wrong eigenvalues", "unread-triangle"),
        ("masks_by_multiplying", "float32", "raises", "unread-triangle"),
        ("forgets_to_conjugate_the_upper_triangle", "complex64", "wrong eigenvectors", "batches"),
        ("takes_any_other_letter_for_upper", "float32", "accepts invalid input", "wrong-uplo"),
        ("leaves_diagonal_matrices_unsorted", "float32", "wrong order", "zero-patterns"),
        ("has_an_absolute_tolerance", "float32", "wrong eigenvalues", "scaled"),
        ("drops_entries_below_the_root_of_eps", "float64", "wrong eigenvectors", "graded"),
        ("scales_by_the_whole_batch", "float32", "wrong eigenvalues", "scaled"),
        ("symmetrises_what_is_symmetric", "float32", "raises", "near-overflow"),
        ("finds_each_vector_alone_at_order_3", "float32", "orthogonality", "clustered-spectrum"),
        ("skips_the_tail_of_a_long_batch", "float32", "wrong eigenvalues", "batches"),
        ("ignores_strides", "float32", "wrong eigenvalues", "layouts"),
        ("turns_nan_into_numbers", "float32", "where it is NaN", "not-finite"),
    ],
)
def test_a_forward_bug_is_caught_by_the_family_aimed_at_it(name, dtype, symptom, family):
    assert shows(check(only(family), f"{NUMPY}:{name}", dtypes=[dtype], jobs=1), symptom)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("correct", "float64"),
        ("correct_by_qr_with_other_phases", "complex64"),
        ("correct_with_nan_for_nan", "float32"),
    ],
)
def test_a_correct_variant_passes(name, dtype):
    assert check(eigh, f"{NUMPY}:{name}", dtypes=[dtype], jobs=1).ok


def check_in_torch(spec, name, dtype, modes=("eager",), checks=("grad",)):
    pytest.importorskip("torch")
    impl = f"{TORCH}:{name}"
    return check(spec, impl, backend="torch", dtypes=[dtype], modes=modes, checks=checks, jobs=1)


@pytest.mark.parametrize(
    ("name", "dtype", "symptom", "family"),
    [
        ("ignores_the_vectors", "float32", "wrong gradient", "layouts"),
        ("transposes_without_conjugating", "complex64", "wrong gradient", "layouts"),
        ("broadens_the_gaps", "float32", "wrong gradient", "scaled"),
        ("divides_zero_by_a_zero_gap", "float32", "NaN gradient", "repeated-eigenvalues"),
    ],
)
def test_a_wrong_gradient_is_caught(name, dtype, symptom, family):
    assert shows(check_in_torch(only(family), name, dtype), symptom)


def test_a_correct_gradient_written_by_hand_passes():
    assert check_in_torch(eigh, "correct", "complex64").ok


def test_a_bug_that_only_a_captured_graph_has_is_caught_there():
    modes = ()  # Naming static mode would bring in Inductor.
    report = check_in_torch(
        only("unread-triangle"), "loses_uplo_when_compiled", "float32", modes, ["forward"]
    )
    assert {result.mode for result in report.failures} == {"static"}
    assert shows(report, "wrong eigenvalues")
