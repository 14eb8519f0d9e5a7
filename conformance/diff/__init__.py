"""Whether two implementations give the same numbers on the same inputs."""

from opcheck.conformance.diff.runner import compare_numbers as compare_numbers
