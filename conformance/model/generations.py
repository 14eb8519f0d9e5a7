"""Which cases each release added. A baseline's entry knows nothing of those that came after it."""

from typing import Literal, TypeAlias

from opcheck.conformance.model.results import Result

# A release that adds cases takes the next number. Entries store it, so it never changes meaning.
ADDED_FAMILIES = {
    "many-rows": 1,
    "empty-axes": 1,
    "parted-axes": 1,
    "longest-axes": 1,
    "ragged": 1,
    "unread": 1,
    "integer-values": 1,
    "singled-out": 1,
    "option-pairs": 1,
    "more-parameters": 1,
    "buffers": 1,
    "large-factors": 1,
    "codes": 1,
    "blocks": 1,
    "batch-invariance": 1,
    "repeated-calls": 1,
    "many-draws": 1,
    "no-draws": 1,
    "empty-operands": 2,
    "halved-and-doubled": 2,
    "widths": 2,
    "whole-tiles": 2,
    "strong-decays": 2,
}
# A variation is known by the trait that its cases have.
ADDED_VARIATIONS = {"far-apart": 1, "many-calls": 1, "warmed-up": 2}
CURRENT = max(*ADDED_FAMILIES.values(), *ADDED_VARIATIONS.values())

Novelty: TypeAlias = Literal["family", "variation", "base"]


def novelty(result: Result, generation: int) -> Novelty | None:
    """What is newer than this generation: the family, the variation, or that one's base."""
    if ADDED_FAMILIES.get(result.family, 0) > generation:
        return "family"
    if not result.variation:
        return None
    if any(ADDED_VARIATIONS.get(trait, 0) > generation for trait in result.traits):
        return "variation"
    base = result.number.partition("@")[2].rpartition(":")[0]
    return "base" if ADDED_FAMILIES.get(base, 0) > generation else None
