"""What users type and save: names, text, TOML and checked tables. Every package reads with it."""

from opcheck.conformance.files.design_code import (
    SUPPLIED,
    DesignFunction,
    design_functions,
    named_modules,
)
from opcheck.conformance.files.document import MAX_DOCUMENT_BYTES, decode_document
from opcheck.conformance.files.limits import BadInput, read_file, read_limited, require_size
from opcheck.conformance.files.names import nearest, suggest
from opcheck.conformance.files.schema import (
    FieldError,
    Flag,
    Integer,
    Location,
    Number,
    require_choice,
    strict_keys,
    validate,
)
from opcheck.conformance.files.text import (
    Source,
    decode,
    parse_toml,
    printable,
    printable_lines,
    read_toml,
)
