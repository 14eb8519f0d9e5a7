"""What cases are made from."""

from opcheck.conformance.cases.asked import parse_shapes as parse_shapes
