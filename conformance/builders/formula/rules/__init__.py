"""How each of torch's primitives carries errors from its operands to its result."""

from opcheck.conformance.builders.formula.rules import composites, movement, order, pointwise, sums
from opcheck.conformance.builders.formula.rules.estimate import COMPOSITES as COMPOSITES
from opcheck.conformance.builders.formula.rules.estimate import RULES as RULES
