"""A view describes a result in blocks, for the medium that a format is read in."""

from opcheck.reports.views.matrix import CLAIM_WORDS, counts_line, without_unavailable
