"""Whether two implementations give the same numbers on the same inputs."""

from opcheck.conformance.diff.importing import why_no_import as why_no_import
from opcheck.conformance.diff.regressions import case_of as case_of
from opcheck.conformance.diff.regressions import is_damage as is_damage
from opcheck.conformance.diff.regressions import with_old_faults as with_old_faults
from opcheck.conformance.diff.runner import compare_numbers as compare_numbers
