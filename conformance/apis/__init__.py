"""Specs for the functions of Paddle and torch, which are found out in workers."""

from opcheck.conformance.apis.calls import specs_of_calls
from opcheck.conformance.apis.specs import api_spec, own_parameters_spec, with_own_parameters
from opcheck.conformance.specs.opaque.builder import without_graphs
