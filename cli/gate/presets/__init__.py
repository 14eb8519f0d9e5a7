"""What the gate knows of a framework's own checkout, so that no operator needs an entry."""

from collections.abc import Sequence
from typing import Protocol

from opcheck.cli.gate.comparison.base_copy import BaseCopy
from opcheck.cli.gate.kernels.judging import Judged, RunOptions
from opcheck.cli.gate.selection.affected import AffectedKernel


class Preset(Protocol):
    def affected(self, due: Sequence[AffectedKernel]) -> list[AffectedKernel]:
        """Those that are due, and one for each further function that the change reaches."""

    def judge(
        self,
        due: AffectedKernel,
        copy: BaseCopy,
        build_start: float,
        options: RunOptions,
        precision_answer: bool | None,
    ) -> Judged | None:
        """Adds the step of one that it made, once that is built. None if nothing was judged."""

    def conclude(self) -> None:
        """Once the kernels have run: says what changed and did not run."""
