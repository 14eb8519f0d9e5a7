"""Draws cases, calls kernels, and judges them. It is handed specs, and knows no operator."""

from opcheck.conformance.engine.pool import Progress
from opcheck.conformance.engine.request import Request
from opcheck.conformance.engine.sides import Origins, Side, origins
from opcheck.conformance.engine.suite.suite import plan_cases
