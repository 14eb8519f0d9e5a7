"""From a file of calls to a spec for each function in it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from opcheck.conformance.apis.specs import api_of
from opcheck.conformance.files import BadInput, decode, printable, read_file
from opcheck.conformance.files.call_lines import CallLine, call_lines
from opcheck.conformance.files.limits import MOST_LINES_FOR_A_FUNCTION
from opcheck.conformance.model import Spec, UsageError, unknown, validated


def specs_of_calls(file: str, only: Collection[str] = ()) -> tuple[list[Spec], list[str]]:
    """Also gives a sentence for each line that cannot be judged. `only` names some functions."""
    try:
        lines = list(call_lines(decode(read_file(file, "a file of calls")).text, file))
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except BadInput as error:
        raise UsageError(f"{file} is {error}") from None
    reasons = {line: f"it cannot be read: {line.fault}" for line in lines if line.fault}
    by_function: dict[str, list[CallLine]] = defaultdict(list)
    for line in lines:
        if not line.fault and line.function in (only or [line.function]):
            by_function[line.function].append(line)
    for name in (name for name in only if name not in by_function):
        raise unknown(f"function in {file}:", name, {line.function for line in lines})
    for name in (x for x, own in by_function.items() if len(own) > MOST_LINES_FOR_A_FUNCTION):
        limit = f"{MOST_LINES_FOR_A_FUNCTION:,} lines for {name}, the limit"
        raise UsageError(f"{file} has more than {limit}")
    specs = []
    for name, own in by_function.items():
        try:
            spec, refused = api_of(name).from_lines(own)
        except UsageError as error:
            spec, refused = None, dict.fromkeys(own, str(error))
        reasons |= refused
        specs += [validated(replace(spec, replay=("--calls", file)))] if spec else []
    gaps = [f"not checked, since {printable(reasons[x])}. {x}" for x in lines if x in reasons]
    if not specs:
        raise UsageError("\n".join(gaps) or f"{file} has no call")
    return specs, gaps
