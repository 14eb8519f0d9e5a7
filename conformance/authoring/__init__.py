"""Writes the files that a contributor starts from: a spec, and unit tests for Paddle."""

from opcheck.conformance.authoring.regression import regression_test
