"""Whether all that a kernel's entry lists has run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from opcheck.cli.gate.review import some
from opcheck.conformance.model import Result


def gaps(listed: Mapping[str, Sequence[str]], results: Sequence[Result]) -> list[str]:
    """A sentence for each reason why listed cells did not run.

    Every combination of the listed values must run somewhere on the axes that are not listed.
    """
    if not listed:
        return []
    if "checks" not in listed:
        # Refusing an invalid input says nothing of whether a dtype works.
        results = [result for result in results if result.check == "forward"]
    cells: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in results:
        cell = tuple(getattr(result, axis.removesuffix("s")) for axis in listed)
        if all(value in values for value, values in zip(cell, listed.values(), strict=True)):
            cells[cell].append(result)
    missing: dict[str, list[str]] = defaultdict(list)
    for cell, found in cells.items():
        if not any(result.ran for result in found):
            missing[f"{found[0].status}: {found[0].message}"].append("/".join(cell))
    # The spec has no cases for some combinations, such as the gradient of an integer.
    for position, values in enumerate(listed.values()):
        for value in values:
            if not any(cell[position] == value for cell in cells):
                missing["the spec has no such case"].append(value)
    return [f"{some(names, 6)}: listed, but {why}" for why, names in missing.items()]
