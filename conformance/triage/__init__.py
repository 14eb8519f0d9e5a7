"""What becomes of failures: accepted by a baseline, grouped into causes, shrunk and replayed."""

from opcheck.conformance.triage.baseline import Baseline
from opcheck.conformance.triage.baseline_file import Entry
from opcheck.conformance.triage.replay import replay_case
