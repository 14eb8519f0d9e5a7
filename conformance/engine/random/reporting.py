"""What a report says of a random formula's run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from opcheck.conformance.model import Result, reasons_of
from opcheck.conformance.model.randomness import CALLS, FALSE_ALARM, NO_DRAWS, REPEATED


def false_alarms(op: str, results: Sequence[Result]) -> str:
    ran = [result for result in results if result.op == op and result.ran]
    repeated = sum(result.family == REPEATED for result in ran)
    chance = len(ran) * FALSE_ALARM
    text = (
        f"{op} is random: {repeated} checks made {CALLS} calls each. The chance that the tests of"
        f" frequencies and independence fail a sound kernel is below {chance:.1e}."
    )
    if blind := sum(x.vacuous and any(one.free for one in x.strictness) for x in ran):
        text += f" In {blind} checks the draws were not recovered: any finite values pass."
    return text


def gaps(op: str, results: Sequence[Result]) -> Iterator[str]:
    """Single calls show neither that a kernel draws anew, nor a sampler's frequencies."""
    cells: dict[tuple[object, str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.op == op and result.check in ("forward", "grad", "grad2"):
            cells[result.subject, result.dtype, result.check].append(result)
    for (_, dtype, check), found in cells.items():
        own = [result for result in found if result.family != NO_DRAWS]
        repeated = [result for result in own if result.family == REPEATED]
        is_blind = any(x.ran and x.vacuous for x in own if x.family in ("example", "both-signs"))
        is_needed = any(x.ran for x in own) and (check == "forward" or is_blind)
        if is_needed and not any(result.measured for result in repeated):
            why = reasons_of(repeated) if repeated else "no case is small enough to repeat"
            why = "its draws cannot be recovered" if check == "grad2" else why
            yield f"the {dtype} frequencies of {op} were not judged in the {check} check: {why}"
