"""Plans cases, runs them in workers, and judges them. It is handed specs, and knows no operator."""

from opcheck.conformance.engine.plan import plan_cases
from opcheck.conformance.engine.pool import Progress
from opcheck.conformance.engine.request import Request
