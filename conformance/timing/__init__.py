"""Times kernels side by side: the native ones beside their peers, and a change beside its base."""

from opcheck.conformance.timing.paired import Stopped, time_both, warm_up
from opcheck.conformance.timing.runner import bench, find_benchmarks
from opcheck.conformance.timing.speed_inputs import timed_inputs
