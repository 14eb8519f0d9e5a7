"""What every part of a sweep needs to know, in any process."""

from dataclasses import dataclass

from opcheck.conformance.engine.request import SPEC_TIMEOUT
from opcheck.conformance.model import Call
from opcheck.conformance.sweep.grid import Grid, grid_of
from opcheck.conformance.sweep.reference import Reference
from opcheck.conformance.sweep.tally import Tally
from opcheck.conformance.workers.parcel import Parcel

JUDGE_SERVER = "scipy"


@dataclass(frozen=True, kw_only=True)
class Job:
    token: str
    """Tells this sweep's workers from those of any other."""
    spec: Parcel
    call: Call
    """The subject's call, less its input."""
    bounds: str
    skips_subnormals: bool
    stripe: int
    seed: int
    timeout: float
    spec_timeout: float = SPEC_TIMEOUT

    @property
    def grid(self) -> Grid:
        return grid_of(self.call.dtype)

    def reference(self) -> Reference:
        call = self.call
        return Reference(
            self.spec.load(), call.dtype, call.cell.check, self.bounds, self.skips_subnormals
        )

    def new_tally(self) -> Tally:
        return Tally(self.reference().bound, self.stripe)
