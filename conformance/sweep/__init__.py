"""Tries a unary elementwise operator on every input, or in float64 searches for its worst."""

from opcheck.conformance.sweep.checkpoint import Checkpoint
from opcheck.conformance.sweep.grid import parse_interval
from opcheck.conformance.sweep.runner import Sweep, sweep
