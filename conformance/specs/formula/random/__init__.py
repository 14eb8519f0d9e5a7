"""Formulas that draw random numbers.

`draws` makes the numbers explicit, so that the formula is deterministic for all other code.
`lineage` finds which draw each entry of a result depends on. From that, `recovery` works out what a
kernel drew in one call, and `repeats` compares many calls where it cannot.
"""
