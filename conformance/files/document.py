"""From the bytes of a Markdown document to its text, within the limits for one."""

from opcheck.conformance.files.limits import BadInput
from opcheck.conformance.files.text import Source, decode

MAX_DOCUMENT_BYTES = 2 << 20
# Reading costs by the line, and the longest designs have about a thousand.
MAX_DOCUMENT_LINES = 50_000


def decode_document(data: bytes) -> Source:
    if len(data) > MAX_DOCUMENT_BYTES:
        raise BadInput(f"larger than {MAX_DOCUMENT_BYTES >> 20} MiB, the limit for a document")
    source = decode(data)
    if (source.text.count("\n") or source.text.count("\r")) > MAX_DOCUMENT_LINES:
        raise BadInput(f"longer than {MAX_DOCUMENT_LINES:,} lines, the limit for a document")
    return source
