"""The values that every other part speaks in. Importing them imports no NumPy."""

from opcheck.conformance.model.axes import (
    BOUNDS,
    CHECKS,
    DEVICES,
    LEVELS,
    MODES,
    STATUSES,
    USUAL_CHECKS,
    Bounds,
    Level,
    Status,
)
from opcheck.conformance.model.bench_result import (
    NATIVE,
    BenchResult,
    SpeedRatio,
    SpeedStatus,
    Timing,
)
from opcheck.conformance.model.calls import (
    COTANGENT,
    NEW_MEMORY,
    OUT,
    Call,
    Capabilities,
    Loadable,
    Outcome,
    Poison,
    Skip,
)
from opcheck.conformance.model.case_id import EVERY_FAMILY, CaseId, Cell
from opcheck.conformance.model.contract import ALLOWANCES, ASSUMPTIONS, Contract
from opcheck.conformance.model.coverage import Coverage, Resolution, Strictness
from opcheck.conformance.model.dtypes import (
    COMPLEXES,
    DTYPES,
    FLOAT8S,
    FLOATS,
    INTEGERS,
    KNOWN_DTYPES,
    SHORT_INTEGERS,
    Dtype,
    has_arithmetic,
    is_inexact,
)
from opcheck.conformance.model.errors import (
    BadResult,
    CaveatWarning,
    UsageError,
    failed_import,
    message_of,
    spec_error,
    summarize,
    unknown,
)
from opcheck.conformance.model.fault import INTERMITTENT, KINDS, RECORDING, Fault
from opcheck.conformance.model.lazy import LazyModule
from opcheck.conformance.model.number_change import NumberChange
from opcheck.conformance.model.opaque import (
    DRAWS,
    OWN_PARAMETERS,
    Form,
    Opaque,
    framework_of,
    located,
)
from opcheck.conformance.model.reference import (
    SHARE_OF_ALLOWED,
    Bound,
    Expected,
    Extent,
    JointBound,
    Judge,
    Measure,
    Notice,
    Reference,
    Undecided,
)
from opcheck.conformance.model.results import (
    LAYERS,
    WHOLE_MODEL,
    Cause,
    CheckedClaim,
    ClaimStatus,
    Layer,
    OfSubject,
    Problem,
    Report,
    Result,
    Subject,
    Witness,
    gravest_first,
    layer_name,
    pattern_of,
    reasons_of,
    why_unchecked,
)
from opcheck.conformance.model.seeds import RANDOM_SEED, drew_seed, seed_of
from opcheck.conformance.model.sentences import (
    advice,
    caveats,
    coverage_terms,
    notices,
    resolution_text,
    tried,
    unresolved,
)
from opcheck.conformance.model.severity import SEVERITIES, Severity, severity_of
from opcheck.conformance.model.signature import Signature
from opcheck.conformance.model.spec import (
    Adapter,
    Argument,
    Axis,
    Case,
    Family,
    Gradient,
    Layout,
    Output,
    Spec,
    axis_name,
    family_name,
    fitting,
    validated,
)
from opcheck.conformance.model.sweep_result import Bin, FailingRange, Point, SweepResult
