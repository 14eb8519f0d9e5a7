"""Writes the files that a contributor starts from: a spec, and unit tests for Paddle."""

from opcheck.conformance.authoring.spec_file import spec_file
from opcheck.conformance.authoring.unit_tests.from_reference import unit_test
from opcheck.conformance.authoring.unit_tests.regression import regression_test
from opcheck.conformance.authoring.writing import Written
