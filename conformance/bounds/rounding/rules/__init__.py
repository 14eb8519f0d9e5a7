"""How each of torch's primitives carries errors from its operands to its result."""

from opcheck.conformance.bounds.rounding.rules import composites, movement, order, pointwise, sums
from opcheck.conformance.bounds.rounding.rules.estimate import COMPOSITES as COMPOSITES
from opcheck.conformance.bounds.rounding.rules.estimate import RULES as RULES
