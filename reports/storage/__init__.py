"""Results as strict JSON, and back."""

from opcheck.reports.storage.reader import Saved, UnreadableReport, read
from opcheck.reports.storage.writer import findings_json, to_json
