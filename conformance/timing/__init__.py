"""Sets kernels side by side: the native ones beside their peers for speed, and the head of a change
beside its base for speed and for its numbers."""

from opcheck.conformance.diff.runner import compare_numbers
from opcheck.conformance.diff.side_worker import origins
from opcheck.conformance.timing.paired import Stopped, time_both, warm_up
from opcheck.conformance.timing.runner import bench, find_benchmarks
from opcheck.conformance.timing.sides import BaseTree, Origins, PlacedImpl, Side, is_projects_own
from opcheck.conformance.timing.speed_inputs import timed_inputs
